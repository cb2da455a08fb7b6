#include "cli/mcp/content.hpp"

#include <charconv>

#include <sandmoat/base64.hpp>
#include <sandmoat/streams.hpp>

#include "cli/text.hpp"

namespace sandmoat::cli::mcp {
namespace {

// By its first bytes, since a model's API refuses a picture that is not what it is said to be.
const char* picture_type(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return "image/png";
  if (bytes.starts_with("\xff\xd8\xff")) return "image/jpeg";
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return "image/gif";
  if (bytes.size() > 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WEBP") return "image/webp";
  return nullptr;
}

bool is_utf8_text(std::string_view bytes) {
  try {
    return bytes.find('\0') == std::string_view::npos && !Json(bytes).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

bool needs_escape(char byte) {
  return byte == '\\' || static_cast<unsigned char>(byte) < ' ' || static_cast<unsigned char>(byte) > '~';
}

}  // namespace

std::string escape_path(const std::string& path) {
  if (printable(path) == path && path.find("\\x") == std::string::npos) return path;
  std::string text;
  for (const char byte : path) {
    text += needs_escape(byte) ? "\\x" + percent_encode({&byte, 1}).substr(1) : std::string{byte};
  }
  return text;
}

std::string unescape_path(std::string_view text) {
  std::string path;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool is_escape = text.size() >= 4 && text.starts_with("\\x") &&
                           std::from_chars(&text[2], &text[2] + 2, byte, 16).ptr == &text[2] + 2 &&
                           needs_escape(static_cast<char>(byte));
    path += is_escape ? static_cast<char>(byte) : text.front();
    text.remove_prefix(is_escape ? 4 : 1);
  }
  return path;
}

std::string absolute_path(const std::string& path) { return path.starts_with('/') ? path : "/workspace/" + path; }

Json text_content(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

Json file_content(const std::string& path, std::string_view bytes, std::size_t offset) {
  if (const char* type = picture_type(bytes))
    return {{"type", "image"}, {"mimeType", type}, {"data", to_base64(bytes)}};
  if (!is_utf8_text(bytes)) {
    const Json resource{{"uri", "sandmoat://" + percent_encode(absolute_path(path), true)},
                        {"mimeType", "application/octet-stream"},
                        {"blob", to_base64(bytes)}};
    return {{"type", "resource"}, {"resource", resource}};
  }
  std::string_view part = bytes.substr(std::min(offset, bytes.size()), max_shown_text);
  part.remove_suffix(unfinished_utf8(part));
  const std::size_t next = offset + part.size();
  if (next >= bytes.size()) return text_content(std::string(part));
  return text_content(std::string(part) + "\n[" + std::to_string(bytes.size() - next) +
                      " more bytes; call read_file with the offset " + std::to_string(next) + "]");
}

}  // namespace sandmoat::cli::mcp
