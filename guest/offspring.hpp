#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include <sandmoat/guest.hpp>

/// Finds all that a command has started, wherever it has gone since.
///
/// A process group is not enough, since `timeout`, `setsid` and job control all leave it, and an orphan forgets its
/// parent. So each command gets a value of its own for RLIMIT_LOCKS, which Linux no longer enforces and which every
/// child inherits. This is no boundary: a program can change the value on purpose, and then lives until its run ends.
namespace sandmoat::guest {

/// Called in a new command's process, before it executes its program.
void mark_as_command(ProcessId command);

struct Descendant {
  pid_t pid = 0;
  std::string name;
  pid_t group = 0;
  pid_t session = 0;
  bool is_dead = false;  ///< It only waits to be reaped.
  bool is_busy = false;  ///< It computes, or waits for a processor or a disk.
  /// A shell without job control makes its `&` jobs ignore SIGINT.
  bool ignores_interrupts = false;
};

/// The processes of `command`, whose first one had the id `leader`, in the order of their ids.
std::vector<Descendant> offspring_of(ProcessId command, pid_t leader);

/// The inode of the pipe that is the process's descriptor `fd`. Empty if that is no pipe.
std::optional<ino_t> pipe_at(pid_t pid, int fd);

struct InputPipe {
  bool finished = false;  ///< Nobody can write to it any more.
  bool has_unread = false;
};
/// The state of the process's stdin, if that is a pipe other than `own_input`. Otherwise both are false.
InputPipe input_pipe_of(pid_t pid, ino_t own_input);

}  // namespace sandmoat::guest
