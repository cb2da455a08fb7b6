#include "host/control/orphans.hpp"

#include <map>
#include <set>

#include "host/control/turn_recorder.hpp"

namespace sandmoat::host {
namespace {

constexpr const char* orphan_cause = "its host died";

std::string text_so_far(RunStore& store, const core::Run& run, const std::string& turn) {
  TextSoFar so_far;
  const EventQuery query{.run = run.id, .turn = turn, .types = {MessageDelta::type, MessageCompleted::type}};
  for_each_event(store, query, [&](const Event& event) {
    if (const auto delta = data_if<MessageDelta>(event)) so_far.add_delta(delta->text);
    if (const auto message = data_if<MessageCompleted>(event)) so_far.add_message(message->text);
  });
  return so_far.text();
}

}  // namespace

void close_orphaned_turns(RunStore& store, core::Journal& journal, const core::Run& run) {
  std::map<std::string, std::string> turns_by_approval;
  std::vector<std::string> turns;  // Oldest first.
  const EventQuery query{
      .run = run.id, .types = {ApprovalRequested::type, ApprovalResolved::type, TurnQueued::type, TurnCompleted::type}};
  for_each_event(store, query, [&](const Event& event) {
    if (const auto asked = data_if<ApprovalRequested>(event)) turns_by_approval[asked->approval] = event.turn;
    if (const auto resolved = data_if<ApprovalResolved>(event)) turns_by_approval.erase(resolved->approval);
    if (event.type == TurnQueued::type) turns.push_back(event.turn);
    if (event.type == TurnCompleted::type) std::erase(turns, event.turn);
  });
  for (const auto& [approval, turn] : turns_by_approval) {
    const ApprovalResolved denial{.approval = approval, .reason = ApprovalResolved::Reason::interrupted};
    journal.append(run.project, run.id, note_of(denial, core::host_actor, turn));
  }
  for (const std::string& turn : turns) {
    const TurnCompleted end{TurnStatus::interrupted, text_so_far(store, run, turn), orphan_cause};
    journal.append(run.project, run.id, note_of(end, core::host_actor, turn));
  }
}

void close_orphaned_commands(RunStore& store, core::Journal& journal, const core::Run& run) {
  std::set<ProcessId> processes;
  for_each_event(store, {.run = run.id, .types = {CommandStarted::type, CommandFinished::type}},
                 [&](const Event& event) {
                   if (const auto started = data_if<CommandStarted>(event)) processes.insert(started->process);
                   if (const auto finished = data_if<CommandFinished>(event)) processes.erase(finished->process);
                 });
  for (const ProcessId process : processes) {
    journal.append(run.project, run.id, note_of(CommandFinished{.process = process, .error = orphan_cause}));
  }
}

}  // namespace sandmoat::host
