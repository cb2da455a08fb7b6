#include <sys/resource.h>

#include <csignal>

#include "cli/options.hpp"
#include "cli/terminal.hpp"

namespace {

// Undoes what a parent process may have left that this program cannot work under.
void prepare_process() {
  // A closed stream's number would go to the next file that is opened, and output would be written into it.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) != fd) ::_exit(sandmoat::host::cli::status_failed);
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
  namespace cli = sandmoat::host::cli;
  prepare_process();
  try {
    const auto arguments = std::span(argv, static_cast<std::size_t>(argc)).subspan(argc > 0 ? 1 : 0);
    const cli::Options options = cli::parse_arguments({arguments.begin(), arguments.end()});
    const int status = options.action != nullptr ? options.action(options) : 0;
    cli::pass_on_ctrl_c(status);
    return status;
  } catch (const std::exception& error) {
    cli::say(error.what());
    return cli::status_failed;
  }
}
