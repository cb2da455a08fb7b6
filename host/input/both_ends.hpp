#pragma once

#include <string>

#include <sandmoat/streams.hpp>

namespace sandmoat::host {

struct BothEnds {
  std::string bytes;
  bool truncated = false;
};

/// Keeps at most `limit` bytes of an output. Of a longer one it keeps the start and the end, where an error usually is,
/// with a line between them that says how much is missing.
class BothEndsBuffer {
 public:
  explicit BothEndsBuffer(std::size_t limit) : limit_(limit), head_(limit / 2) {}

  [[nodiscard]] std::size_t size() const { return kept_.size(); }

  void add(std::string_view piece) {
    total_ += piece.size();
    // Shortening moves the end, so it waits until there is a good deal to drop.
    if (kept_.append(piece).size() > limit_ + head_) shorten_to(limit_);
  }

  BothEnds finish() && {
    if (total_ <= limit_) return {std::move(kept_), false};
    // The mark takes room too, which can add a digit to its own number.
    std::string mark;
    for (int pass = 0; pass < 3; ++pass) {
      mark = "\n[" + std::to_string(total_ - limit_ + mark.size()) + " bytes left out]\n";
    }
    shorten_to(limit_ - mark.size());
    kept_.insert(head_, mark);
    return {std::move(kept_), true};
  }

 private:
  void shorten_to(std::size_t size) { kept_.erase(head_, kept_.size() - size); }

  std::size_t limit_;
  std::size_t head_;
  std::string kept_;
  std::uint64_t total_ = 0;
};

/// Reads all of `output`.
inline BothEnds both_ends(Reader& output, std::size_t limit) {
  BothEndsBuffer buffer(limit);
  for_each_piece(output, [&](std::string_view piece) { buffer.add(piece); });
  return std::move(buffer).finish();
}

}  // namespace sandmoat::host
