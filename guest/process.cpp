#include "guest/process.hpp"

#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>

#include <csignal>
#include <set>

namespace sandmoat::guest {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

// The most that an unprivileged pipe can hold. Only this much is drained when a command exits, so that a child which
// keeps writing cannot delay the exit status.
constexpr std::size_t max_pipe_capacity = 1 * MiB;
// Enough for what was on its way through a program such as `tee` when the command exited.
constexpr std::uint64_t room_after_exit = 256 * KiB;
constexpr auto unread_output_lifetime = 60s;
constexpr auto termination_grace = 10s;
// A process that SIGKILL has not ended by then is stuck in the kernel, and can do nothing more.
constexpr auto kill_timeout = 1s;

bool asks_to_end(int signal) { return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT; }

Descriptor adopt(asio::io_context& loop, Fd fd) {
  Descriptor descriptor(loop);
  if (fd) {
    descriptor.assign(fd.release());
    descriptor.non_blocking(true);
  }
  return descriptor;
}

}  // namespace

Process::Process(asio::io_context& loop, ProcessId id, const Command& command, Spawned spawned, LimitWatch& limits)
    : pid_(spawned.pid),
      drop_output_(command.drop_output),
      own_env_(command.env),
      limits_(limits),
      limits_at_start_(limits.counts()),
      input_(adopt(loop, std::move(spawned.input))),
      streams_{Pipe{adopt(loop, std::move(spawned.out)), {}}, Pipe{adopt(loop, std::move(spawned.err)), {}}} {
  report_.status = {.id = id, .argv = wire::abridged(command.argv), .terminal = command.rows > 0, .running = true};
  if (struct stat input{}; ::fstat(input_.native_handle(), &input) == 0) input_inode_ = input.st_ino;
}

Process::Process(asio::io_context& loop, wire::Process report, LimitWatch& limits)
    : report_(std::move(report)),
      limits_(limits),
      input_(loop),
      streams_{Pipe{Descriptor(loop), Output(report_.status.stdout_bytes)},
               Pipe{Descriptor(loop), Output(report_.status.stderr_bytes)}} {}

void Process::start_reading() {
  for (Pipe& pipe : streams_) asio::co_spawn(input_.get_executor(), pump(shared_from_this(), &pipe), asio::detached);
}

Task<> Process::pump(std::shared_ptr<Process> self, Pipe* pipe) {
  while (pipe->source.is_open()) {
    if (self->is_held_back(*pipe)) {
      co_await self->changed_.wait(250ms);
      continue;
    }
    co_await pipe->source.async_wait(Descriptor::wait_read, outcome);
    self->transfer(*pipe);
  }
}

bool Process::is_held_back(const Pipe& pipe) const {
  return running() && !drop_output_ && pipe.source.is_open() &&
         !pipe.output.has_room(steady_clock::now(), stragglers_ ? room_after_exit : 0);
}

std::size_t Process::transfer(Pipe& pipe) {
  static std::array<char, wire::chunk_size> buffer;
  if (!pipe.source.is_open()) return 0;
  const ssize_t count = ::read(pipe.source.native_handle(), buffer.data(), buffer.size());
  if (count <= 0) {
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) pipe.source.close();
    return 0;
  }
  const auto size = static_cast<std::size_t>(count);
  if (running()) {
    pipe.output.append({buffer.data(), size});
    changed_.notify();
  }
  return size;
}

void Process::exited(int wait_status) {
  ProcessStatus& status = report_.status;
  status.signal = static_cast<std::uint8_t>(WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0);
  status.exit_code = static_cast<std::uint8_t>(status.signal != 0 ? 128 + status.signal : WEXITSTATUS(wait_status));
  stragglers_.emplace(pid_, input_inode_, status.terminal, steady_clock::now());
  input_.close();
  // A program may take any other signal and carry on, as a shell does SIGINT, and later end by itself.
  if (stop_signal_ == SIGTERM || (stop_signal_ != 0 && status.exit_code == 128 + stop_signal_)) stop_the_rest();
  if (has_more_to_wait_for()) {
    changed_.notify();  // A pipe that was held back now has a little more room.
    asio::co_spawn(input_.get_executor(), settle(shared_from_this()), asio::detached);
  } else {
    publish();
  }
}

void Process::stop_the_rest() {
  if (kill_at_) return;
  kill_at_ = steady_clock::now() + termination_grace;
  for (const Descendant& process : offspring_of(report_.status.id, pid_)) {
    const bool was_told = stop_signal_ == SIGTERM && process.group == pid_;
    if (!was_told) ::kill(process.pid, SIGTERM);
  }
}

Task<> Process::settle(std::shared_ptr<Process> self) {
  Condition timer;
  for (auto interval = 1ms; self->has_more_to_wait_for(); interval = std::min(2 * interval, 16ms)) {
    co_await timer.wait(interval);
  }
  self->publish();
}

bool Process::has_more_to_wait_for() {
  const auto now = steady_clock::now();
  std::vector<Descendant> left = offspring_of(report_.status.id, pid_);
  if (!kill_at_) std::erase_if(left, [](const Descendant& process) { return process.is_dead; });
  report_.left_running.clear();
  for (const Descendant& process : left) {
    if (kill_at_ && now >= *kill_at_) ::kill(process.pid, SIGKILL);
    if (report_.left_running.size() < wire::max_left_running) report_.left_running.push_back(process.name);
  }
  report_.unfinished = false;
  if (kill_at_) return !left.empty() && now < *kill_at_ + kill_timeout;
  if (left.empty() || !stragglers_) return false;

  Stragglers::Flow flow;
  for (const Pipe& pipe : streams_) {
    flow.open = flow.open || pipe.source.is_open();
    flow.held_back = flow.held_back || is_held_back(pipe);
    flow.bytes += pipe.output.end();
  }
  const bool wait = stragglers_->worth_waiting_for(left, flow, now);
  report_.unfinished = stragglers_->filter_has_work() || (!wait && stragglers_->has_stuck_filter(left));
  return wait;
}

