#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include <sandmoat/types.hpp>

namespace sandmoat::host {

/// A page ends once its items take this much, even if more were asked for.
inline constexpr std::int64_t max_page_bytes = 8 * MiB;

struct PageRequest {
  std::int64_t cursor = 0;
  std::int64_t limit = 100;
};

template <class Item>
struct Page {
  std::vector<Item> items;
  std::optional<std::int64_t> next;  ///< The cursor of the next page, if there is one.
};

/// A page of items that are all in memory.
template <class Item>
Page<Item> page_of(const std::vector<Item>& all, const PageRequest& wanted) {
  const std::int64_t first = std::min(wanted.cursor, std::ssize(all));
  const std::int64_t end = std::min(first + wanted.limit, std::ssize(all));
  return {{all.begin() + first, all.begin() + end}, end < std::ssize(all) ? std::optional(end) : std::nullopt};
}

}  // namespace sandmoat::host
