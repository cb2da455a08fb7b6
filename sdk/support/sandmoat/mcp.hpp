#pragma once

#include <algorithm>
#include <string>

#include <sandmoat/base64.hpp>
#include <sandmoat/text.hpp>

/// From its revision 2026-07-28, MCP has no `initialize`. Each request says in `_meta` what that used to settle, and
/// over HTTP it repeats some of its members as headers.
namespace sandmoat::mcp {

inline constexpr const char* stateless_revision = "2026-07-28";
inline constexpr const char* version_key = "io.modelcontextprotocol/protocolVersion";
inline constexpr const char* capabilities_key = "io.modelcontextprotocol/clientCapabilities";
inline constexpr const char* client_key = "io.modelcontextprotocol/clientInfo";
inline constexpr const char* server_key = "io.modelcontextprotocol/serverInfo";
/// The headers that repeat a tool's arguments start with this.
inline constexpr std::string_view argument_header = "mcp-param-";

/// A text as such a header carries it.
inline std::string header_text(const std::string& text) {
  const bool is_plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }) && trim(text) == text &&
                        !text.starts_with("=?base64?");
  return is_plain ? text : "=?base64?" + to_base64(text) + "?=";
}

}  // namespace sandmoat::mcp