void Process::publish() {
  for (Pipe& pipe : streams_) {
    for (std::size_t moved = 0, size = 1; size > 0 && moved < max_pipe_capacity; moved += size) size = transfer(pipe);
  }
  limits_.look_at_disk();
  limits_.look_at_memory();
  report_.filled_disk = limits_.disk_is_full() || limits_.counts().disk_fills != limits_at_start_.disk_fills;
  report_.saw_memory_kill = limits_.counts().memory_kills != limits_at_start_.memory_kills;
  report_.status.running = false;
  finish_time_ = steady_clock::now();
  changed_.notify();
}

wire::Process Process::report() const {
  wire::Process report = report_;
  if (running()) report = {.status = {report.status.id, report.status.argv, report.status.terminal, true}};
  report.status.stdout_bytes = streams_[0].output.end();
  report.status.stderr_bytes = streams_[1].output.end();
  return report;
}

bool Process::output_may_go() const {
  const auto is_done_with = [this](const Pipe& pipe) {
    const auto last_use = std::max(finish_time_, pipe.output.last_read());
    return pipe.output.read_to_end() || steady_clock::now() - last_use > unread_output_lifetime;
  };
  return !running() && std::ranges::all_of(streams_, is_done_with);
}

void Process::free_output() {
  for (Pipe& pipe : streams_) pipe.output.free();
}

std::size_t Process::write_input(std::string_view bytes) {
  const ssize_t count = input_.is_open() ? ::write(input_.native_handle(), bytes.data(), bytes.size()) : -1;
  if (count > 0) {
    input_written_ += static_cast<std::uint64_t>(count);
    in_line_ = bytes.find_first_of("\r\n", static_cast<std::size_t>(count) - 1) != static_cast<std::size_t>(count) - 1;
  }
  if (count >= 0) return static_cast<std::size_t>(count);
  if (input_.is_open() && errno == EAGAIN) return 0;
  throw Error(code::conflict, "the process's input is closed");
}

Task<> Process::input_ready() {
  const auto self = shared_from_this();
  input_.async_wait(Descriptor::wait_write, [self](auto /*error*/) { self->changed_.notify(); });
  co_await changed_.wait(1s);
  if (input_.is_open()) input_.cancel();
}

void Process::close_input() {
  if (report_.status.terminal && input_.is_open()) {
    write_input(std::string(in_line_ ? 2 : 1, CEOF));  // In mid-line, the first EOF only flushes the line.
  } else {
    input_.close();
  }
}

void Process::close_output(Channel channel) {
  streams_.at(static_cast<std::size_t>(channel)).source.close();
  if (report_.status.terminal && channel == Channel::out) input_.close();
}

void Process::signal(int number) {
  if (!running()) return;
  // A child that has not reached setsid() yet has no group. Once it is reaped, its id may be another's.
  if (::kill(-pid_, number) < 0 && !stragglers_) ::kill(pid_, number);
  if (number == SIGKILL) {
    kill_at_ = steady_clock::now();
    for (const Descendant& process : offspring_of(report_.status.id, pid_)) ::kill(process.pid, SIGKILL);
  } else if (asks_to_end(number)) {
    if (stop_signal_ != SIGTERM) stop_signal_ = number;
    if (stragglers_) stop_the_rest();
  }
}

void Process::note_offspring() { noted_offspring_ = offspring_of(report_.status.id, pid_); }

void Process::kill_new_offspring() const {
  constexpr int most_sweeps = 20;
  const auto is_spared = [&](const Descendant& process) {
    return process.is_dead || process.pid == pid_ || std::ranges::any_of(noted_offspring_, [&](const Descendant& old) {
             return old.pid == process.pid || (old.session == process.session && old.session != pid_);
           });
  };
  // A process may start another while the list is read.
  std::set<pid_t> killed;
  for (int sweep = 0; sweep < most_sweeps; ++sweep) {
    const std::size_t before = killed.size();
    for (const Descendant& process : offspring_of(report_.status.id, pid_)) {
      if (!is_spared(process) && killed.insert(process.pid).second) ::kill(process.pid, SIGKILL);
    }
    if (killed.size() == before) return;
  }
}

void Process::kill_after(std::chrono::milliseconds timeout) {
  asio::co_spawn(input_.get_executor(), keep_timeout(shared_from_this(), steady_clock::now() + timeout),
                 asio::detached);
}

Task<> Process::keep_timeout(std::shared_ptr<Process> self, Output::Instant due) {
  while (self->running() && steady_clock::now() < due) {
    co_await self->changed_.wait(std::chrono::ceil<std::chrono::milliseconds>(due - steady_clock::now()));
  }
  self->report_.timed_out = self->running();
  self->signal(SIGKILL);
}

void Process::resize(std::uint16_t rows, std::uint16_t columns) {
  if (!report_.status.terminal) throw Error(code::conflict, "the process has no terminal");
  if (input_.is_open()) resize_terminal(input_.native_handle(), rows, columns);
}

void Process::abandon() {
  drop_output_ = true;
  signal(SIGKILL);
}

}  // namespace sandmoat::guest
