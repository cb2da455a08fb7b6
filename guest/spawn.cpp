#include "guest/spawn.hpp"

#include <sys/ioctl.h>
#include <termios.h>

#include <csignal>
#include <cstdlib>

#include "guest/offspring.hpp"
#include "protocol/wire/printable.hpp"

namespace sandmoat::guest {
namespace {

constexpr const char* score_path = "/proc/self/oom_score_adj";

struct Streams {
  Spawned ours;
  std::array<Fd, 3> theirs;  // Where one is empty, it is the same as the one before.
};

Streams open_pipes(bool merge_stderr) {
  Streams streams;
  std::tie(streams.theirs[0], streams.ours.input) = make_pipe();
  std::tie(streams.ours.out, streams.theirs[1]) = make_pipe();
  if (!merge_stderr) std::tie(streams.ours.err, streams.theirs[2]) = make_pipe();
  return streams;
}

Streams open_terminal(std::uint16_t rows, std::uint16_t columns) {
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  constexpr std::string_view what = "cannot open a terminal";
  Streams streams;
  streams.ours.out.reset(checked(::posix_openpt(flags), what));
  const int master = streams.ours.out.get();
  checked(::unlockpt(master), what);
  streams.theirs[0].reset(checked(::ioctl(master, TIOCGPTPEER, flags), what));
  streams.ours.input.reset(checked(::fcntl(master, F_DUPFD_CLOEXEC, 0), what));
  termios modes{};
  checked(::tcgetattr(master, &modes), what);
  modes.c_iflag |= IUTF8;
  checked(::tcsetattr(master, TCSANOW, &modes), what);
  resize_terminal(master, rows, columns);
  return streams;
}

// The guest has one thread, so its child may allocate.
[[noreturn]] void become(ProcessId id, const Command& command, const Environment& env, const Streams& streams,
                         int folder) {
  mark_as_command(id);
  ::setsid();
  int source = -1;
  int target = 0;
  for (const Fd& stream : streams.theirs) {
    if (stream) source = stream.get();
    ::dup2(source, target++);
  }
  if (command.rows > 0) ::ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  if (::fchdir(folder) < 0) ::_exit(126);

  std::vector<std::string> assignments;
  assignments.reserve(env.size());
  for (const auto& [name, value] : env) assignments.emplace_back(name).append("=").append(value);
  std::vector<char*> environment = as_argv(assignments);
  environ = environment.data();  // execvp searches this PATH, not the guest's.

  for (int number = 1; number < NSIG; ++number) static_cast<void>(std::signal(number, SIG_DFL));
  sigset_t none{};
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::close_range(3, ~0U, 0);

  std::vector<std::string> argv = command.argv;
  ::execvp(argv.front().c_str(), as_argv(argv).data());
  const int failure = errno;
  std::string cause = failure == ENOENT ? "command not found" : errno_text(failure);
  if (failure == ENOENT && argv.front().find('/') != std::string::npos && ::access(argv.front().c_str(), F_OK) == 0) {
    cause = "its interpreter was not found; check its #! line, which must not end in CR";
  }
  write_all(STDERR_FILENO, "sandmoat: " + wire::printable(argv.front()) + ": " + cause + "\n");
  ::_exit(failure == ENOENT ? 127 : 126);
}

}  // namespace

Spawner::Spawner()
    : score_(checked(::open(score_path, O_WRONLY | O_CLOEXEC), score_path)),
      own_score_(read_file(score_path, 16).value_or("0")) {}

Spawned Spawner::spawn(ProcessId id, const Command& command, Environment env) const {
  if (command.argv.empty()) throw Error(code::invalid, "a command needs at least one argument");
  const std::string cwd = command.cwd.starts_with('/') ? command.cwd : std::string(workspace) + "/" + command.cwd;
  const Fd folder(::open(cwd.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder || ::access(cwd.c_str(), X_OK) < 0) {
    const int failure = errno;
    throw Error(code::invalid, "cannot work in " + cwd + ": " + errno_text(failure));
  }
  if (command.rows > 0) env.emplace("TERM", "xterm-256color");
  for (const auto& [name, value] : command.env) env[name] = value;

  Streams streams = command.rows > 0 ? open_terminal(command.rows, command.columns) : open_pipes(command.merge_stderr);
  // Signals stay blocked until the child has put away the guest's handlers.
  sigset_t all{};
  sigset_t before{};
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, &before);
  // The child inherits this score, so the kernel picks it before the guest when memory runs out. It cannot set the
  // score itself without becoming traceable while it still holds a copy of the guest's memory.
  write_all(score_.get(), "1000");
  streams.ours.pid = ::fork();
  if (streams.ours.pid == 0) become(id, command, env, streams, folder.get());
  const int failure = errno;
  write_all(score_.get(), own_score_);
  ::sigprocmask(SIG_SETMASK, &before, nullptr);
  if (streams.ours.pid < 0) {
    throw Error(code::limit_reached, failure == EAGAIN ? "cannot start a process: the run is at its `pids` limit"
                                                       : "cannot start a process: " + errno_text(failure));
  }
  return std::move(streams.ours);
}

void resize_terminal(int terminal, std::uint16_t rows, std::uint16_t columns) {
  const winsize size{.ws_row = rows, .ws_col = columns};
  checked(::ioctl(terminal, TIOCSWINSZ, &size), "cannot resize the terminal");
}

}  // namespace sandmoat::guest
