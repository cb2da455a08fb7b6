#pragma once

#include <array>

#include <sandmoat/guest.hpp>

#include "core/run.hpp"
#include "host/async/memory_budget.hpp"
#include "host/kept/kept.hpp"

namespace sandmoat::host {

inline constexpr const char* output_kind = "output";

/// The end of a stream.
struct StreamEnd {
  std::uint64_t offset = 0;  ///< Where in the stream `bytes` start.
  std::string bytes;

  [[nodiscard]] std::uint64_t end() const { return offset + bytes.size(); }
  /// Drops what lies before `start`.
  void trim_to(std::uint64_t start);
};

using CommandOutput = std::array<StreamEnd, 2>;  ///< By `Channel`.

/// The output of one run's commands, on its way to being kept. It is in memory while a command runs, and for a moment
/// after, so that the output of many short commands becomes one item.
class OutputLog {
 public:
  OutputLog(Kept& kept, MemoryBudget& memory, const core::Run& run)
      : kept_(kept),
        memory_(memory),
        project_(run.project),
        run_(run.id),
        keep_(static_cast<std::uint64_t>(run.keep_output)) {}

  /// The piece is a sandbox's word. If the host is short of memory for this project, less of it is kept.
  void add(ProcessId process, Channel channel, std::uint64_t offset, std::string_view bytes);
  /// The command will print no more.
  void finish(ProcessId process);
  /// Empty if it has printed nothing, or has left for `StoredOutput`.
  [[nodiscard]] std::optional<CommandOutput> find(ProcessId process);

  /// True for one caller, who must then `store`, once finished commands have waited long enough.
  [[nodiscard]] bool take_turn_to_store();
  /// Stores the output of the finished commands. If that throws, the output is lost. A failure that may pass is thrown
  /// only if this is the `last_try`, or after several.
  void store(Time expires_at, bool last_try);

 private:
  struct Entry {
    CommandOutput output;
    std::unique_ptr<MemoryBudget::Claim> memory;
    std::uint64_t room = 0;  // What `memory` has been granted.
  };

  void write(const std::vector<ProcessId>& processes, Time expires_at);

  Kept& kept_;
  MemoryBudget& memory_;
  std::string project_;
  std::string run_;
  std::uint64_t keep_;

  std::mutex storing_;  // Taken before `mutex_`. It guards `failures_`.
  int failures_ = 0;
  std::mutex mutex_;
  std::map<ProcessId, Entry> entries_;
  std::set<ProcessId> finished_;
  std::optional<Time> due_at_;
};

/// Finds what `OutputLog` has stored for a run. It reads the run's list of items once, at the first need.
class StoredOutput {
 public:
  StoredOutput(Kept& kept, std::string run) : kept_(kept), run_(std::move(run)) {}

  /// Empty if nothing is kept for that command.
  std::optional<CommandOutput> find(ProcessId process);

 private:
  struct Item {
    KeptRecord record;
    ProcessId first = 0;
    ProcessId last = 0;
    /// Once its document has been read: the five numbers after each process.
    std::map<ProcessId, std::array<std::uint64_t, 5>> places;
  };

  Kept& kept_;
  std::string run_;
  std::optional<std::vector<Item>> items_;
};

}  // namespace sandmoat::host
