#pragma once

#include <string>
#include <string_view>

namespace sandmoat::core {

/// `prefix` and `length` random lower-case letters and digits, five bits each, from the kernel.
std::string random_name(std::string_view prefix, std::size_t length = 12);

/// A value that cannot be guessed.
inline std::string random_secret(std::string_view prefix) { return random_name(prefix, 52); }

/// In hexadecimal. Secrets are compared by their hashes, so the time that takes tells nothing about them.
std::string sha256(std::string_view bytes);

}  // namespace sandmoat::core
