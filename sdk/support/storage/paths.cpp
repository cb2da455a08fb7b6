#include "paths.hpp"

#include <Poco/UTF8Encoding.h>

namespace sandmoat::storage {
namespace {

// S3 lists names in XML, which can hold no others.
bool is_plain_text(std::string_view text) {
  static const Poco::UTF8Encoding utf8;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
    const int length = utf8.sequenceLength(bytes, 1);
    if (length < 1 || length > std::ssize(text)) return false;
    const int point = utf8.queryConvert(bytes, length);
    if (point < 0x20 || (point >= 0x7f && point < 0xa0) || point == 0xfffe || point == 0xffff) return false;
    text.remove_prefix(static_cast<std::size_t>(length));
  }
  return true;
}

}  // namespace

std::string fault_in(std::string_view path) {
  if (path.size() > max_path) return "is longer than 800 bytes";
  // SeaweedFS reads it as a slash, as Windows does.
  if (path.find('\\') != std::string_view::npos) return "holds a backslash";
  if (!is_plain_text(path)) return "is not UTF-8, or holds a control character";
  for (std::size_t start = 0, depth = 1; !path.empty() && start <= path.size(); ++depth) {
    const std::string_view name = path.substr(start, path.find('/', start) - start);
    if (name.empty() || name == "." || name == "..") return "has a name that is empty, . or ..";
    if (name.size() > 255) return "has a name of more than 255 bytes";
    if (name.starts_with(reserved_start)) return "has a name that starts with .sandmoat-, which is reserved";
    if (depth > max_depth) return "has more than 64 names";
    start += name.size() + 1;
  }
  return "";
}

bool is_within(std::string_view path, std::string_view folder) {
  return folder.empty() || (path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/'));
}

std::string joined(const std::string& folder, const std::string& name) {
  return folder + (folder.empty() || name.empty() ? "" : "/") + name;
}

std::string parent_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::vector<std::string> ancestors_of(const std::string& path) {
  std::vector<std::string> folders;
  for (std::size_t slash = 0; (slash = path.find('/', slash + 1)) != std::string::npos;) {
    folders.push_back(path.substr(0, slash));
  }
  return folders;
}

}  // namespace sandmoat::storage
