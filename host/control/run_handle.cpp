#include "host/control/run_handle.hpp"

#include <sandmoat/time.hpp>

#include "host/control/parts.hpp"
#include "host/sandbox/support.hpp"

namespace sandmoat::host {
namespace {

Error failed_save(const core::Run& run) {
  const core::Saving& saving = run.saving;
  std::string message = "nothing was saved as '" + saving.name + "': " + saving.error;
  if (saving.held_until && run.state != core::State::deleted) {
    message += ". The run's files stay until " + format_time(*saving.held_until) + ", so that `sandmoat end " + run.id +
               " --save " + saving.name + "` can try again";
  }
  return {code::conflict, message};
}

}  // namespace

core::Run RunHandle::stored() const {
  auto found = parts_->runs.find(id_);
  if (!found) throw core::no_such_run(id_);
  return std::move(*found);
}

std::string RunHandle::project() const {
  const auto driven = parts_->runs.find_driven(id_);
  return driven ? driven->project : stored().project;
}

Driver RunHandle::driver() const {
  if (parts_->runs.drives(id_)) return {};
  const core::Run run = stored();
  if (run.state == core::State::deleted) return {};
  if (run.host == parts_->host_id || !parts_->store.runs().is_alive(run.host)) return {Driver::Place::changing};
  const std::string address = parts_->store.runs().address_of(run.host);
  if (address.empty()) return {};
  return {Driver::Place::peer, run.host, address, parts_->policy->trust};
}

bool RunHandle::disk_is_full(const core::Run& run) const {
  const auto workload = parts_->workloads.find(run.sandbox);
  try {
    return workload && workload->guest->health().disk_full;
  } catch (const Error& error) {
    // The record of a run whose guest is in trouble must still be readable. If the trouble lasts, the run is ended.
    parts_->host.log(LogLevel::debug, run.id + ": " + error.what());
    return false;
  }
}

core::Run RunHandle::get() const {
  core::Run run = stored();
  const bool full = disk_is_full(run);  // Asking also brings the guest's figures up to date.
  run = with_usage(*parts_, std::move(run));
  if (full) run.usage.limits_reached.emplace_back("disk");
  return run;
}

Task<core::Run> RunHandle::await_started() const {
  const auto settled = std::make_shared<Signal>();
  parts_->runs.when_started(id_, [settled] { settled->notify(); });
  co_await settled->wait();
  core::Run run = parts_->runs.started(id_);
  parts_->observe_start(run, std::chrono::duration<double>(parts_->host.now() - run.created_at).count());
  co_return run;
}

core::Run RunHandle::update(const core::Change& change) const {
  require_to_work();
  const core::Run before = stored();
  if (!parts_->policies.empty() && !before.ending) {
    parts_->policies.check_change(actor_, before, parts_->runs.preview(before, change));
  }
  core::Run run = parts_->runs.update(id_, change, actor_);
  run.tokens = before.tokens;
  const auto workload = parts_->workloads.find(run.sandbox);
  if (workload && may_reach_hosts(run) && !may_reach_hosts(before)) {
    // The change has been made, so a home folder that cannot be written to does not fail it.
    core::attempt(parts_->host, id_, [&] { show_authorities_to_chromium(*workload->guest); });
  }
  return with_usage(*parts_, std::move(run));
}

core::Run RunHandle::end(const std::optional<std::string>& save) const {
  require_to_work();
  if (save && !save->empty()) parts_->kept.require_available();
  // Measure first, since the sandbox may be gone a moment after the run has ended.
  const auto before = parts_->runs.find_driven(id_);
  const auto usage = before ? parts_->usage(before->sandbox) : std::nullopt;
  const core::Ending ending{.reason = core::end_reason::requested, .detail = "a caller ended it", .actor = actor_};
  core::Run run = parts_->runs.end(id_, ending, save);
  run.usage = usage.value_or(run.usage);
  return run;
}

Task<std::string> RunHandle::await_saved(std::stop_token stop) const {
  for (Duration pause(1); !stop.stop_requested(); pause = std::min(pause + pause / 4 + Duration(1), Duration(200))) {
    const auto here = parts_->runs.find_driven(id_);
    const core::Run run = here ? *here : stored();
    const core::Saving& saving = run.saving;
    if (!saving.snapshot.empty()) co_return saving.snapshot;
    if (saving.name.empty()) throw Error(code::not_found, "the run " + id_ + " is not to save a snapshot");
    if (!run.ending) throw Error(code::conflict, "the run " + id_ + " has not ended, so it has saved nothing yet");
    if (!saving.error.empty()) throw failed_save(run);
    if (run.state == core::State::deleted) throw Error(code::conflict, "the run " + id_ + " was not saved");
    co_await sleep_for(pause);
  }
  throw Error(code::unavailable, "the request was cancelled");
}

ReadableSandbox RunHandle::readable() const {
  core::Run run = parts_->runs.driven(id_);
  const bool open = run.ending ? run.ending->reason == core::end_reason::deadline || run.saving.held_until
                               : core::takes_work(run.state);
  auto workload = open ? parts_->workloads.find(run.sandbox) : nullptr;
  if (!workload) throw core::cannot_work(run);
  ScopeGuard in_use = only_reads_ ? ScopeGuard() : parts_->runs.use(id_);
  return ReadableSandbox(std::make_shared<const Inside>(
      Inside{*parts_, actor_, std::move(run), std::move(workload), std::move(in_use), only_reads_}));
}

WorkingSandbox RunHandle::working() const {
  require_to_work();
  ReadableSandbox sandbox = readable();
  if (sandbox->run.ending) throw core::cannot_work(sandbox->run);
  sandbox->workload->results->set_collected(false);
  return WorkingSandbox(std::move(sandbox));
}

Task<Error> RunHandle::explain(Error error) const {
  if (error.code() != code::run_ended && error.code() != code::sandbox_failed) co_return error;
  if (std::string_view(error.what()).starts_with("the run " + id_ + " has ended: ")) co_return error;
  if (const auto here = parts_->runs.find_driven(id_); here && here->ending) co_return core::cannot_work(*here);
  // Kubernetes takes seconds to say that a sandbox has stopped, and why.
  for (int waits_left = parts_->host.sandboxes_are_remote() ? 50 : 0;; --waits_left) {
    if (const core::Run run = stored(); run.ending) co_return core::cannot_work(run);
    if (waits_left == 0) co_return error;
    co_await sleep_for(std::chrono::milliseconds(100));
  }
}

EventFeed RunHandle::events(EventQuery query) const {
  query.run = id_;
  return {*parts_, stored().project, std::move(query), std::nullopt};
}

TurnRecord RunHandle::turn(const std::string& id) const { return read_turn(parts_->store.runs(), stored(), id); }

Task<TurnRecord> RunHandle::await_turn(std::string id, std::stop_token stop) const {
  if (TurnRecord now = turn(id); now.is_over()) co_return now;
  EventQuery completion;
  completion.turn = id;
  completion.types.emplace_back(TurnCompleted::type);
  EventFeed feed = events(std::move(completion));
  co_await feed.follow(forever, stop);
  co_return turn(id);
}

std::vector<WaitingApproval> RunHandle::approvals() const {
  if (stored().ending) return {};
  const ReadableSandbox sandbox = readable();
  std::vector<WaitingApproval> all = sandbox->turns().approvals().waiting();
  std::ranges::move(sandbox->workload->host_approvals->waiting(), std::back_inserter(all));
  return all;
}

}  // namespace sandmoat::host
