#pragma once

#include <sandmoat/descriptors.hpp>

namespace sandmoat::guest::commands {

/// A client sends these in one packet, each ended by NUL: "type" or "close", the text, what to wait for, the longest
/// wait in milliseconds, and then the names of keys. It gets one back: `+` and the screen, or `-` and an error.
inline constexpr std::size_t max_packet = 128 * 1024;

/// Starts a process that runs `argv` on a terminal, and answers at `listener` until it is told to close.
void start_keeper(const Fd& listener, std::vector<std::string> argv);

}  // namespace sandmoat::guest::commands
