#pragma once

#include <string>

#include "core/json.hpp"

/// The API's records, for people.
namespace sandmoat::host::cli {

/// Text as it is, null as nothing, and the rest as JSON.
std::string plain(const Json& value);
/// A list as "a, b", and an object as "k=v, k=v".
std::string listed(const Json& values);
/// Returns 0, a command's status.
int print_json(const Json& record);

}  // namespace sandmoat::host::cli
