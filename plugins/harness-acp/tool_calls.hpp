#pragma once

#include "options.hpp"

namespace sandmoat::acp {

/// The most of any one text that is kept. It is one more than the host keeps, so that the host sees the cut.
inline constexpr std::size_t max_text = 256 * KiB + 1;

/// All that an agent has said so far about one tool call.
struct CallReport {
  std::string kind;
  std::string name;
  std::string title;
  std::string status;
  std::string input;
  std::string changes;  ///< Those that it shows as a diff.
  std::string output;
  std::string terminal_output;
  std::string connector_tool;  ///< The policy's name for it, if it is a connector's.

  /// Lays the members that `update` has over these.
  void merge(const Json& update, const Options& options, const std::vector<std::string>& connectors);
  /// The end of what the tool has given back.
  [[nodiscard]] std::string result() const;
  [[nodiscard]] std::size_t size() const;
  /// The call as the host's tool policy and events know it.
  [[nodiscard]] ToolCall as_call(const std::string& id) const;
};

}  // namespace sandmoat::acp
