#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sandmoat/fd.hpp>
#include <sandmoat/system_error.hpp>

/// Making, reading, writing and passing file descriptors.
namespace sandmoat {

std::pair<Fd, Fd> socket_pair(int type);

/// The reading end comes first.
std::pair<Fd, Fd> make_pipe();

/// An argument vector for exec, valid while `strings` is.
std::vector<char*> as_argv(std::vector<std::string>& strings);

/// Waits for one of `events`. False if `milliseconds` passed first; -1 waits without end.
bool wait_for(int fd, short events, int milliseconds);

/// Writes every byte, also to a descriptor that does not block. Returns 0, or the errno that stopped it.
int write_all(int fd, std::string_view bytes);

/// Reads to the end, or to the first read that takes the result past `limit` bytes. Empty with errno set on failure.
std::optional<std::string> read_file(const std::string& path, std::size_t limit);

/// Sends one message over a Unix socket, with a descriptor unless `fd` is negative. Returns 0 or an errno.
int send_with_fd(int socket, std::string_view message, int fd, int flags = 0);

struct Received {
  std::string message;  ///< Empty when the peer has closed.
  Fd fd;
};

/// Receives one message of at most 4 KiB that `send_with_fd` sent.
Received receive_with_fd(int socket);

}  // namespace sandmoat
