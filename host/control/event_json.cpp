// The stored form of the events in events.hpp. Its names are part of the store's format, and of the API.
#include "host/control/event_json.hpp"

#include <sandmoat/time.hpp>

namespace sandmoat::host {
namespace {

constexpr std::array turn_statuses{"queued", "running", "succeeded", "failed", "interrupted"};
constexpr std::array approval_reasons{"answered", "timeout", "interrupted"};

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json code_or_null(const std::optional<int>& code) { return code ? Json(*code) : Json(); }
Json path_data(const std::string& path) { return {{"path", path.empty() ? "." : path}}; }

Json encode(const CommandStarted& event) {
  return {{"process", process_name(event.process)},
          {"argv", event.argv},
          {"env", event.env},
          {"terminal", event.terminal},
          {"foreground", event.foreground},
          {"timeout", event.timeout ? thousandths(event.timeout->count()) : Json()}};
}
Json encode(const CommandFinished& event) {
  Json data{{"process", process_name(event.process)},
            {"exit_code", code_or_null(event.exit_code)},
            {"timed_out", event.timed_out}};
  if (event.exit_code) {
    data["stdout_bytes"] = event.stdout_bytes;
    data["stderr_bytes"] = event.stderr_bytes;
  } else {
    data["error"] = event.error;
  }
  return data;
}
Json encode(const CommandSignalled& event) {
  return {{"process", event.process ? Json(process_name(*event.process)) : Json()}, {"signal", event.signal}};
}
Json encode(const FilesRead& event) { return path_data(event.path); }
Json encode(const FilesWritten& event) { return path_data(event.path); }
Json encode(const FilesDeleted& event) { return path_data(event.path); }
Json encode(const FilesSkipped& event) {
  Json files = Json::array();
  for (const auto& file : event.files) files.push_back({{"path", file.path}, {"reason", file.reason}});
  return {{"count", event.count}, {"unreadable", event.unreadable}, {"files", std::move(files)}};
}
Json encode(const SignedIn& event) { return {{"address", text_or_null(event.address)}}; }
Json encode(const Refusal& event) {
  return {{"route", text_or_null(event.route)},
          {"code", event.code},
          {"detail", text_or_null(event.detail)},
          {"address", text_or_null(event.address)},
          {"count", event.count}};
}
Json encode(const ReloadReport& event) { return data_of(event); }
Json encode(const SecretStateEntered& event) {
  return {{"server", event.server},
          {"key", event.key},
          {"source", event.source},
          {"state", event.state},
          {"error", text_or_null(event.error)},
          {"expires_at", event.expires_at ? Json(format_time(*event.expires_at)) : Json()}};
}
Json encode(const PortConnected& event) { return {{"port", event.port}}; }
Json encode(const DriveChanged& event) { return {{"action", event.action}}; }
Json encode(const SnapshotEvent& event) { return {{"snapshot", event.snapshot}, {"name", text_or_null(event.name)}}; }
Json encode(const ArtifactsKept& event) {
  return {{"size", event.size}, {"expires_at", format_time(event.expires_at)}};
}
Json encode(const ResultsLost& event) { return {{"kind", event.kind}, {"error", event.error}}; }
Json encode(const ResultsDeleted& /*event*/) { return Json::object(); }
Json encode(const TurnQueued& event) { return {{"prompt", event.prompt}}; }
Json encode(const TurnStarted& /*event*/) { return Json::object(); }
Json encode(const TurnInterruptRequested& /*event*/) { return Json::object(); }
Json encode(const TurnCompleted& event) {
  return {{"status", name_of(event.status)},
          {"text", event.text},
          {"error", text_or_null(event.error)},
          {"exit_code", code_or_null(event.exit_code)},
          {"truncated", event.truncated}};
}
Json encode(const MessageDelta& event) { return {{"text", event.text}}; }
Json encode(const MessageCompleted& event) { return {{"text", event.text}}; }
Json encode(const Notice& event) { return {{"text", event.text}}; }
Json encode(const ToolStarted& event) { return {{"call", event.call}, {"tool", event.tool}, {"input", event.input}}; }
Json encode(const ToolFinished& event) {
  return {{"call", event.call}, {"succeeded", event.succeeded}, {"output", event.output}};
}
Json encode(const ApprovalRequested& event) {
  Json data{{"approval", event.approval},
            {"call", event.call},
            {"tool", event.tool},
            {"input", event.input},
            {"expires_at", format_time(event.expires_at)},
            {"masked", event.masked}};
  if (!event.host.empty()) data["host"] = event.host;
  return data;
}
Json encode(const ApprovalResolved& event) {
  return {{"approval", event.approval},
          {"decision", event.allowed ? "allow" : "deny"},
          {"reason", name_of(event.reason)},
          {"message", text_or_null(event.message)}};
}

template <class... Data>
bool is_any_of(const WorkEvent& event) {
  return (std::holds_alternative<Data>(event) || ...);
}

// Whether it is the sandbox's word, which the host did not see for itself.
bool is_from_sandbox(const WorkEvent& event) {
  if (const auto* finished = std::get_if<CommandFinished>(&event)) return finished->exit_code.has_value();
  return is_any_of<FilesSkipped, TurnCompleted, MessageDelta, MessageCompleted, Notice, ToolStarted, ToolFinished,
                   ApprovalRequested>(event);
}

std::string text_at(const Json& data, const char* name) {
  const auto found = data.find(name);
  return found != data.end() && found->is_string() ? found->get<std::string>() : "";
}

template <class Enum, std::size_t count>
Enum named(const std::array<const char*, count>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw Error(code::internal, "a stored event has the unknown value '" + name + "'");
  return static_cast<Enum>(found - names.begin());
}

std::uint64_t process_at(const Json& data) { return process_named(text_at(data, "process")).value_or(0); }

void decode(const Json& data, CommandStarted& event) {
  event.process = process_at(data);
  event.argv = data.value("argv", std::vector<std::string>());
  event.terminal = data.value("terminal", false);
  event.foreground = data.value("foreground", false);
  if (const Json seconds = data.value("timeout", Json()); seconds.is_number()) {
    event.timeout = Duration(std::llround(seconds.get<double>() * 1000));
  }
}
void decode(const Json& data, CommandFinished& event) {
  event.process = process_at(data);
  if (const Json exit_code = data.value("exit_code", Json()); exit_code.is_number()) event.exit_code = exit_code;
  event.timed_out = data.value("timed_out", false);
  event.error = text_at(data, "error");
  event.stdout_bytes = data.value("stdout_bytes", std::uint64_t{0});
  event.stderr_bytes = data.value("stderr_bytes", std::uint64_t{0});
}

void decode(const Json& data, ResultsLost& event) { event = {text_at(data, "kind"), text_at(data, "error")}; }

void decode(const Json& data, TurnQueued& event) { event.prompt = text_at(data, "prompt"); }
void decode(const Json& data, TurnCompleted& event) {
  event.status = named<TurnStatus>(turn_statuses, text_at(data, "status"));
  event.text = text_at(data, "text");
  event.error = text_at(data, "error");
  if (const Json exit_code = data.value("exit_code", Json()); exit_code.is_number()) event.exit_code = exit_code;
  event.truncated = data.value("truncated", false);
}
void decode(const Json& data, MessageDelta& event) { event.text = text_at(data, "text"); }
void decode(const Json& data, MessageCompleted& event) { event.text = text_at(data, "text"); }
void decode(const Json& data, ApprovalRequested& event) { event.approval = text_at(data, "approval"); }
void decode(const Json& data, ApprovalResolved& event) {
  event.approval = text_at(data, "approval");
  event.allowed = text_at(data, "decision") == "allow";
  event.reason = named<ApprovalResolved::Reason>(approval_reasons, text_at(data, "reason"));
}

}  // namespace

const char* name_of(TurnStatus status) { return turn_statuses.at(static_cast<std::size_t>(status)); }
const char* name_of(ApprovalResolved::Reason reason) { return approval_reasons.at(static_cast<std::size_t>(reason)); }

std::optional<std::uint64_t> process_named(std::string_view name) {
  const auto number = name.starts_with('p') ? whole_number(name.substr(1)) : std::nullopt;
  return number ? std::optional(static_cast<std::uint64_t>(*number)) : std::nullopt;
}

Json data_of(const WorkEvent& event) {
  return std::visit([](const auto& data) { return encode(data); }, event);
}

core::Note note_of(const WorkEvent& event, std::string actor, std::string turn) {
  const char* type = std::visit([](const auto& data) { return data.type; }, event);
  core::Note note(type, data_of(event), std::move(actor), std::move(turn));
  note.event.cleanup =
      is_any_of<CommandSignalled, CommandFinished, TurnInterruptRequested, TurnCompleted, ResultsLost, ResultsDeleted>(
          event);
  if (is_from_sandbox(event)) return std::move(note).from_sandbox();
  return note;
}

Json data_of(const ReloadReport& report) {
  return {{"server", report.server},
          {"applied", report.applied},
          {"needs_restart", report.needs_restart},
          {"rejected", report.rejected},
          {"warnings", report.warnings}};
}

core::Note note_of(const ServerEvent& event, std::string actor) {
  return std::visit([&](const auto& data) { return core::Note(data.type, encode(data), std::move(actor)); }, event);
}

template <class Data>
std::optional<Data> data_if(const Event& event) {
  if (event.type != Data::type) return std::nullopt;
  Data data;
  decode(Json::parse(event.data), data);
  return data;
}

template std::optional<CommandStarted> data_if(const Event&);
template std::optional<CommandFinished> data_if(const Event&);
template std::optional<ResultsLost> data_if(const Event&);
template std::optional<TurnQueued> data_if(const Event&);
template std::optional<TurnCompleted> data_if(const Event&);
template std::optional<MessageDelta> data_if(const Event&);
template std::optional<MessageCompleted> data_if(const Event&);
template std::optional<ApprovalRequested> data_if(const Event&);
template std::optional<ApprovalResolved> data_if(const Event&);

}  // namespace sandmoat::host
