#include "cli/mcp/content.hpp"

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

}  // namespace

Json text_content(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

Json file_content(const std::string& path, std::string_view bytes, std::size_t offset) {
  if (const char* type = picture_type(bytes))
    return {{"type", "image"}, {"mimeType", type}, {"data", to_base64(bytes)}};
  if (!is_utf8_text(bytes)) {
    const Json resource{{"uri", "sandmoat:///workspace/" + percent_encode(path, true)},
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
