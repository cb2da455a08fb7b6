#include "guest/output.hpp"

#include <algorithm>

#include <sandmoat/error.hpp>

namespace sandmoat::guest {

void Output::append(std::string_view bytes) {
  end_ += bytes.size();
  while (!bytes.empty()) {
    if (blocks_.empty() || blocks_.back().size() == block_size) blocks_.emplace_back().reserve(block_size);
    const std::string_view part = bytes.substr(0, block_size - blocks_.back().size());
    blocks_.back() += part;
    bytes.remove_prefix(part.size());
  }
  while (held() >= kept + block_size) {
    blocks_.pop_front();
    begin_ += block_size;
  }
}

bool Output::has_room(Instant now, std::uint64_t extra) const {
  std::uint64_t slowest = furthest_;
  for (const Cursor& cursor : cursors_) {
    if (now - cursor.moved < reader_timeout && cursor.offset >= begin_) slowest = std::min(slowest, cursor.offset);
  }
  return end_ - slowest < window + extra;
}

void Output::free() {
  blocks_.clear();
  begin_ = end_;
}

Output::Handle Output::attach(std::uint64_t offset, Instant now, bool confirms) {
  require_kept(offset);
  if (offset > end_) {
    throw Error(code::invalid,
                "offset " + std::to_string(offset) + " is past the end of the output, " + std::to_string(end_));
  }
  furthest_ = std::max(furthest_, offset);
  delivered_ = std::max(delivered_, offset);
  return cursors_.insert(cursors_.end(), {.offset = offset, .moved = now, .confirms = confirms});
}

std::string_view Output::take(Handle cursor, Instant now, std::uint64_t most) {
  require_kept(cursor->offset);
  cursor->moved = now;
  last_read_ = now;
  if (cursor->offset == end_) return {};
  const std::uint64_t within = cursor->offset - begin_;
  const std::string_view bytes = std::string_view(blocks_.at(within / block_size)).substr(within % block_size, most);
  cursor->offset += bytes.size();
  furthest_ = std::max(furthest_, cursor->offset);
  if (!cursor->confirms) delivered_ = std::max(delivered_, cursor->offset);
  return bytes;
}

std::string Output::last(std::uint64_t count) const {
  std::string bytes;
  for (std::uint64_t within = held() - count; within < held(); within += block_size - within % block_size) {
    bytes.append(blocks_.at(within / block_size), within % block_size);
  }
  return bytes;
}

void Output::require_kept(std::uint64_t offset) const {
  if (offset < begin_) {
    throw Error(code::output_dropped, "the output before offset " + std::to_string(begin_) + " is no longer kept");
  }
}

}  // namespace sandmoat::guest
