#pragma once

#include <cstdint>
#include <functional>
#include <string>

/// Working on a tree of files that a sandbox wrote. No link is followed, and paths may be of any length.
namespace sandmoat::local {

struct TreeSize {
  std::int64_t bytes = 0;  ///< What it takes of the disk, so the holes in a file do not count.
  std::int64_t files = 0;
};

struct Measurement {
  TreeSize size;
  /// Whether a listed name was gone when its turn came. If it was renamed and not deleted, `size` is too small.
  bool missed_something = false;
};

/// Measures a tree that may be changing, and stops once that has passed `most`. It calls `meanwhile` every few
/// milliseconds. Throws if folders are nested over 1000 deep.
Measurement measure_tree(const std::string& path, TreeSize most, const std::function<void()>& meanwhile);

/// Removes a tree of any depth, which nothing may be changing.
void remove_tree(const std::string& path);

}  // namespace sandmoat::local
