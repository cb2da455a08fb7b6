#include <sys/resource.h>

#include <csignal>

#include "cli/dispatch.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"

namespace {

// Resets what this program inherits from its parent and cannot work with: closed streams, signal settings and limits.
void prepare_process() {
  // A closed stream's number would go to the next file that is opened, and output would be written into it.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) != fd) ::_exit(sandmoat::cli::status_failed);
  }
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace

int main(int argc, char** argv) {
  namespace cli = sandmoat::cli;
  prepare_process();
  try {
    const auto arguments = std::span(argv, static_cast<std::size_t>(argc)).subspan(argc > 0 ? 1 : 0);
    const int status = cli::dispatch({arguments.begin(), arguments.end()});
    cli::pass_on_ctrl_c(status);
    return status;
  } catch (const std::exception& error) {
    cli::say(error.what());
    return cli::status_failed;
  }
}
