#pragma once

#include <sys/types.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/guest.hpp>

namespace sandmoat::guest {

inline constexpr const char* workspace = "/workspace";

/// The guest's ends of a new process. For a terminal, `input` and `out` are the same device and `err` is empty.
struct Spawned {
  pid_t pid = 0;
  Fd input;
  Fd out;
  Fd err;
};

class Spawner {
 public:
  /// Must run while the guest can still open its own files in /proc.
  Spawner();
  /// Starts `command` in a session of its own. If it cannot be executed, it says why and exits with 126 or 127.
  [[nodiscard]] Spawned spawn(ProcessId id, const Command& command, Environment env) const;

 private:
  Fd score_;
  std::string own_score_;
};

void resize_terminal(int terminal, std::uint16_t rows, std::uint16_t columns);

}  // namespace sandmoat::guest
