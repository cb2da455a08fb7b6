#include <csignal>

#include "host/control/files.hpp"
#include "host/control/processes.hpp"
#include "tests/control/fixture.hpp"

namespace sandmoat::host {
namespace {

using test::failure_of;
using testing::StartsWith;
using Work = ControlTest;

Launch launch_of(const char* program, const char* output = "output") {
  Launch launch;
  launch.command.argv = {program, output};
  return launch;
}

TEST_F(Work, AnExecGivesItsOutputAndIsRecordedFromStartToEnd) {
  const RunHandle run = started_run(red);
  const ExecResult result = block_on(exec(run.working(), launch_of("echo", "hello"), "input"));
  EXPECT_EQ(result.out.bytes, "hello");
  EXPECT_EQ(guest.requests_of(wire::Type::input), 1U);
  EXPECT_EQ(run.get().state, core::State::idle);
  const auto events = events_of(run, {CommandStarted::type, CommandFinished::type});
  ASSERT_EQ(events.size(), 2U);
  EXPECT_EQ(events[0].actor + " " + events[0].origin + " " + events[1].origin, "key-red host sandbox");
  EXPECT_EQ(events[1].data, R"({"process":"p1","exit_code":0,"timed_out":false,"stdout_bytes":5,"stderr_bytes":0})");
}

TEST_F(Work, ACommandIsKilledAtItsTimeout) {
  Launch launch = launch_of("sleep");
  launch.timeout = Duration(1);
  const ExecResult result = block_on(exec(started_run(red).working(), launch, ""));
  EXPECT_TRUE(result.process.timed_out);
  EXPECT_EQ(result.process.status.exit_code, 137);
}

TEST_F(Work, AFailureSaysWhetherTheCommandHadStarted) {
  const RunHandle run = started_run(red);
  guest.refuse(wire::Type::forget);
  EXPECT_THROW(block_on(exec(run.working(), launch_of("echo"), "")), FailedMidway);
  guest.refuse(wire::Type::start);
  try {
    block_on(exec(run.working(), launch_of("echo"), ""));
    ADD_FAILURE() << "it ran";
  } catch (const Error& error) {
    EXPECT_EQ(dynamic_cast<const FailedMidway*>(&error), nullptr);
  }
  EXPECT_EQ(events_of(run, {CommandFinished::type}).size(), 2U);
}

TEST_F(Work, WhatCannotBeRecordedIsNotDoneButAKillIs) {
  const WorkingSandbox sandbox = started_run(red).working();
  const ProcessId sleeper = start_process(sandbox, launch_of("sleep")).status.id;
  journal_store.failing = true;
  EXPECT_THAT(failure_of([&] { start_process(sandbox, launch_of("echo")); }), StartsWith("unavailable"));
  EXPECT_THAT(failure_of([&] { block_on(write_entry(sandbox, {.path = "a"}, nullptr)); }), StartsWith("unavailable"));
  EXPECT_THAT(failure_of([&] { delete_path(sandbox, "a"); }), StartsWith("unavailable"));
  EXPECT_EQ(guest.requests_of(wire::Type::start), 1U);
  EXPECT_EQ(guest.requests_of(wire::Type::put) + guest.requests_of(wire::Type::remove), 0U);
  signal_process(sandbox, sleeper, SIGKILL);
  EXPECT_FALSE(inspect_process(sandbox, sleeper).status.running);
}

TEST_F(Work, ATurnsDeltasShareTransactionsAndKeepTheirOrder) {
  const RunHandle run = started_run(red);
  harness.script = [&](TurnListener& listener, const std::stop_token& /*interrupt*/) {
    const std::scoped_lock slow_store(journal_store.gate);
    journal_store.appends = 0;
    for (int word = 0; word < 50; ++word) listener.delta(std::to_string(word) + " ");
    return TurnResult{TurnResult::Status::succeeded, "done"};
  };
  const TurnRecord turn = block_on(run.await_turn(submit_prompt(run.working(), "talk"), {}));
  EXPECT_EQ(turn.text, "done");
  EXPECT_LE(journal_store.appends, 2);
  const auto events = events_of(run, {MessageDelta::type, TurnCompleted::type});
  ASSERT_EQ(events.size(), 51U);
  for (std::size_t word = 0; word < 50; ++word) {
    EXPECT_EQ(data_if<MessageDelta>(events[word]).value_or(MessageDelta()).text, std::to_string(word) + " ");
  }
}

TEST_F(Work, AnApprovalIsAnsweredOnce) {
  core::RunRequest request;
  request.tools["bash"] = core::ToolAction::ask;
  const RunHandle run = started_run(red, request);
  harness.script = [](TurnListener& listener, const std::stop_token& interrupt) {
    const Permission permission = listener.tool_started({"call-1", "bash", "ls", {"bash"}, interrupt});
    return TurnResult{TurnResult::Status::succeeded, permission.message};
  };
  const std::string turn = submit_prompt(run.working(), "list");
  block_on(run.events({.types = {ApprovalRequested::type}}).follow(forever, {}));
  const std::string id = run.approvals().at(0).request.approval;
  EXPECT_FALSE(answer_approval(run.working(), id, false, "not now").allowed);
  EXPECT_EQ(block_on(run.await_turn(turn, {})).text, "The user refused this call. They said: not now");
  EXPECT_EQ(failure_of([&] { answer_approval(run.working(), id, true, ""); }),
            "conflict: that approval is settled already: deny, answered");
}

TEST_F(Work, AnInterruptedTurnHasItsTextSoFar) {
  const RunHandle run = started_run(red);
  harness.script = [](TurnListener& listener, const std::stop_token& interrupt) {
    listener.delta("so far");
    block_on(sleep_for(forever, interrupt));
    return TurnResult{TurnResult::Status::interrupted};
  };
  const std::string id = submit_prompt(run.working(), "talk");
  block_on(run.events({.types = {MessageDelta::type}}).follow(forever, {}));
  EXPECT_EQ(interrupt_turn(run.working(), ""), id);
  const TurnRecord turn = block_on(run.await_turn(id, {}));
  EXPECT_EQ(turn.status, TurnStatus::interrupted);
  EXPECT_EQ(turn.text, "so far");
}

}  // namespace
}  // namespace sandmoat::host
