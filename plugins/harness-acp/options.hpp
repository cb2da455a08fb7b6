#pragma once

#include <sandmoat/harness.hpp>
#include <sandmoat/json.hpp>

namespace sandmoat::acp {

using json::Json;

/// The tools that a policy may name, and `*` for all others.
inline constexpr std::array tool_names{"bash", "read", "write", "edit", "glob", "grep", "webfetch", "connector", "*"};

/// A text at a place in a message, where the protocol itself has no way to say something.
struct Sign {
  Json::json_pointer place;
  std::string text;

  /// What `message` has at that place. Empty unless that is text, `true` or `false`.
  [[nodiscard]] std::string found_in(const Json& message) const;
};

/// The settings of one instance. harness.cpp says what each means.
struct Options {
  Options(const Settings& settings, const Host& host);

  std::string name;
  std::vector<std::string> command;
  std::vector<std::string> terminal_command;
  std::vector<std::string> missing_folders;
  Files folders;  ///< Those that are on this machine.
  Environment env;
  std::optional<Model::Api> api;
  bool own_home = false;
  std::map<std::string, std::string> files;
  std::vector<std::string> keep;
  Json session_meta;
  std::string mode;
  std::vector<std::string> asks;
  std::vector<Sign> connector_signs;
  std::optional<Sign> failure_sign;
  std::optional<Sign> retry_sign;
  std::string opening_prompt;
  Duration timeout;

  [[nodiscard]] bool asks_before(const std::string& tool) const { return std::ranges::count(asks, tool) > 0; }
};

}  // namespace sandmoat::acp
