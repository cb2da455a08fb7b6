#include "host/prepare/containerfile.hpp"

#include <fnmatch.h>

#include <filesystem>
#include <map>
#include <set>
#include <sstream>

#include <sandmoat/text.hpp>

#include "core/json.hpp"

namespace sandmoat::host {
namespace {

using Words = std::vector<std::string>;

// No image has a longer name, and variables that are made of each other could otherwise grow without bound.
constexpr std::size_t longest_expansion = 4096;

std::vector<std::string> lines_in(std::string_view text) {
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; text.starts_with(mark)) text.remove_prefix(mark.size());
  return split(text, '\n');
}

Words words_in(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string unquoted(std::string word) {
  std::erase_if(word, [](char c) { return c == '"' || c == '\''; });
  return word;
}

// The word that ends a here-document which `word` opens, as `<<-"EOF"` does. Empty if it opens none.
std::string here_document_end(const std::string& word) {
  if (!word.starts_with("<<") || word.starts_with("<<<")) return "";
  return unquoted(word.substr(word.starts_with("<<-") ? 3 : 2));
}

// Each instruction as one line, without comments and here-documents.
std::vector<std::string> instructions_in(std::string_view text) {
  const std::vector<std::string> lines = lines_in(text);
  std::map<std::string_view, std::set<std::size_t>> places;
  for (std::size_t index = 0; index < lines.size(); ++index) places[trim(lines[index])].insert(index);

  std::vector<std::string> instructions{""};
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const std::string_view line = trim(lines[index]);
    if (line.empty() || line.starts_with('#')) continue;
    const bool continues = line.ends_with('\\');
    instructions.back().append(line.substr(0, line.size() - (continues ? 1 : 0))).append(" ");
    if (continues) continue;
    for (const std::string& word : words_in(instructions.back())) {
      const std::string end = here_document_end(word);
      const auto found = end.empty() ? places.end() : places.find(end);
      if (found == places.end()) continue;
      if (const auto place = found->second.upper_bound(index); place != found->second.end()) index = *place;
    }
    instructions.emplace_back();
  }
  return instructions;
}

class NeedsFinder {
 public:
  void read(const std::string& instruction) {
    Words words = words_in(instruction);
    if (words.empty()) return;
    const std::string verb = lower(words.front());
    const auto first = std::find_if(words.begin() + 1, words.end(), [](auto& word) { return !word.starts_with("--"); });
    const Words flags(words.begin() + 1, first);
    const Words arguments(first, words.end());
    if (verb == "arg") read_variables(arguments);
    if (verb == "from" && !arguments.empty()) read_stage(arguments);
    if (verb == "copy" || verb == "add") read_copy(flags, arguments);
    if (verb == "run") read_mounts(flags);
    if (verb == "onbuild") sources_.insert("*");
  }

  [[nodiscard]] ContainerfileNeeds needs() const { return {images_, {sources_.begin(), sources_.end()}}; }

 private:
  // Fills in `$NAME`, `${NAME}` and `${NAME:-DEFAULT}`.
  [[nodiscard]] std::string expanded(const std::string& word) const {
    constexpr const char* letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    std::string result;
    for (std::size_t at = 0; at < word.size() && result.size() < longest_expansion;) {
      if (word[at++] != '$') {
        result += word[at - 1];
        continue;
      }
      const bool braced = at < word.size() && word[at] == '{';
      if (braced) ++at;
      const std::size_t end = std::min(braced ? word.find('}', at) : word.find_first_not_of(letters, at), word.size());
      const std::string inner = word.substr(at, end - at);
      const std::size_t colon = inner.find(":-");
      const auto found = variables_.find(inner.substr(0, colon));
      const std::string value = found == variables_.end() ? "" : found->second;
      result += value.empty() && colon != std::string::npos ? inner.substr(colon + 2) : value;
      at = end + (braced ? 1 : 0);
    }
    return unquoted(result);
  }

  // Only those before the first stage can be used in a `FROM`.
  void read_variables(const Words& arguments) {
    if (stage_count_ > 0) return;
    for (const std::string& word : arguments) {
      const std::size_t equals = word.find('=');
      if (equals != std::string::npos) variables_[word.substr(0, equals)] = expanded(word.substr(equals + 1));
    }
  }

