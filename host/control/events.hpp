#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/journal.hpp"

/// The events of the work inside a run. core/events.hpp has those of the lifecycle. docs/reference/events.md describes
/// them for users, and event_json.cpp writes their `data`.
namespace sandmoat::host {

struct CommandStarted {
  static constexpr const char* type = "command.started";
  std::uint64_t process = 0;
  std::vector<std::string> argv;
  std::vector<std::string> env;  ///< The names alone.
  bool terminal = false;
  bool foreground = false;
  std::optional<Duration> timeout;
};

struct CommandFinished {
  static constexpr const char* type = "command.finished";
  std::uint64_t process = 0;
  std::optional<int> exit_code;  ///< Without one, `error` says why the host could not learn it.
  bool timed_out = false;
  std::string error;
  std::uint64_t stdout_bytes = 0;
  std::uint64_t stderr_bytes = 0;
};

struct CommandSignalled {
  static constexpr const char* type = "command.signalled";
  std::optional<std::uint64_t> process;  ///< Empty for all of them.
  int signal = 0;
};

struct FilesRead {
  static constexpr const char* type = "files.read";
  std::string path;  ///< In these three, the workspace itself has the empty path.
};

struct FilesWritten {
  static constexpr const char* type = "files.written";
  std::string path;
};

struct FilesDeleted {
  static constexpr const char* type = "files.deleted";
  std::string path;
};

struct FilesSkipped {
  static constexpr const char* type = "files.skipped";
  struct File {
    std::string path;
    std::string reason;
  };
  std::size_t count = 0;
  std::size_t unreadable = 0;
  std::vector<File> files;  ///< The first few.
};

struct PortConnected {
  static constexpr const char* type = "port.connected";
  std::uint16_t port = 0;
};

struct DriveChanged {
  static constexpr const char* type = "drive.changed";
  std::string action;
};

struct SnapshotEvent {
  std::string snapshot;
  std::string name;
};

struct SnapshotSaved : SnapshotEvent {
  static constexpr const char* type = "snapshot.saved";
};

struct SnapshotExported : SnapshotEvent {
  static constexpr const char* type = "snapshot.exported";
};

struct SnapshotDeleted : SnapshotEvent {
  static constexpr const char* type = "snapshot.deleted";
};

struct ArtifactsKept {
  static constexpr const char* type = "artifacts.kept";
  std::int64_t size = 0;
  Time expires_at;
};

struct ResultsLost {
  static constexpr const char* type = "results.lost";
  std::string kind;  ///< "artifacts" or "output".
  std::string error;
};

struct ResultsDeleted {
  static constexpr const char* type = "results.deleted";
};

enum class TurnStatus : std::uint8_t { queued, running, succeeded, failed, interrupted };

struct TurnQueued {
  static constexpr const char* type = "turn.queued";
  std::string prompt;
};

struct TurnStarted {
  static constexpr const char* type = "turn.started";
};

struct TurnInterruptRequested {
  static constexpr const char* type = "turn.interrupt_requested";
};

struct TurnCompleted {
  static constexpr const char* type = "turn.completed";
  TurnStatus status = TurnStatus::failed;
  std::string text;
  std::string error;
  std::optional<int> exit_code;
  bool truncated = false;
};

struct MessageDelta {
  static constexpr const char* type = "message.delta";
  std::string text;
};

struct MessageCompleted {
  static constexpr const char* type = "message";
  std::string text;
};

struct Notice {
  static constexpr const char* type = "notice";
  std::string text;
};

struct ToolStarted {
  static constexpr const char* type = "tool.started";
  std::string call;
  std::string tool;
  std::string input;
};

struct ToolFinished {
  static constexpr const char* type = "tool.finished";
  std::string call;
  bool succeeded = false;
  std::string output;
};

struct ApprovalRequested {
  static constexpr const char* type = "approval.requested";
  std::string approval;
  std::string call;
  std::string tool;
  std::string input;
  Time expires_at;
  bool masked = false;  ///< Parts of `input` have been replaced.
  std::string host;     ///< With its port, if the question is about a host and not about a tool call.
};

struct ApprovalResolved {
  static constexpr const char* type = "approval.resolved";
  enum class Reason : std::uint8_t { answered, timeout, interrupted };
  std::string approval;
  bool allowed = false;
  Reason reason = Reason::answered;
  std::string message;
};

using WorkEvent = std::variant<CommandStarted, CommandFinished, CommandSignalled, FilesRead, FilesWritten, FilesDeleted,
                               FilesSkipped, PortConnected, DriveChanged, SnapshotSaved, SnapshotExported,
                               SnapshotDeleted, ArtifactsKept, ResultsLost, ResultsDeleted, TurnQueued, TurnStarted,
                               TurnInterruptRequested, TurnCompleted, MessageDelta, MessageCompleted, Notice,
                               ToolStarted, ToolFinished, ApprovalRequested, ApprovalResolved>;

/// Makes it ready for the journal.
core::Note note_of(const WorkEvent& event, std::string actor = core::host_actor, std::string turn = "");

/// The struct of a stored event. Empty if it is of another type. Only the types and members that the host needs again,
/// to report a turn or to take a run over, can be read.
template <class Data>
std::optional<Data> data_if(const Event& event);

inline std::string process_name(std::uint64_t id) { return "p" + std::to_string(id); }
std::optional<std::uint64_t> process_named(std::string_view name);
const char* name_of(TurnStatus status);
const char* name_of(ApprovalResolved::Reason reason);

}  // namespace sandmoat::host
