#include "host/control/host_approvals.hpp"

#include <sandmoat/random.hpp>
#include <sandmoat/time.hpp>

#include "core/events.hpp"
#include "core/grants.hpp"
#include "core/rules.hpp"

namespace sandmoat::host {
namespace {

constexpr std::chrono::milliseconds store_retry_interval{250};

bool may_reach(const core::Run& run, const HostPort& to) {
  return std::ranges::any_of(run.allow, [&](const Rule& rule) { return core::covers(rule, to); });
}

}  // namespace

void HostApprovals::start() {
  parts_.run.workers.post(Pool::commands, parts_.run.project, [self = shared_from_this()] {
    self->parts_.run.workers.spawn(Pool::commands, self->parts_.run.project, follow(self));
  });
}

Task<> HostApprovals::follow(std::shared_ptr<HostApprovals> self) {
  const RunContext& run = self->parts_.run;
  const ScopeGuard subscription = self->parts_.hub.subscribe(run.project, run.id, self->news_);
  while (!self->closing_.stop_requested()) {
    Duration pause = store_retry_interval;
    // What fails here is tried again. Meanwhile the gateway refuses a connection that has waited for too long.
    core::error_from([&] {
      const EventQuery asked{.run = run.id, .types = {std::string(core::EgressAsked::type)}, .after = self->cursor_};
      self->cursor_ = for_each_event(self->parts_.store, asked,
                                     [&](const Event& event) { self->consider(core::destination_of(event)); });
      self->settle_granted();
      pause = self->expire();
    });
    co_await self->news_.wait(pause, self->closing_.get_token());
  }
}

void HostApprovals::consider(const HostPort& to) {
  const RunContext& run = parts_.run;
  // An answer is in the record before its question is dropped. So in this order, one of the two checks sees it.
  const auto is_about_it = [&](const auto& entry) { return entry.second.to == to; };
  if (const std::scoped_lock lock(mutex_); std::ranges::any_of(questions_, is_about_it)) return;
  const auto record = run.runs.find_driven(run.id);
  if (!record || record->ending || may_reach(*record, to) || std::ranges::count(record->declined, to) > 0) return;
  if (!core::rule_to_approve(to, parts_.projects.require(run.project), {})) {
    run.runs.update(run.id, {.declined = to}, core::host_actor);
    return;
  }
  const ApprovalRequested asked{.approval = random_name("ask-"),
                                .tool = "network",
                                .input = to.text(),
                                .expires_at = system_now() + parts_.policy->approval_timeout,
                                .host = to.text()};
  const std::scoped_lock lock(mutex_);
  if (closing_.stop_requested()) return;
  if (!run.defer(note_of(asked, "agent"))) throw Error(code::unavailable, "the store cannot take the question now");
  questions_[asked.approval] = {to, asked};
}

void HostApprovals::settle_granted() {
  const auto record = parts_.run.runs.find_driven(parts_.run.id);
  for (const WaitingApproval& one : waiting()) {
    const auto to = core::parse_host_port(one.request.host);
    if (!record || !to || !may_reach(*record, *to)) continue;
    settle({one.request.approval, true, ApprovalResolved::Reason::answered, "it was added to the run's allow-list"},
           core::host_actor);
  }
}

Duration HostApprovals::expire() {
  Duration next = forever;
  for (const WaitingApproval& one : waiting()) {
    const Duration left = one.request.expires_at - system_now();
    if (left > Duration()) {
      next = next == forever ? left : std::min(next, left);
    } else {
      settle({one.request.approval, false, ApprovalResolved::Reason::timeout}, core::host_actor);
    }
  }
  return next;
}

std::optional<ApprovalResolved> HostApprovals::answer(const std::string& id, bool allow, const std::string& message,
                                                      const std::string& actor) {
  return settle({id, allow, ApprovalResolved::Reason::answered, message}, actor);
}

std::optional<ApprovalResolved> HostApprovals::settle(const ApprovalResolved& resolution, const std::string& actor) {
  const RunContext& run = parts_.run;
  std::unique_lock lock(mutex_);
  const auto question = questions_.find(resolution.approval);
  if (question == questions_.end() || std::exchange(question->second.settling, true)) return std::nullopt;
  core::Change change;
  std::optional<HostPort>& verdict = resolution.allowed ? change.approved : change.declined;
  verdict = question->second.to;
  lock.unlock();

  const auto failure = core::error_from([&] { run.runs.update(run.id, change, actor); });
  lock.lock();
  if (failure) {
    question->second.settling = false;
    lock.unlock();
    if (resolution.reason == ApprovalResolved::Reason::answered) news_.notify();  // It may have expired meanwhile.
    if (closing_.stop_requested()) close();
    throw Error(*failure);
  }
  questions_.erase(question);
  const auto ticket = run.defer(note_of(resolution, actor));
  lock.unlock();
  run.journal.await_stored(ticket, core::record_wait);
  return resolution;
}

std::vector<WaitingApproval> HostApprovals::waiting() {
  const std::scoped_lock lock(mutex_);
  std::vector<WaitingApproval> items;
  for (const auto& [id, question] : questions_) {
    if (!question.settling) items.push_back({question.shown});
  }
  std::ranges::sort(items, {}, [](const WaitingApproval& item) { return item.request.expires_at; });
  return items;
}

void HostApprovals::close() {
  closing_.request_stop();
  const std::scoped_lock lock(mutex_);
  std::erase_if(questions_, [this](const auto& entry) {
    if (entry.second.settling) return false;  // Whoever is settling it also records how that went.
    parts_.run.defer(
        note_of(ApprovalResolved{.approval = entry.first, .reason = ApprovalResolved::Reason::interrupted}));
    return true;
  });
}

}  // namespace sandmoat::host
