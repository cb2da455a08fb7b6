#include "cli/copy/git_files.hpp"

#include <sys/stat.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/text.hpp>

#include "cli/text.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; }

bool is_regular(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent);
}

std::size_t big_endian(std::string_view bytes) {
  std::size_t number = 0;
  for (const char byte : bytes) number = (number << 8U) | static_cast<unsigned char>(byte);
  return number;
}

// Version 4 of the index starts each path with how much to drop from the end of the one before.
std::size_t take_dropped_length(std::string_view& rest) {
  std::size_t length = 0;
  while (!rest.empty() && length <= tree::max_path) {
    const auto byte = static_cast<unsigned char>(rest.front());
    rest.remove_prefix(1);
    length = (length << 7U) | (byte & 0x7fU);
    if ((byte & 0x80U) == 0) return length;
    ++length;
  }
  return SIZE_MAX;
}

// gitformat-index(5) has the layout. An entry is 40 bytes of file status, an object's id, flags, and the path.
bool walk_index(std::string_view rest, std::size_t id_size, const std::function<void(const std::string&)>& take) {
  constexpr std::size_t header_size = 12;
  constexpr std::size_t more_flags = 0x4000;
  constexpr std::size_t length_mask = 0xfff;
  if (rest.size() < header_size || !rest.starts_with("DIRC")) return false;
  const bool compressed = big_endian(rest.substr(4, 4)) == 4;
  const std::size_t count = big_endian(rest.substr(8, 4));
  rest.remove_prefix(header_size);
  std::string path;
  for (std::size_t i = 0; i < count; ++i) {
    if (rest.size() < 40 + id_size + 4) return false;
    const std::size_t flags = big_endian(rest.substr(40 + id_size, 2));
    const std::size_t fixed_size = 40 + id_size + ((flags & more_flags) != 0 ? 4 : 2);
    rest.remove_prefix(fixed_size);
    const std::size_t dropped = compressed ? take_dropped_length(rest) : path.size();
    const std::size_t end = rest.find('\0');
    if (dropped > path.size() || end == std::string_view::npos) return false;
    path.replace(path.size() - dropped, dropped, rest.substr(0, end));
    if (path.size() > tree::max_path || std::min(path.size(), length_mask) != (flags & length_mask)) return false;
    const std::size_t padding = compressed ? 1 : 8 - ((fixed_size + end) % 8);
    rest.remove_prefix(std::min(rest.size(), end + padding));
    take(path);
  }
  return true;
}

bool is_object_id(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool holds_work(std::string_view ref) {
  return Refs::is_head(std::string(ref)) || ref == "refs/stash" || ref.starts_with("refs/heads/") ||
         ref.starts_with("refs/tags/") || ref.starts_with("refs/notes/");
}

// One line of a configuration file, with those that continue it.
std::string_view take_setting(std::string_view& rest) {
  std::size_t end = 0;
  for (; end < rest.size() && rest[end] != '\n'; ++end) {
    if (rest[end] == '\\') end += rest.substr(end + 1).starts_with("\r\n") ? 2U : 1U;
  }
  const std::string_view setting = rest.substr(0, end + 1);
  rest.remove_prefix(setting.size());
  return setting;
}

// A setting that was commented out still holds its value, so it is judged like any other.
bool is_credential_setting(const std::string& section, std::string_view setting) {
  setting.remove_prefix(std::min(setting.find_first_not_of("#; \t\r\n"), setting.size()));
  if (setting.find('=') == std::string_view::npos) return false;
  const std::string key = lower(setting.substr(0, setting.find('=')));
  const auto in_key = [&](const char* word) { return key.find(word) != std::string::npos; };
  return section.starts_with("[credential") || (in_key("proxy") && setting.find('@') != std::string_view::npos) ||
         std::ranges::any_of(std::array{"extraheader", "cookiefile", "pass", "token", "secret", "oauth"}, in_key);
}

bool is_core_setting(const std::string& section, std::string_view setting, std::string_view key) {
  return section.starts_with("[core]") && lower(trim(setting.substr(0, setting.find('=')))) == key;
}

// `drops` is given the line of each setting, and the header of its section in lower case.
std::string without_settings(std::string_view config,
                             const std::function<bool(const std::string&, std::string_view)>& drops) {
  std::string kept;
  std::string section;
  while (!config.empty()) {
    const std::string_view line = take_setting(config);
    // A setting may follow its section's header on the same line.
    std::size_t header_size = 0;
    if (trim(line).starts_with('[')) {
      const bool has_subsection = line.find('"') < line.find(']');
      const std::size_t close = line.find(']', has_subsection ? line.find("\"]") : 0);
      header_size = close == std::string_view::npos ? 0 : close + 1;
      section = lower(trim(line));
    }
    if (!drops(section, line.substr(header_size))) {
      kept += line;
    } else if (header_size > 0) {
      kept.append(line.substr(0, header_size)).append("\n");
    }
  }
  return kept;
}

}  // namespace

