#pragma once

#include <stop_token>
#include <string>

namespace sandmoat::local {

/// Walks the image at `root`, and lists its open parts as holder/open_parts.hpp describes. Each costs every sandbox
/// time and room, so there are limits, and the parts nearest to the root come first.
std::string list_open_parts(const std::string& root, const std::stop_token& stop);

}  // namespace sandmoat::local
