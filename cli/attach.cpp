#include "cli/attach.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <csignal>
#include <future>

#include <sandmoat/streams.hpp>

#include "cli/approvals.hpp"
#include "cli/run_report.hpp"
#include "cli/streams.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto second_signal_window = 2s;  // A second signal this soon kills the command.
constexpr auto termination_grace = 10s;
constexpr int wake_signal = SIGURG;

// A thread that may block on this program's own streams. They are shared with other programs, so they cannot be
// made non-blocking; a signal breaks the call instead.
class Pump : public Interface {
 public:
  explicit Pump(std::function<void(const std::stop_token&)> work) {
    struct sigaction no_restart{};
    no_restart.sa_handler = [](int /*number*/) {};
    ::sigaction(wake_signal, &no_restart, nullptr);
    std::packaged_task<void(std::stop_token)> task(std::move(work));
    result_ = task.get_future().share();
    thread_ = std::jthread(std::move(task));
  }
  ~Pump() override {
    thread_.request_stop();
    // The signal may come just before the thread blocks, so it is sent until the work has ended.
    while (!done_within(0ms)) {
      ::pthread_kill(thread_.native_handle(), wake_signal);
      result_.wait_for(1ms);
    }
  }

  [[nodiscard]] bool done_within(Duration limit) const { return result_.wait_for(limit) == std::future_status::ready; }
  void rethrow() const {
    if (done_within(0ms)) result_.get();
  }

 private:
  std::shared_future<void> result_;
  std::jthread thread_;
};

// Whether stdin is /dev/null, which has nothing to copy.
bool stdin_is_null() {
  struct stat in{};
  return ::fstat(STDIN_FILENO, &in) == 0 && S_ISCHR(in.st_mode) && in.st_rdev == makedev(1, 3);
}

// As `read`, but it leaves what is typed during a question to whoever is asking.
ssize_t read_stdin(std::span<char> buffer) {
  static const bool is_terminal = ::isatty(STDIN_FILENO) == 1;
  if (!is_terminal) return ::read(STDIN_FILENO, buffer.data(), buffer.size());
  const auto no_question = await_input(STDIN_FILENO, -1);
  if (!no_question) {
    errno = EINTR;
    return -1;
  }
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): there is input, so this does not block.
  return ::read(STDIN_FILENO, buffer.data(), buffer.size());
}

// If so, the command's two outputs are merged in the sandbox, which keeps the order in which it wrote to them.
bool stdout_is_stderr() {
  struct stat out{};
  struct stat err{};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
         out.st_ino == err.st_ino;
}

Json size_of_terminal() {
  const TerminalSize size = terminal_size();
  return {{"rows", size.rows}, {"columns", size.columns}};
}

// Carries the streams and the signals of one process.
class Attachment {
 public:
  Attachment(const Client& client, std::string process, bool tty)
      : client_(client), process_(std::move(process)), tty_(tty) {}

