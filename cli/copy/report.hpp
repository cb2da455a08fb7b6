#pragma once

#include <stop_token>

#include "cli/progress.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {

/// How many items a message names. It counts the rest.
inline constexpr std::size_t max_named = 20;

/// A heading, and below it a line for each of the first `most` items.
inline std::string listed(std::string heading, const std::vector<std::string>& items, std::size_t most = max_named) {
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i) heading += "\n" + printable(items[i]);
  if (items.size() > most) heading += "\nand " + std::to_string(items.size() - most) + " more";
  return heading;
}

/// Says nothing if there are no paths.
inline void say_paths(const std::string& heading, const std::vector<std::string>& paths) {
  if (!paths.empty()) say(listed(heading, paths));
}

inline std::string count_of_files(std::size_t count) {
  return std::to_string(count) + (count == 1 ? " file" : " files");
}

inline void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error(code::unavailable, "interrupted");
}

}  // namespace sandmoat::cli
