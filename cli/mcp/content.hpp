#pragma once

#include "core/json.hpp"

/// A sandbox's bytes as MCP content, within what a model can take.
namespace sandmoat::cli::mcp {

inline constexpr std::size_t max_shown_text = 256 * KiB;
inline constexpr std::size_t max_shown_file = 5 * MiB;

/// A path in a form that a model can read and write back. If it is not all printable text, or holds `\x`, then its
/// backslashes and its bytes that are not printable ASCII become `\xHH`.
std::string escape_path(const std::string& path);
std::string unescape_path(std::string_view text);
std::string absolute_path(const std::string& path);

Json text_content(const std::string& text);
/// A picture as a picture, text as text from `offset` on, and anything else as a resource.
Json file_content(const std::string& path, std::string_view bytes, std::size_t offset = 0);

}  // namespace sandmoat::cli::mcp
