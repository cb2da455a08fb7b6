#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include <sandmoat/harness.hpp>
#include <sandmoat/watchdog.hpp>
#include <sandmoat/worker_pool.hpp>

/// What a harness needs to drive an untrusted agent that speaks in lines, on its stdin and stdout.
namespace sandmoat {

/// One kind of agent. It must outlive its processes.
struct AgentKind {
  std::string name;            ///< The subject of each message about it.
  std::string timeout_key;     ///< The setting that `timeout` comes from, as a message names it.
  std::string memory_advice;   ///< Follows the news that it was killed. It may be empty.
  std::string install_advice;  ///< Follows the news that it is not installed.
  std::size_t max_line = 8 * MiB;
  Watchdog watchdog;
  WorkerPool exit_watches{256};  ///< One is in use for each tool call that waits for a verdict.

  [[nodiscard]] Error broken(const std::string& problem) const { return {code::sandbox_failed, name + " " + problem}; }
};

/// Runs a job on a thread of `pool`, once one is free, and stops it when this object goes.
class BackgroundJob : public Interface {
 public:
  BackgroundJob(WorkerPool& pool, std::function<void(const std::stop_token&)> job);
  ~BackgroundJob() override;

 private:
  // The job's turn may come after this object has gone, so the two share their state.
  struct State {
    std::mutex running;
    std::stop_source cancelled;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// Every call throws `sandbox_failed` if the agent has exited, or does nothing for `timeout`.
class AgentProcess {
 public:
  /// `offset` is that of the first line to read.
  AgentProcess(AgentKind& kind, Guest& guest, ProcessId id, std::uint64_t offset, Duration timeout)
      : kind_(kind), guest_(guest), id_(id), offset_(offset), timeout_(timeout) {}

  void write_line(const std::string& line, const std::stop_token& stop);
  /// Passes each line to `take` until that returns false. The time that `take` needs does not count as silence.
  void read_lines(const std::stop_token& stop, const std::function<bool(std::string_view)>& take);
  /// Keeps the end of what it has printed beside its protocol, to explain its exit with.
  void note_output(std::string_view text);
  void clear_output() { last_output_.clear(); }
  /// Called once it has exited, for more of that.
  std::function<std::string()> last_words;

  /// Asks the listener about a tool call, and withdraws the question if the agent exits meanwhile.
  Permission ask(TurnListener& listener, ToolCall call);

  void set_timeout(Duration timeout) { timeout_ = timeout; }
  [[nodiscard]] AgentKind& kind() const { return kind_; }
  [[nodiscard]] ProcessId id() const { return id_; }
  /// It grows with each line.
  [[nodiscard]] std::uint64_t offset() const { return offset_; }
  /// Kills it, and all that it has started.
  void kill() { guest_.signal(id_, 9); }

 private:
  Error exited(const std::stop_token& stop);
  Error silent();

  AgentKind& kind_;
  Guest& guest_;
  ProcessId id_;
  std::uint64_t offset_;  // Of the first line that has not been taken.
  Duration timeout_;
  std::string last_output_;
};

/// The bounds on one turn of an agent's.
inline constexpr std::size_t max_open_calls = 1000;
inline constexpr std::size_t max_call_id = 256;
/// An agent that takes longer to stop an interrupted turn is killed, because it must not go on working unrecorded.
inline constexpr std::chrono::seconds interrupt_limit{10};
/// For `HarnessSession::check`.
inline constexpr std::chrono::seconds check_limit{5};

/// Why a run cannot have turns if its harness needs a model.
inline constexpr const char* no_model =
    "the run has no model: configure `[models.default]` within its project's ceiling, or name one with `--model`";

std::vector<std::string> connector_names(const ServiceGrants& services);

}  // namespace sandmoat
