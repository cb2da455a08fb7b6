#pragma once

#include <atomic>
#include <filesystem>
#include <stop_token>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::cli {

/// The file that `--patch` or `--bundle` names. It is replaced whole or not at all, unless it is a pipe or a device.
class ResultFile {
 public:
  /// Checks that it can be written, and changes nothing.
  explicit ResultFile(std::string path);

  void save(Reader& contents, const std::stop_token& stop);
  /// Says what the file holds, unless that is the new result. Any thread may call it.
  void report_if_unsaved() const;

 private:
  enum class State : std::uint8_t { untouched, partly_written, saved };

  void replace(Reader& contents, const std::stop_token& stop);

  std::string path_;
  std::filesystem::path target_;  // Where the path's links lead.
  Fd stream_;                     // Set if it cannot be replaced.
  bool existed_ = false;
  std::atomic<State> state_ = State::untouched;
};

}  // namespace sandmoat::cli
