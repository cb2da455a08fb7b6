#pragma once

#include <string>

#include <sandmoat/streams.hpp>

namespace sandmoat::host {

struct BothEnds {
  std::string bytes;
  bool truncated = false;
};

/// Reads all of `output`, and returns at most `limit` bytes of it. Of a longer output it keeps the start and the end,
/// where an error usually is, with a line between them that says how much is missing.
inline BothEnds both_ends(Reader& output, std::size_t limit) {
  const std::size_t head = limit / 2;
  std::string kept;
  std::uint64_t total = 0;
  const auto shorten_to = [&](std::size_t size) { kept.erase(head, kept.size() - size); };
  for_each_piece(output, [&](std::string_view piece) {
    total += piece.size();
    // Shortening moves the end, so it waits until there is a good deal to drop.
    if (kept.append(piece).size() > limit + head) shorten_to(limit);
  });
  if (total <= limit) return {std::move(kept), false};

  const auto mark_for = [](std::uint64_t missing) { return "\n[" + std::to_string(missing) + " bytes left out]\n"; };
  // The mark takes room too, which can add a digit to its own number.
  std::string mark;
  for (int pass = 0; pass < 3; ++pass) mark = mark_for(total - limit + mark.size());
  shorten_to(limit - mark.size());
  kept.insert(head, mark);
  return {std::move(kept), true};
}

}  // namespace sandmoat::host
