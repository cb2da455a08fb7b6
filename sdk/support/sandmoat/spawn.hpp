#pragma once

#include <sys/wait.h>

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

/// Starting the machine's programs.
namespace sandmoat {

/// The path of a program in the system's folders, or empty. The caller's PATH is not searched, since these programs
/// build the boundaries.
std::string system_program(const std::string& name);

/// Starts `command` in a session of its own, with `descriptors` as its 1, 2, 3 and so on. Null is no environment.
pid_t spawn(std::vector<std::string> command, const std::vector<int>& descriptors, char* const* environment = nullptr);

/// Waits for a child, and returns its status as a shell would.
int await_exit(idtype_t kind, int id);

/// Up to 4 KiB of what is in a pipe now, without the last line's end.
std::string output_so_far(const Fd& pipe);

struct RunOptions {
  char* const* environment = nullptr;                    ///< Null for none.
  std::function<void(const std::string& line)> on_line;  ///< Gets each line that is not empty, as it is printed.
  std::stop_token stop;                                  ///< Kills the command and its process group.
};

struct Finished {
  int status = 0;
  std::string output;  ///< The start of what it wrote to stdout and stderr, without the last line's end.
};

/// Runs a command, and waits for it to exit.
Finished run_to_end(std::vector<std::string> command, const RunOptions& options = {});

}  // namespace sandmoat
