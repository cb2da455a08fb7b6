#pragma once

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

/// Reading and writing small text files, such as the kernel's.
namespace sandmoat::local {

/// The parts of `text` between any of `separators`, without the empty ones.
inline std::vector<std::string> fields(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find_first_of(separators));
    if (!part.empty()) parts.emplace_back(part);
    text.remove_prefix(std::min(text.size(), part.size() + 1));
  }
  return parts;
}

inline bool contains(const std::vector<std::string>& items, std::string_view item) {
  return std::ranges::find(items, item) != items.end();
}

/// The number that `text` starts with, or 0.
inline std::int64_t number(std::string_view text) {
  std::int64_t value = 0;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

inline std::string in_mebibytes(std::int64_t bytes) { return std::to_string(bytes / MiB) + "MiB"; }

/// Empty if the file cannot be read.
inline std::string contents(const std::string& path) { return read_file(path, 16 * MiB).value_or(""); }

/// The value behind `key` in a file of "key value" lines.
inline std::int64_t counter(const std::string& path, std::string_view key) {
  const auto words = fields(contents(path), " \n");
  const auto found = std::ranges::find(words, key);
  return found == words.end() || found + 1 == words.end() ? 0 : number(*(found + 1));
}

inline bool apparmor_restricts_namespaces() {
  return contents("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1\n";
}

/// Writes to a file that exists. Returns 0 or an errno.
inline int try_write(const std::string& path, std::string_view text) {
  const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  return file ? write_all(file.get(), text) : errno;
}

inline void must_write(const std::string& path, const std::string& text) {
  if (const int failure = try_write(path, text); failure != 0) {
    throw Error(code::unavailable, "cannot write '" + text + "' to " + path + ": " + errno_text(failure));
  }
}

inline Fd make_file(const std::string& path, std::string_view text = {}, mode_t mode = 0644) {
  Fd file(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), path));
  if (const int failure = write_all(file.get(), text); failure != 0) throw file_error(path, failure);
  return file;
}

/// A text that differs whenever the file has been changed or replaced.
inline std::string version_of(const struct stat& file) {
  return " " + std::to_string(file.st_ino) + " " + std::to_string(file.st_ctim.tv_sec) + "." +
         std::to_string(file.st_ctim.tv_nsec) + "\n";
}

/// Opens a folder and applies flock's `operation` to it. Empty if that has LOCK_NB and another has the lock.
inline Fd lock_folder(const std::string& path, int operation) {
  Fd folder(checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path));
  while (::flock(folder.get(), operation) < 0) {
    if (errno == EWOULDBLOCK) return {};
    if (errno != EINTR) checked(-1, "cannot lock " + path);
  }
  return folder;
}

}  // namespace sandmoat::local
