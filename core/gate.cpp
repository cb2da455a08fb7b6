#include "core/gate.hpp"

#include <sandmoat/grants.hpp>

#include "core/events.hpp"

namespace sandmoat::core {
namespace {

Time today(const Clock& clock) { return std::chrono::floor<std::chrono::days>(clock.now()); }

CoreEvent event_of(const Decision& decision) {
  if (decision.asked) return EgressAsked{decision};
  if (decision.allowed) return EgressAllowed{decision};
  return EgressDenied{decision};
}

}  // namespace

void Gate::record(const Identity& caller, const std::vector<Decision>& decisions) {
  std::vector<Note> notes;
  notes.reserve(decisions.size());
  for (const Decision& decision : decisions) {
    notes.push_back(note_of(event_of(decision), caller.run));
    if (!decision.id.empty()) notes.back().event.id = decision.id;
  }
  parts_.journal.record(caller.project, caller.run, std::move(notes), [&](std::span<Event> events) {
    parts_.store.runs().append(events);
    return true;
  });
}

std::string Gate::service_at(const std::string& path) { return route_at(path, *parts_.policy.get()); }

HttpResponse Gate::serve(const Identity& caller, const HttpRequest& request, const Recorder& record) {
  const auto policy = parts_.policy.get();
  const std::string route = route_at(path_in(request.target), *policy);
  const std::string subject = "the service '" + percent_encode(route.substr(0, 100), true) + "'";
  const ServiceGrant* grant = find_grant(caller.grants.services, route);
  if (grant == nullptr) throw Error(code::not_granted, "this run was not granted " + subject);
  projects_.require_not_replaced(caller.project, caller.run);
  HttpRequest below = request;
  below.target.erase(0, route.size() + 1);
  try {
    // Reading the project may cost a query, so it is done only for a service that has a quota.
    const bool has_quota = policy->services.contains(route) && policy->services.at(route).has_quota;
    const Project project = has_quota ? projects_.require(caller.project) : Project{.id = caller.project};
    return call_service(services_, *policy, project, caller.run, *grant, below, record);
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    if (known != nullptr && known->code() != code::unavailable && known->code() != code::internal) throw;
    if (!request.stop.stop_requested()) parts_.host.log(LogLevel::warning, subject + ": " + error.what());
  } catch (...) {
    parts_.host.log(LogLevel::warning, subject + ": " + unknown_exception().what());
  }
  throw Error(code::unavailable, subject + " has failed; the host's log says why");
}

std::vector<Gate::Budget> Gate::budgets(const Identity& caller) {
  if (!catch_up(account_of(caller.project))) throw Error(code::unavailable, "the store cannot count tokens");
  const auto record = parts_.store.runs().find(caller.run);
  if (!record) throw no_such_run(caller.run);
  projects_.require_not_replaced(caller.project, caller.run);
  const Quota quota = projects_.require(caller.project).quota;
  std::vector<Budget> all;
  if (const auto most = from_record(*record).max_tokens) all.push_back({"max_tokens", *most - record->tokens.total()});
  if (quota.tokens_per_run) all.push_back({"tokens_per_run", *quota.tokens_per_run - record->tokens.total()});
  if (quota.tokens_per_day) {
    all.push_back({"tokens_per_day",
                   *quota.tokens_per_day - parts_.store.runs().spent(caller.project, today(parts_.host)), true});
  }
  return all;
}

std::optional<std::int64_t> Gate::tokens_left(const Identity& caller) {
  const std::vector<Budget> all = budgets(caller);
  if (all.empty()) return std::nullopt;
  return std::max<std::int64_t>(std::ranges::min(all, {}, &Budget::left).left, 0);
}

// The reservations are read before the spending. A call that ends between the two reads is then counted twice, which
// is safe. In the other order it would be missed.
bool Gate::reserve(const Identity& caller, std::int64_t tokens) {
  const std::scoped_lock one_at_a_time(account_of(caller.project).reserving);
  std::unique_lock lock(reserved_mutex_);
  const std::int64_t by_run = reserved_by_run_.contains(caller.run) ? reserved_by_run_.at(caller.run) : 0;
  const std::int64_t by_project =
      reserved_by_project_.contains(caller.project) ? reserved_by_project_.at(caller.project) : 0;
  lock.unlock();
  bool room = true;
  for (const Budget& budget : budgets(caller)) {
    if (budget.left <= 0) throw Error(code::over_budget, "this run has no tokens left of `" + budget.name + "`");
    room = room && budget.left > (budget.shared ? by_project : by_run);
  }
  if (!room) return false;
  lock.lock();
  reserved_by_run_[caller.run] += tokens;
  reserved_by_project_[caller.project] += tokens;
  return true;
}

void Gate::release(const Identity& caller, std::int64_t tokens) {
  const std::scoped_lock lock(reserved_mutex_);
  if ((reserved_by_run_[caller.run] -= tokens) == 0) reserved_by_run_.erase(caller.run);
  if ((reserved_by_project_[caller.project] -= tokens) == 0) reserved_by_project_.erase(caller.project);
}

Gate::Account& Gate::account_of(const std::string& project) {
  const std::scoped_lock lock(accounts_mutex_);
  return accounts_[project];
}

void Gate::spend(const Identity& caller, const Spending& spending) {
  Account& account = account_of(caller.project);
  {
    const std::scoped_lock lock(account.counting);
    account.uncounted.push_back(
        {caller.project, caller.run, spending.tokens, note_of(TokensSpent{spending}, caller.run)});
  }
  catch_up(account);
}

void Gate::catch_up() {
  std::unique_lock lock(accounts_mutex_);
  for (auto& [project, account] : accounts_) {
    lock.unlock();
    if (!catch_up(account)) return;
    lock.lock();
  }
}

// A write whose answer was lost is repeated with the same note, by whose id the store counts it only once.
bool Gate::catch_up(Account& account) {
  const std::scoped_lock lock(account.counting);
  return attempt(parts_.host, "counting tokens", [&] {
    for (; !account.uncounted.empty(); account.uncounted.pop_front()) {
      const UncountedSpending& spending = account.uncounted.front();
      parts_.journal.record(spending.project, spending.run, {spending.note}, [&](std::span<Event> events) {
        parts_.store.runs().spend(spending.project, spending.run, today(parts_.host), spending.tokens, events);
        return true;
      });
    }
  });
}

}  // namespace sandmoat::core
