#include "guest/process.hpp"

#include <sys/wait.h>
#include <termios.h>

#include <csignal>

#include "guest/wire/protocol.hpp"

namespace sandmoat::guest {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

// No unprivileged pipe holds more, so a child that keeps writing cannot delay its parent's exit status.
constexpr std::size_t max_pipe_capacity = 1 * MiB;
constexpr std::uint64_t finished_output_budget = 4 * MiB;
constexpr auto unread_output_lifetime = 60s;

Descriptor adopt(asio::io_context& loop, Fd fd) {
  Descriptor descriptor(loop);
  if (fd) {
    descriptor.assign(fd.release());
    descriptor.non_blocking(true);
  }
  return descriptor;
}

}  // namespace

Process::Process(asio::io_context& loop, ProcessId id, const Command& command, Spawned spawned)
    : status_{.id = id, .argv = wire::abridged(command.argv), .terminal = command.rows > 0, .running = true},
      pid_(spawned.pid),
      drop_output_(command.drop_output),
      input_(adopt(loop, std::move(spawned.input))),
      streams_{Pipe{adopt(loop, std::move(spawned.out)), {}}, Pipe{adopt(loop, std::move(spawned.err)), {}}} {}

void Process::start_reading() {
  for (Pipe& pipe : streams_) asio::co_spawn(input_.get_executor(), pump(shared_from_this(), &pipe), asio::detached);
}

Task<> Process::pump(std::shared_ptr<Process> self, Pipe* pipe) {
  while (pipe->source.is_open()) {
    if (self->running() && !self->drop_output_ && !pipe->output.has_room(steady_clock::now())) {
      co_await self->changed_.wait(250ms);
      continue;
    }
    co_await pipe->source.async_wait(Descriptor::wait_read, outcome);
    self->transfer(*pipe);
  }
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
  for (Pipe& pipe : streams_) {
    for (std::size_t moved = 0, size = 1; size > 0 && moved < max_pipe_capacity; moved += size) size = transfer(pipe);
  }
  status_.running = false;
  status_.signal = static_cast<std::uint8_t>(WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0);
  status_.exit_code = static_cast<std::uint8_t>(status_.signal != 0 ? 128 + status_.signal : WEXITSTATUS(wait_status));
  exit_time_ = steady_clock::now();
  input_.close();
  changed_.notify();
}

ProcessStatus Process::status() const {
  ProcessStatus status = status_;
  status.stdout_bytes = streams_[0].output.end();
  status.stderr_bytes = streams_[1].output.end();
  return status;
}

std::size_t Process::write_input(std::string_view bytes) {
  const ssize_t count = input_.is_open() ? ::write(input_.native_handle(), bytes.data(), bytes.size()) : -1;
  if (count > 0) {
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
  if (status_.terminal && input_.is_open()) {
    write_input(std::string(in_line_ ? 2 : 1, CEOF));  // Within a line, the first only ends that.
  } else {
    input_.close();
  }
}

void Process::close_output(Channel channel) {
  streams_.at(static_cast<std::size_t>(channel)).source.close();
  if (status_.terminal && channel == Channel::out) input_.close();
}

void Process::signal(int number) const {
  // A child that has not reached setsid() yet has no group.
  if (running() && ::kill(-pid_, number) < 0) ::kill(pid_, number);
}

void Process::resize(std::uint16_t rows, std::uint16_t columns) {
  if (!status_.terminal) throw Error(code::conflict, "the process has no terminal");
  if (input_.is_open()) resize_terminal(input_.native_handle(), rows, columns);
}

void Process::abandon() {
  drop_output_ = true;
  signal(SIGKILL);
}

std::shared_ptr<Process> Processes::start(ProcessId id, const Command& command) {
  if (halted_) throw Error(code::run_ended, "the run has ended");
  if (known_.contains(id)) throw Error(code::conflict, "that process exists already");
  make_room();
  auto process = std::make_shared<Process>(loop_, id, command, spawner_.spawn(command, env_));
  known_.emplace(id, process);
  running_.emplace(process->pid(), process);
  process->start_reading();
  return process;
}

// Finished processes go oldest first, and only once their output was read or has waited long enough.
void Processes::make_room() {
  const auto held = [](Process& process) {
    return process.running() ? 0 : process.output(Channel::out).held() + process.output(Channel::err).held();
  };
  std::uint64_t total = 0;
  for (const auto& [id, process] : known_) total += held(*process);
  for (auto at = known_.begin();
       at != known_.end() && (known_.size() >= wire::max_processes || total > finished_output_budget);) {
    Process& process = *at->second;
    const bool read = process.output(Channel::out).read_to_end() && process.output(Channel::err).read_to_end();
    const auto age = steady_clock::now() - process.exit_time();
    const bool frees_something = known_.size() >= wire::max_processes || held(process) > 0;
    if (!process.running() && frees_something && (read || age > unread_output_lifetime)) {
      total -= held(process);
      at = known_.erase(at);
    } else {
      ++at;
    }
  }
  if (known_.size() >= wire::max_processes) {
    throw Error(code::limit_reached, "the run has " + std::to_string(wire::max_processes) +
                                         " processes that are running or unread; read or delete some");
  }
}

std::shared_ptr<Process> Processes::find(ProcessId id) const {
  const auto found = known_.find(id);
  if (found == known_.end()) throw Error(code::not_found, "the run has no process p" + std::to_string(id));
  return found->second;
}

std::vector<ProcessStatus> Processes::list() const {
  std::vector<ProcessStatus> all;
  all.reserve(known_.size());
  for (const auto& [id, process] : known_) all.push_back(process->status());
  return all;
}

void Processes::forget(ProcessId id) {
  find(id)->abandon();
  known_.erase(id);
}

void Processes::reap() {
  int wait_status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    if (const auto entry = running_.extract(pid)) entry.mapped()->exited(wait_status);
  }
}

}  // namespace sandmoat::guest
