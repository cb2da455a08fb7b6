#pragma once

#include "core/json.hpp"

/// A sandbox's bytes as MCP content, within what a model can take.
namespace sandmoat::cli::mcp {

inline constexpr std::size_t max_shown_text = 256 * KiB;
inline constexpr std::size_t max_shown_file = 5 * MiB;

Json text_content(const std::string& text);
/// A picture as a picture, text as text from `offset` on, and anything else as a resource.
Json file_content(const std::string& path, std::string_view bytes, std::size_t offset = 0);

}  // namespace sandmoat::cli::mcp
