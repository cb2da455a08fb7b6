#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <sandmoat/types.hpp>

namespace sandmoat::host {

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

/// Calls `take` with each piece of `reader`, to its end.
template <class Take>
void for_each_piece(Reader& reader, Take take) {
  std::string buffer(4 * KiB, '\0');
  while (const std::size_t size = reader.read(buffer)) {
    take(std::string_view(buffer.data(), size));
    if (size == buffer.size()) buffer.resize(64 * KiB);
  }
}

}  // namespace sandmoat::host
