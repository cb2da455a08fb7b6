#pragma once

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::storage {

/// As `checked`, but the cause is the operator's business, unless it is a full disk.
template <class Result>
Result stored(Result result, const std::string& what) {
  if (result >= 0) return result;
  const int number = errno;
  if (number == ENOSPC || number == EDQUOT) throw Error(code::no_space, "the server's disk is full");
  throw Error(code::unavailable, what + ": " + errno_text(number));
}

inline void write_stored(const Fd& file, std::string_view bytes, const std::string& what) {
  errno = write_all(file.get(), bytes);
  stored(errno == 0 ? 0 : -1, what);
}

/// A stretch of a file.
class FileReader : public Reader {
 public:
  FileReader(Fd file, std::int64_t first, std::int64_t length)
      : file_(std::move(file)), next_(first), end_(first + length) {}

  std::size_t read(std::span<char> buffer) override {
    if (next_ == end_) return 0;
    const auto most = static_cast<std::size_t>(std::min(std::ssize(buffer), end_ - next_));
    const ssize_t size = stored(::pread(file_.get(), buffer.data(), most, next_), "cannot read a file");
    if (size == 0) throw Error(code::unavailable, "a file became shorter while it was read");
    next_ += size;
    return static_cast<std::size_t>(size);
  }

 private:
  Fd file_;
  std::int64_t next_;
  std::int64_t end_;
};

}  // namespace sandmoat::storage
