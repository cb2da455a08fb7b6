// The part of `RunHandle` that gives what outlives the run.

#include "host/control/parts.hpp"
#include "host/control/run_handle.hpp"
#include "host/kept/artifacts.hpp"

namespace sandmoat::host {
namespace {

constexpr std::int64_t events_per_read = 1000;

// The commands that a query finds, without their ends.
Page<CommandRecord> started_commands(RunStore& store, const std::string& run, const CommandQuery& query) {
  Page<CommandRecord> page;
  EventQuery events{.run = run, .types = {CommandStarted::type}, .after = query.page.cursor};
  events.limit = query.process ? events_per_read : query.page.limit;
  while (true) {
    const EventPage found = store.events(events);
    for (const Event& event : found.events) {
      CommandStarted start = data_if<CommandStarted>(event).value_or(CommandStarted());
      if (!query.process || start.process == query.process)
        page.items.push_back({event.seq, std::move(start), event.time});
    }
    if (!query.process && found.more) page.next = found.cursor;
    if (!query.process || !found.more || !page.items.empty()) return page;
    events.after = found.cursor;
  }
}

// It reads only as far as the last end that it looks for.
void add_ends(RunStore& store, const std::string& run, std::map<ProcessId, CommandRecord*> wanted, std::int64_t after) {
  EventQuery events{.run = run, .types = {CommandFinished::type}, .after = after, .limit = events_per_read};
  for (bool more = true; more && !wanted.empty();) {
    const EventPage found = store.events(events);
    for (const Event& event : found.events) {
      CommandFinished end = data_if<CommandFinished>(event).value_or(CommandFinished());
      const auto command = wanted.extract(end.process);
      if (!command) continue;
      command.mapped()->running = false;
      command.mapped()->end = std::move(end);
      command.mapped()->ended_at = event.time;
    }
    events.after = found.cursor;
    more = found.more;
  }
}

void add_output(CommandRecord& command, CommandOutput output, const CommandQuery& query) {
  const std::array sizes{&command.end.stdout_bytes, &command.end.stderr_bytes};
  for (std::size_t channel = 0; channel < output.size(); ++channel) {
    StreamEnd& stream = output.at(channel);
    std::uint64_t& size = *sizes.at(channel);
    size = std::max(size, stream.end());
    if (stream.bytes.empty()) stream.offset = size;
    stream.trim_to(query.offsets.at(channel));
  }
  if (query.with_output) command.output = std::move(output);
}

std::string why_not_kept(RunStore& store, const std::string& run) {
  for (const Event& event : store.events({.run = run, .types = {ResultsLost::type}}).events) {
    const auto lost = data_if<ResultsLost>(event);
    if (lost && lost->kind == artifacts_kind) return ". Its artifacts could not be kept: " + lost->error;
  }
  return ". No artifacts are kept: it left none, or they were collected, were deleted or have expired";
}

}  // namespace

Page<CommandRecord> RunHandle::commands(const CommandQuery& query) const {
  const core::Run run = stored();
  RunStore& store = parts_->store.runs();
  const auto workload =
      core::takes_work(run.state) || run.state == core::State::revoked ? parts_->workloads.find(run.sandbox) : nullptr;
  const bool is_here = workload && workload->commands;
  Page<CommandRecord> page = started_commands(store, id_, query);
  std::map<ProcessId, CommandRecord*> over;
  for (CommandRecord& command : page.items) {
    command.running = run.state != core::State::deleted;
    if (!is_here || !workload->commands->is_watching(command.start.process)) over[command.start.process] = &command;
  }
  add_ends(store, id_, std::move(over), page.items.empty() ? 0 : page.items.front().seq);

  // Output leaves the memory only once it is stored. So all that is in memory is looked at before the store is.
  std::vector<std::optional<CommandOutput>> outputs;
  std::uint64_t bytes = 0;
  for (const CommandRecord& command : page.items) {
    if (bytes >= max_page_bytes) break;
    outputs.push_back(is_here && (query.with_output || command.running)
                          ? workload->results->output().find(command.start.process)
                          : std::nullopt);
    const std::optional<CommandOutput>& found = outputs.back();
    const std::uint64_t in_memory = found ? (*found)[0].bytes.size() + (*found)[1].bytes.size() : 0;
    const std::uint64_t printed =
        command.end.exit_code ? command.end.stdout_bytes + command.end.stderr_bytes : UINT64_MAX;
    const std::uint64_t expected = std::min(printed, 2 * static_cast<std::uint64_t>(run.keep_output));
    if (query.with_output) bytes += found || command.running ? in_memory : expected;
  }
  if (outputs.size() < page.items.size()) {
    page.items.resize(outputs.size());
    page.next = page.items.back().seq;
  }
  StoredOutput stored_output(parts_->kept, id_);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    CommandRecord& command = page.items[index];
    const bool printed_nothing = command.end.exit_code && command.end.stdout_bytes + command.end.stderr_bytes == 0;
    const bool may_be_stored = !command.running && !printed_nothing && (query.with_output || !command.end.exit_code);
    if (!outputs[index] && may_be_stored) outputs[index] = stored_output.find(command.start.process);
    add_output(command, std::move(outputs[index]).value_or(CommandOutput()), query);
  }
  return page;
}

Task<core::Run> RunHandle::await_deleted(std::stop_token stop) const {
  for (Duration pause(2);; pause = std::min(2 * pause, Duration(200))) {
    core::Run run = stored();
    if (run.state == core::State::deleted) co_return run;
    if (!run.ending) throw Error(code::conflict, "the run " + id_ + " has not ended");
    const bool wanted = co_await sleep_for(pause, stop);
    if (!wanted) throw Error(code::unavailable, "the request was cancelled");
  }
}

Task<RunFiles> RunHandle::await_files(std::string path, std::stop_token stop) const {
  try {
    co_return files_in(readable());
  } catch (const Error& error) {
    const bool may_be_kept = parts_->kept.is_available() && tree::within(path, artifacts_folder);
    if (error.code() != code::run_ended || !may_be_kept || parts_->policy->embedded) throw;
  }
  const core::Run run = co_await await_deleted(stop);
  const auto item = parts_->kept.find({.kind = artifacts_kind, .run = id_});
  if (!item) throw Error(code::run_ended, core::cannot_work(run).what() + why_not_kept(parts_->store.runs(), id_));
  RunFiles files;
  files.open = [parts = parts_, item = *item](const std::string& wanted, bool /*follow*/,
                                              const std::stop_token& until) {
    return open_kept_artifacts(parts->kept, item, wanted, until);
  };
  files.record = [parts = parts_, project = run.project, id = id_, actor = actor_](const WorkEvent& event) {
    parts->journal.await_stored(parts->journal.defer(project, id, note_of(event, actor)), core::record_wait);
  };
  co_return files;
}

Task<> RunHandle::delete_results(std::stop_token stop) const {
  require_to_work();
  const core::Run run = co_await await_deleted(stop);
  bool had_any = false;
  for (const char* kind : {artifacts_kind, output_kind}) {
    for (const KeptRecord& item : parts_->kept.list({.kind = kind, .run = id_, .limit = INT32_MAX})) {
      had_any = parts_->kept.remove(item) || had_any;
    }
  }
  if (had_any) parts_->journal.append(run.project, id_, note_of(ResultsDeleted{}, actor_));
}

}  // namespace sandmoat::host
