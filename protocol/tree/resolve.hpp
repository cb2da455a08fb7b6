#pragma once

#include <string>

#include "protocol/tree/beneath.hpp"

namespace sandmoat::tree {

struct Lookup {
  bool follow_last = false;  ///< Also follow a link that is the path's last name.
  bool create = false;       ///< Make the missing folders that the path names on its way.
};

/// Finds `path` as a shell in the folder `start` would, through links and from the root if it is absolute. The last
/// name need not exist.
///
/// It never enters this process's own folder in /proc. The kernel lets every process open its own memory, environment
/// and descriptors there, also one that has closed them to all others. So this reads each link as text and judges every
/// step, and never has the kernel follow one.
Place resolve(int start, const std::string& path, Lookup lookup = {});

/// Opens the folder at `path` in the same way, and makes it if it is missing.
Fd resolve_folder(int start, const std::string& path);

/// Whether an open file or folder is part of /proc.
bool is_in_proc(int fd);

}  // namespace sandmoat::tree
