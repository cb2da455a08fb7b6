#pragma once

#include <array>

namespace sandmoat {

/// A runtime puts the guest in `files_folder`, as `guest`, and links to it under these names in the folder `bin`.
inline constexpr std::array guest_commands{"agent-browser", "rclone", "sandmoat-cli", "sandmoat-web-search"};

}  // namespace sandmoat
