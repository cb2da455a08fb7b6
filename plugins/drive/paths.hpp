#pragma once

#include "storage/paths.hpp"

namespace sandmoat::drive {

using storage::ancestors_of;
using storage::fault_in;
using storage::is_within;
using storage::joined;
using storage::max_depth;
using storage::max_path;
using storage::name_of;
using storage::parent_of;

/// The path that a URL's names, which starts with a slash and may end with one. Throws for a fault.
std::string read_path(std::string_view encoded);

}  // namespace sandmoat::drive
