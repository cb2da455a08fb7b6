#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat {

/// A reader of what is made piece by piece.
class PieceReader : public Reader {
 public:
  std::size_t read(std::span<char> buffer) final {
    if (offset_ == piece_.size() && !ended_) {
      piece_ = next_piece();
      offset_ = 0;
      ended_ = piece_.empty();
    }
    const std::size_t size = piece_.copy(buffer.data(), buffer.size(), offset_);
    offset_ += size;
    return size;
  }

 protected:
  /// Empty only at the end.
  virtual std::string next_piece() = 0;

 private:
  std::string piece_;
  std::size_t offset_ = 0;
  bool ended_ = false;
};

class StringReader : public PieceReader {
 public:
  explicit StringReader(std::string text) : text_(std::move(text)) {}

 protected:
  std::string next_piece() override { return std::move(text_); }

 private:
  std::string text_;
};

/// Reads a descriptor that it does not own. Errors call it `name`.
class FdReader : public Reader {
 public:
  FdReader(int fd, std::string name) : fd_(fd), name_(std::move(name)) {}

  std::size_t read(std::span<char> buffer) override {
    wait_for(fd_, POLLIN, -1);
    return static_cast<std::size_t>(checked(::read(fd_, buffer.data(), buffer.size()), name_));
  }

 private:
  int fd_;
  std::string name_;
};

/// Calls `take` with each piece of `reader`, to its end.
template <class Take>
void for_each_piece(Reader& reader, Take take) {
  std::string buffer(4 * KiB, '\0');
  while (const std::size_t size = reader.read(buffer)) {
    take(std::string_view(buffer.data(), size));
    if (size == buffer.size()) buffer.resize(64 * KiB);
  }
}

/// All of `reader`, which may be null. Throws `too_large`, about `what`, if that is more than `mebibytes`.
inline std::string read_all(Reader* reader, std::size_t mebibytes, const std::string& what) {
  std::string all;
  if (reader == nullptr) return all;
  for_each_piece(*reader, [&](std::string_view piece) {
    if (all.append(piece).size() <= mebibytes * MiB) return;
    throw Error(code::too_large, what + " is larger than " + std::to_string(mebibytes) + "MiB");
  });
  return all;
}

}  // namespace sandmoat