  void copy_input(const std::stop_token& stop) {
    std::string buffer(4 * KiB, '\0');
    std::uint64_t offset = 0;
    while (!stop.stop_requested()) {
      const ssize_t size = read_stdin(buffer);
      if (size > 0) {
        write_process_input(client_, process_, offset, {buffer.data(), static_cast<std::size_t>(size)}, stop);
        offset += static_cast<std::size_t>(size);
        if (size == std::ssize(buffer)) buffer.resize(256 * KiB);
      } else if (size < 0 && (errno == EAGAIN || (errno == EIO && ::isatty(STDIN_FILENO) == 1))) {
        ::usleep(20'000);  // EIO: a job in the background may not read its terminal yet.
      } else if (size == 0 || errno != EINTR) {
        if (size < 0 && errno != EBADF) read_failure_ = errno;  // nohup leaves a stdin that cannot be read.
        close_input(stop);
        return;
      }
    }
  }

  void close_input(const std::stop_token& stop) const { client_.call("DELETE", process_ + "/stdin", {}, stop); }

  void copy_output(const char* stream, int fd, const std::stop_token& stop) {
    const bool is_terminal = ::isatty(fd) == 1;
    for_each_piece(*read_process_output(client_, process_ + "/" + stream, stop), [&](std::string_view piece) {
      std::unique_lock lock(terminal_mutex(), std::defer_lock);
      if (is_terminal) lock.lock();
      deliver(stream, fd, piece, stop);
    });
  }

  void on_signal(int number) {
    if (number == SIGWINCH) {
      if (tty_) try_call("/resize", size_of_terminal());
      return;
    }
    const auto now = steady_clock::now();
    if (now < std::exchange(last_signal_, now) + second_signal_window) {
      kill_at_ = now;
      return;
    }
    if (number == SIGTERM || number == SIGHUP) kill_at_ = std::min(kill_at_.load(), now + termination_grace);
    try_call("/signal", {{"signal", number}});
  }

  // Returns when all output has been copied, or a second after the command had to be killed. `input` may be null.
  void await(const Pump* input, const std::vector<const Pump*>& outputs) {
    bool killed = false;
    for (const Pump* output : outputs) {
      while (!output->done_within(50ms)) {
        if (input != nullptr) input->rethrow();
        for (const Pump* other : outputs) other->rethrow();
        if (steady_clock::now() < kill_at_.load()) continue;
        if (std::exchange(killed, true)) return;
        try_call("/signal", {{"signal", SIGKILL}});
        kill_at_ = steady_clock::now() + 1s;
      }
      output->rethrow();
    }
    if (const int failure = read_failure_; failure != 0) throw file_error("cannot read stdin", failure);
    if (const int failure = write_failure_; failure != 0) {
      throw file_error("cannot write the command's output", failure);
    }
  }

 private:
  // If whoever reads our output has gone, this closes the command's pipe too, so that the command gets its SIGPIPE.
  void deliver(const std::string& stream, int fd, std::string_view bytes, const std::stop_token& stop) {
    while (!bytes.empty() && !stop.stop_requested()) {
      const ssize_t written = ::write(fd, bytes.data(), bytes.size());
      if (written >= 0) {
        bytes.remove_prefix(static_cast<std::size_t>(written));
      } else if (errno == EAGAIN) {
        wait_for(fd, POLLOUT, 50);
      } else if (errno != EINTR) {
        const int failure = errno;
        if (failure != EPIPE) write_failure_ = failure;
        try_call("/" + stream, {}, "DELETE");
        return;
      }
    }
  }

  // Ignores a failure. That means that the run has ended, which the thread that reads the output will report.
  void try_call(const std::string& route, const Json& body, const char* method = "POST") const {
    try {
      client_.call(method, process_ + route, body, {}, RetryPolicy::brief);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  const Client& client_;
  std::string process_;
  bool tty_;
  steady_clock::time_point last_signal_ = steady_clock::time_point::min();
  std::atomic<steady_clock::time_point> kill_at_ = steady_clock::time_point::max();
  std::atomic<int> read_failure_ = 0;
  std::atomic<int> write_failure_ = 0;
};

// Does `feed`, and ignores the errors which say only that the command or its run takes no more input. Any other error
// must end the attachment, or the command would wait for its input for ever.
void ignoring_closed_input(const std::function<void()>& feed) {
  try {
    feed();
  } catch (const Error& error) {
    if (error.code() != code::conflict && error.code() != code::run_ended && error.code() != code::sandbox_failed)
      throw;
  }
}

// Passes this program's signals to the process while it lives.
class SignalForwarding : public Interface {
 public:
  SignalForwarding(Signals& signals, Attachment& attachment)
      : signals_(signals), before_(signals.exchange([&attachment](int number) { attachment.on_signal(number); })) {}
  ~SignalForwarding() override { signals_.exchange(std::move(before_)); }

 private:
  Signals& signals_;
  Signals::Handler before_;
};

}  // namespace

Json attach(const Client& client, const std::string& run, Json request, const StreamOptions& options,
            Interruption& interruption) {
  const bool merged = options.tty || stdout_is_stderr();
  request["foreground"] = true;
  request["merge_stderr"] = merged;
  if (options.tty) request["terminal"] = size_of_terminal();
  const std::string processes = run_path(run) + "/processes";
  const std::string process = processes + "/" + client.call("POST", processes, request).at("id").get<std::string>();

  Attachment attachment(client, process, options.tty);
  const SignalForwarding forwarding(interruption.signals(), attachment);
  if (const auto early = interruption.status()) client.call("POST", process + "/signal", {{"signal", *early - 128}});
  {
    std::optional<RawMode> raw;
    if (options.tty && !options.no_stdin) raw.emplace();
    static_cast<void>(std::signal(SIGTTIN, SIG_IGN));
    const bool has_input = !options.no_stdin && !stdin_is_null();
    std::optional<Pump> input;
    if (has_input) {
      input.emplace([&](const std::stop_token& stop) { ignoring_closed_input([&] { attachment.copy_input(stop); }); });
    } else if (client.is_embedded()) {
      ignoring_closed_input([&] { attachment.close_input({}); });  // With no network to wait for, this needs no thread.
    } else {
      input.emplace([&](const std::stop_token& stop) { ignoring_closed_input([&] { attachment.close_input(stop); }); });
    }
    const Pump out([&](const std::stop_token& stop) { attachment.copy_output("stdout", STDOUT_FILENO, stop); });
    std::optional<Pump> err;
    if (!merged) {
      err.emplace([&](const std::stop_token& stop) { attachment.copy_output("stderr", STDERR_FILENO, stop); });
    }
    attachment.await(input ? &*input : nullptr, err ? std::vector{&out, &std::as_const(*err)} : std::vector{&out});
  }
  return client.call("GET", process + "?wait=true");
}

int attach_to_living_run(const ConnectionOptions& connection, const std::string& run, const Json& request,
                         const StreamOptions& options) {
  Interruption interruption;
  const Client client(connection, Reach::server);
  const Json record = client.call("GET", run_path(run));
  if (!record.at("end_reason").is_null()) return report_ending(record);
  const HostQuestions questions(client, record);
  return unless_run_ends(client, run, [&] {
    const Json process = attach(client, run, request, options, interruption);
    if (process.contains("unfinished")) {
      say("still running after the command, with output that is not shown: " + left_running(process));
    }
    if (const auto refused = process.value("refused", std::vector<std::string>()); !refused.empty()) {
      say("the gateway refused " + join(refused, ", ") + "; to see why: sandmoat events " + run +
          " --type egress.denied");
    }
    return report_process(client, run, record.at("usage").at("limits_reached"), process);
  });
}

}  // namespace sandmoat::cli
