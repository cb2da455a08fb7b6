#pragma once

#include <cstddef>
#include <string>
#include <string_view>

/// Random values from the kernel, which are good for secrets.
namespace sandmoat {

std::string random_bytes(std::size_t count);

/// `prefix` and `length` random lower-case letters and digits, with five bits in each.
std::string random_name(std::string_view prefix, std::size_t length = 12);

/// A value that cannot be guessed.
inline std::string random_secret(std::string_view prefix) { return random_name(prefix, 52); }

}  // namespace sandmoat
