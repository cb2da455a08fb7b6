#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sandmoat {

using Duration = std::chrono::milliseconds;
using Time = std::chrono::sys_time<Duration>;
using Labels = std::map<std::string, std::string>;
using Environment = std::map<std::string, std::string>;
/// Files and folders of the host's, by the names that they have in a sandbox's `files_folder`.
using Files = std::map<std::string, std::string>;

inline constexpr std::int64_t KiB = 1024;
inline constexpr std::int64_t MiB = 1024 * KiB;
inline constexpr std::int64_t GiB = 1024 * MiB;

/// A model's tokens. Cached input counts as input, and reasoning as output.
struct Tokens {
  std::int64_t input = 0;
  std::int64_t output = 0;
  [[nodiscard]] std::int64_t total() const { return input + output; }
};

/// The base of everything that is used through a pointer: destroyed virtually, never copied or moved.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface(Interface&&) = delete;
  Interface& operator=(const Interface&) = delete;
  Interface& operator=(Interface&&) = delete;
  virtual ~Interface() = default;
};

/// Bytes that are pulled, by one thread at a time.
class Reader : public Interface {
 public:
  /// Blocks until it has at least one byte. Returns 0 only at the true end: a stream that was cut short throws.
  virtual std::size_t read(std::span<char> buffer) = 0;
};

/// A connection. One thread may read while another writes.
class Stream : public Reader {
 public:
  virtual void write(std::string_view bytes) = 0;
  virtual void close_write() = 0;
};

}  // namespace sandmoat
