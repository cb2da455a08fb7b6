#pragma once

#include "storage/reserve.hpp"
#include "storage/storage.hpp"

/// Every key of the drive's storage starts with a project's id.
namespace sandmoat::drive {

using storage::Entry;
using storage::has_reserve;
using storage::require_reserve;
using storage::Storage;
using storage::stored;
using storage::Upload;

}  // namespace sandmoat::drive