  void read_stage(const Words& arguments) {
    need_image(arguments.front());
    stages_.insert(std::to_string(stage_count_++));
    if (arguments.size() == 3) stages_.insert(lower(arguments.back()));
  }

  void need_image(const std::string& word) {
    const std::string name = expanded(word);
    // Some releases of buildah look an image up before they fill in the variables.
    if (!name.empty() && !stages_.contains(lower(name))) images_[word] = images_[name] = name;
  }

  void need_source(const std::string& word) {
    if (word.starts_with("<<") || word.find("://") != std::string::npos) return;
    const std::filesystem::path path = std::filesystem::path("/" + word).lexically_normal().relative_path();
    const bool is_plain = !path.empty() && word.find_first_of("$\"'\\") == std::string::npos;
    sources_.insert(is_plain ? path.begin()->native() : "*");
  }

  void read_copy(const Words& flags, Words paths) {
    constexpr std::string_view from = "--from=";
    for (const std::string& flag : flags) {
      if (flag.starts_with(from)) return need_image(flag.substr(from.size()));
    }
    const Json list = Json::parse(join(paths, " "), nullptr, false);
    if (list.is_array() && std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_string(); })) {
      paths = list.get<Words>();
    }
    for (std::size_t index = 0; index + 1 < paths.size(); ++index) need_source(paths[index]);
  }

  void read_mounts(const Words& flags) {
    constexpr std::string_view mount = "--mount=";
    for (const std::string& flag : flags) {
      if (!flag.starts_with(mount)) continue;
      std::map<std::string, std::string> options{{"type", "bind"}};
      for (const std::string& option : split(flag.substr(mount.size()), ',')) {
        const std::size_t equals = option.find('=');
        if (equals != std::string::npos) options[option.substr(0, equals)] = option.substr(equals + 1);
      }
      if (options.contains("from")) {
        need_image(options["from"]);
      } else if (options["type"] == "bind") {
        need_source(options.contains("src") ? options["src"] : options["source"]);
      }
    }
  }

  std::map<std::string, std::string> variables_;
  std::set<std::string> stages_{"scratch"};
  int stage_count_ = 0;
  std::map<std::string, std::string> images_;
  std::set<std::string> sources_;
};

}  // namespace

ContainerfileNeeds needs_of(std::string_view containerfile) {
  NeedsFinder finder;
  for (const std::string& instruction : instructions_in(containerfile)) finder.read(instruction);
  return finder.needs();
}

IgnoreList::IgnoreList(std::string_view text) {
  for (const std::string& whole : lines_in(text)) {
    std::string_view line = trim(whole);
    if (line.empty() || line.starts_with('#')) continue;
    Pattern pattern{.is_exception = line.starts_with('!')};
    if (pattern.is_exception) line = trim(line.substr(1));
    pattern.glob = std::filesystem::path("/" + std::string(line)).lexically_normal().relative_path();
    if (pattern.glob.ends_with('/')) pattern.glob.pop_back();
    pattern.at_any_depth = pattern.glob.starts_with("**/");
    if (pattern.at_any_depth) pattern.glob.erase(0, 3);
    // Elsewhere, two stars match less here than they do for buildah. That is safe, except in an exception.
    if (pattern.is_exception && pattern.glob.find("**") != std::string::npos) pattern.glob = "*";
    patterns_.push_back(std::move(pattern));
  }
}

bool IgnoreList::leaves_out(const std::string& path, bool is_folder) const {
  const auto matches = [&](const Pattern& pattern) {
    for (std::size_t start = 0;; start = path.find('/', start) + 1) {
      if (::fnmatch(pattern.glob.c_str(), path.c_str() + start, FNM_PATHNAME | FNM_LEADING_DIR) == 0) return true;
      if (!pattern.at_any_depth || path.find('/', start) == std::string::npos) return false;
    }
  };
  bool left_out = false;
  for (const Pattern& pattern : patterns_) {
    // An exception may name something within the folder.
    if (matches(pattern) || (pattern.is_exception && is_folder)) left_out = !pattern.is_exception;
  }
  return left_out;
}

}  // namespace sandmoat::host