bool is_dot_git(const std::string& name) { return lower(name) == ".git"; }

bool is_git_folder(const fs::path& folder) {
  return is_present(folder / "HEAD") &&
         ((is_present(folder / "objects") && is_present(folder / "refs")) || is_present(folder / "commondir"));
}

std::optional<fs::path> work_tree_of(const fs::path& path) {
  std::optional<dev_t> device;
  for (fs::path folder = path;; folder = folder.parent_path()) {
    if (struct stat status{}; ::stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
      if (device.value_or(status.st_dev) != status.st_dev) return std::nullopt;  // Git stops at a mount too.
      device = status.st_dev;
      if (is_git_folder(folder / ".git") || is_regular(folder / ".git")) return folder;
    }
    if (!folder.has_relative_path()) return std::nullopt;
  }
}

fs::path git_file_target(std::string_view contents) {
  constexpr std::string_view prefix = "gitdir: ";
  if (!contents.starts_with(prefix)) return {};
  return trim(contents.substr(prefix.size(), std::min(contents.find('\n') - prefix.size(), tree::max_path)));
}

fs::path git_folder_of(const fs::path& work_tree) {
  if (!is_regular(work_tree / ".git")) return work_tree / ".git";
  return work_tree / git_file_target(read_file(work_tree / ".git", tree::max_path).value_or(""));
}

std::string git_text(const fs::path& path) { return is_regular(path) ? read_file(path, MiB).value_or("") : ""; }

bool for_each_tracked(std::string_view index, const std::function<void(const std::string&)>& take) {
  // The index does not say whether its ids are of SHA-1 or of SHA-256, but only the right size makes sense of it.
  return std::ranges::any_of(std::array<std::size_t, 2>{20, 32}, [&](std::size_t id_size) {
    return walk_index(index, id_size, [](const std::string&) {}) && walk_index(index, id_size, take);
  });
}

bool TrackedFiles::contains(const fs::path& path) {
  const auto work_tree = work_tree_of(path);
  if (!work_tree) return false;
  const auto [known, is_new] = by_work_tree_.try_emplace(*work_tree);
  std::set<std::string>& tracked = known->second;
  if (const fs::path index = git_folder_of(*work_tree) / "index"; is_new && is_regular(index)) {
    for_each_tracked(read_file(index, max_index_mebibytes * MiB).value_or(""),
                     [&](const std::string& name) { tracked.insert(name); });
  }
  const std::string name = path.lexically_relative(*work_tree);
  const auto first_beneath = tracked.lower_bound(name + "/");
  return tracked.contains(name) || (first_beneath != tracked.end() && tree::within(*first_beneath, name));
}

bool Refs::is_head(const std::string& path) {
  return path == "HEAD" || (path.ends_with("/HEAD") && tree::parent_of(tree::parent_of(path)) == "worktrees");
}

bool Refs::are_in(const std::string& path) { return path == "packed-refs" || holds_work(path); }

void Refs::read(const std::string& path, std::string_view contents) {
  if (path != "packed-refs") {
    if (path == "HEAD") reftable_ = trim(contents) == "ref: refs/heads/.invalid";
    if (is_object_id(trim(contents))) tips_[path] = trim(contents);
    return;
  }
  for (const std::string& line : split(contents, '\n')) {
    const std::string id = line.substr(0, line.find(' '));
    const std::string name = line.substr(std::min(id.size() + 1, line.size()));
    if (is_object_id(id) && holds_work(name)) tips_.try_emplace(name, id);  // A ref's own file is newer.
  }
}

std::string without_url_credentials(std::string_view text) {
  std::string cleaned;
  for (std::size_t mark = text.find("://"); mark != std::string_view::npos; mark = text.find("://")) {
    const std::string before = lower(text.substr(0, mark));
    cleaned += text.substr(0, mark + 3);
    text.remove_prefix(mark + 3);
    const std::string_view authority = text.substr(0, text.find_first_of("/ \t\n"));
    const std::size_t at = authority.rfind('@');
    // Over HTTP a lone user name is often a token. Over SSH it is an account that the URL needs.
    const bool http = before.ends_with("http") || before.ends_with("https");
    if (at != std::string_view::npos && (http || authority.find(':') < at)) text.remove_prefix(at + 1);
  }
  return cleaned.append(text);
}

std::string without_config_credentials(std::string_view config) {
  return without_url_credentials(without_settings(config, is_credential_setting));
}

std::string without_work_tree_settings(std::string_view config) {
  return without_settings(config, [](const std::string& section, std::string_view setting) {
    return is_core_setting(section, setting, "worktree") || is_core_setting(section, setting, "bare");
  });
}

std::string work_tree_in_config(std::string_view config) {
  std::string value;
  without_settings(config, [&](const std::string& section, std::string_view setting) {
    if (is_core_setting(section, setting, "worktree")) value = trim(setting.substr(setting.find('=') + 1));
    return false;
  });
  std::erase(value, '"');  // Git quotes a path that holds the mark of a comment.
  return value;
}

}  // namespace sandmoat::cli
