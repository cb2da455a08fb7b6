#include "core/gate.hpp"

#include "core/json.hpp"

namespace sandmoat::core {
namespace {

Time today(const Clock& clock) { return std::chrono::floor<std::chrono::days>(clock.now()); }

Note note_of(const Decision& decision, const std::string& run) {
  Json data = Json::object();
  const auto put = [&](const char* name, const auto& value) {
    if (!value.empty()) data[name] = value;
  };
  put("host", decision.to.host);
  if (decision.to.port != 0) data["port"] = decision.to.port;
  put("method", decision.method);
  put("path", decision.path);
  put("credentials", decision.credentials);
  put("model", decision.model);
  put("reason", decision.reason);
  put("detail", decision.detail);
  data["count"] = decision.count;
  Note note(decision.allowed ? "egress.allowed" : "egress.denied", data, run);
  note.event.host = decision.to.host;
  return note;
}

}  // namespace

void Gate::record(const Identity& caller, const std::vector<Decision>& decisions) {
  std::vector<Note> notes;
  notes.reserve(decisions.size());
  for (const Decision& decision : decisions) notes.push_back(note_of(decision, caller.run));
  parts_.journal.record(caller.project, caller.run, std::move(notes), [&](std::span<Event> events) {
    parts_.store.runs().append(events);
    return true;
  });
}

Budget Gate::budget(const Identity& caller) {
  if (!catch_up()) throw Error(code::unavailable, "the store cannot count tokens");
  const auto record = parts_.store.runs().find(caller.run);
  if (!record) throw no_such_run(caller.run);
  const Quota quota = projects_.require(caller.project).quota;
  Budget left;
  const auto bound = [&](const char* name, std::optional<std::int64_t> most, std::int64_t spent) {
    if (!most) return;
    const std::int64_t tokens = std::max<std::int64_t>(*most - spent, 0);
    if (!left.tokens || tokens < left.tokens) left = {tokens, name};
  };
  bound("max_tokens", from_record(*record).max_tokens, record->tokens.total());
  bound("tokens_per_run", quota.tokens_per_run, record->tokens.total());
  if (quota.tokens_per_day) {
    bound("tokens_per_day", quota.tokens_per_day, parts_.store.runs().spent(caller.project, today(parts_.host)));
  }
  return left;
}

void Gate::spend(const Identity& caller, const Spending& spending) {
  {
    const std::scoped_lock lock(mutex_);
    debts_.push_back({caller.project, caller.run, spending});
  }
  catch_up();
}

// A write that lost only its reply is made again, so after a fault a call can count twice, but never not at all.
bool Gate::catch_up() {
  const std::scoped_lock lock(mutex_);
  return parts_.attempt("counting tokens", [&] {
    for (; !debts_.empty(); debts_.pop_front()) {
      const Debt& debt = debts_.front();
      const Json data{{"model", debt.spending.model},
                      {"input_tokens", debt.spending.tokens.input},
                      {"output_tokens", debt.spending.tokens.output},
                      {"estimated", debt.spending.estimated}};
      parts_.journal.record(debt.project, debt.run, {Note("usage", data, debt.run)}, [&](std::span<Event> events) {
        parts_.store.runs().spend(debt.project, debt.run, today(parts_.host), debt.spending.tokens, events);
        return true;
      });
    }
  });
}

}  // namespace sandmoat::core
