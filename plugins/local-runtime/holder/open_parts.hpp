#pragma once

#include <string>
#include <vector>

/// The **open parts** of an image are the folders and files that it lets all users write.
///
/// The plugin lists them once for each image, and the holder gives each sandbox writable ones in its volume. A record
/// of the list is an `OpenPart`, a path in the image and a NUL. A tree's first record comes before those within it.
namespace sandmoat::local {

enum class OpenPart : char {
  whole_tree = 'W',  ///< The start of a tree that has nothing but the records that follow.
  mixed_tree = 'M',  ///< The start of a tree that has more.
  within = '-',
};

/// In the holder: mounts a writable copy of each tree over the image's, and returns those mounts.
std::vector<std::string> add_open_parts(const std::string& list);

}  // namespace sandmoat::local
