#pragma once

#include <atomic>

#include "cli/client.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::host::cli {

/// Holds the signals that would end this program, so that it can end its run first. Make it before the `Client`.
class Interruption {
 public:
  Interruption();

  /// Fires at a signal that came while no command was there to take it.
  [[nodiscard]] std::stop_token token() const { return stop_.get_token(); }
  /// 128 and that signal's number, if there was one.
  [[nodiscard]] std::optional<int> status() const { return number_ == 0 ? std::nullopt : std::optional(128 + number_); }
  Signals& signals() { return signals_; }

 private:
  std::atomic<int> number_ = 0;
  std::stop_source stop_;
  Signals signals_;
};

/// Starts `request` as a foreground process of a run, joins it to this program's streams and signals, and returns
/// its record once it has exited and all of its output has been written.
Json attach(const Client& client, const std::string& run, Json request, const Options& options,
            Interruption& interruption);

}  // namespace sandmoat::host::cli
