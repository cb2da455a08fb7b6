#pragma once

#include <span>
#include <string>
#include <string_view>

/// Finding the name that a mistyped one was meant to be.
namespace sandmoat::core {

/// The option with the fewest edits from `word`. One that starts with it counts as two away at most.
std::string nearest(std::string_view word, std::span<const std::string_view> options);

/// "; the nearest is `option`" if one is close enough to be what was meant, and otherwise `fallback`.
std::string suggestion(std::string_view word, std::span<const std::string_view> options, const std::string& fallback);

}  // namespace sandmoat::core
