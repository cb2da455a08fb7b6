#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include <sandmoat/guest.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

/// What a harness learns only when its sandbox is given to a run.
struct Binding {
  std::string run;
  Environment env;  ///< Processes started from now on have it already; a harness that was running does not.
};

/// Takes a turn's progress, from any thread. The host bounds it, mends its UTF-8 and records it as events.
class TurnListener : public Interface {
 public:
  virtual void delta(std::string_view text) = 0;
  virtual void message(std::string_view text) = 0;
  virtual void tool_started(std::string_view call, std::string_view tool, std::string_view input) = 0;
  virtual void tool_finished(std::string_view call, bool succeeded, std::string_view output) = 0;
};

struct TurnResult {
  enum class Status : std::uint8_t { succeeded, failed, interrupted };
  Status status = Status::failed;
  std::string text;   ///< The answer.
  std::string error;  ///< Why it failed.
  std::optional<int> exit_code;
};

/// One harness in one sandbox. The host makes one call at a time.
class HarnessSession : public Interface {
 public:
  /// Called once, before the first turn.
  virtual void bind(const Binding& binding) = 0;
  /// Blocks until the turn is over, and stops it promptly when `interrupt` fires. Throwing fails the turn.
  virtual TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) = 0;
  /// What another host needs for `Harness::attach`. It is stored, so it holds no secret.
  [[nodiscard]] virtual std::string saved_state() const = 0;
};

/// Drives the program that does a run's turns, on stdio (`Guest::start`) or over HTTP (`Guest::dial`).
class Harness : public Plugin {
 public:
  static constexpr const char* kind = "harness";

  /// Starts and warms the harness, perhaps long before there is a run. `guest` outlives the session.
  virtual std::unique_ptr<HarnessSession> start(Guest& guest, const std::stop_token& stop) = 0;
  /// Takes over a bound harness from a host that died.
  virtual std::unique_ptr<HarnessSession> attach(Guest& guest, const std::string& saved_state) = 0;
};

}  // namespace sandmoat
