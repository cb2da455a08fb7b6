#pragma once

#include <string>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::tree {

/// A name in an open folder.
struct Place {
  Fd folder;
  std::string name;  ///< "." for the root itself.
};

/// Walks from `root` to the folder that holds `path`, one name at a time and through no link, so that the result
/// lies beneath `root` whatever another process renames meanwhile. With `create`, missing folders are made.
Place locate(int root, const std::string& path, bool create = false);

/// Opens the folder at `path` in the same way.
Fd open_folder(int root, const std::string& path, bool create = false);

}  // namespace sandmoat::tree
