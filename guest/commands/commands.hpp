#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/error.hpp>

/// The guest as the agent's own commands. They run as the agent does, so none of this is a boundary.
namespace sandmoat::guest::commands {

/// Runs the command that `words` start with the name of, and returns its status. Empty for any other name.
std::optional<int> run(const std::vector<std::string>& words);

/// What follows a command's name.
struct Arguments {
  std::vector<std::string> words;
  std::multimap<std::string, std::string> flags;

  [[nodiscard]] bool has(const std::string& flag) const { return flags.contains(flag); }
  [[nodiscard]] std::string value(const std::string& flag, const std::string& fallback = "") const {
    return has(flag) ? flags.find(flag)->second : fallback;
  }
  [[nodiscard]] std::string word(std::size_t index, const std::string& fallback = "") const {
    return index < words.size() ? words[index] : fallback;
  }
  /// The words from `first` on, with spaces between them.
  [[nodiscard]] std::string text(std::size_t first = 0) const;
};

void write_out(std::string_view bytes);
/// Writes text or JSON to stdout, with anything that could drive a terminal escaped.
void print(std::string_view text);
/// With spaces for control characters, but for line feeds and tabs if it may have `lines`.
std::string tame(std::string text, bool lines = false);

void whoami(const Arguments& arguments);
void grants(const Arguments& arguments);
void budget(const Arguments& arguments);
void web_search(const Arguments& arguments);
void drive_ls(const Arguments& arguments);
void drive_get(const Arguments& arguments);
void drive_put(const Arguments& arguments);
void drive_rm(const Arguments& arguments);
void drive_search(const Arguments& arguments);
void connectors_list(const Arguments& arguments);
void connectors_tools(const Arguments& arguments);
void connectors_call(const Arguments& arguments);
void terminal_open(const Arguments& arguments);
void terminal_type(const Arguments& arguments);
void terminal_read(const Arguments& arguments);
void terminal_close(const Arguments& arguments);
void terminal_list(const Arguments& arguments);
[[noreturn]] void become_browser(std::vector<std::string> words);
[[noreturn]] void become_rclone(std::vector<std::string> words);

}  // namespace sandmoat::guest::commands
