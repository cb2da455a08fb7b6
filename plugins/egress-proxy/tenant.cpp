#include "tenant.hpp"

#include <sandmoat/random.hpp>

#include "judge/answers.hpp"
#include "judge/request.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::size_t threads_per_tenant = 2;
constexpr std::size_t max_lookups = 8;
constexpr std::size_t max_model_calls = 16;
constexpr std::size_t max_service_calls = 16;
constexpr std::size_t max_inspections = 16;
constexpr std::size_t max_questions = 16;
constexpr std::size_t max_spares = 32;
constexpr std::size_t max_certificates = 32;
constexpr std::chrono::hours certificate_use{1};
// A summary that cannot be stored is merged into the next. A run's last has no next, so it is retried for a minute.
constexpr int last_summary_tries = 30;
constexpr std::chrono::seconds last_summary_pause{2};

Error cannot_decide() { return {code::unavailable, "the gateway cannot decide now; try again"}; }

std::string describe_decision(const Decision& decision) {
  return std::to_string(decision.count) + (decision.allowed ? " allowed" : " refused as " + decision.reason) +
         (decision.to.host.empty() ? "" : ", for " + decision.to.text());
}

std::string new_decision_id() { return random_name("", 24); }

}  // namespace

void Shared::log_unexpected(const std::exception_ptr& failure) const {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    setup.host.log(known == nullptr ? LogLevel::error : LogLevel::debug,
                   std::string("the gateway dropped a connection: ") + error.what());
  }
}

Tenant::Tenant(Shared& shared, Identity who)
    : identity(std::move(who)),
      lookups(shared.io, max_lookups),
      model_calls(shared.io, max_model_calls),
      large_body(shared.io, 1),
      budget_queue(shared.io, 1),
      service_calls(shared.io, max_service_calls),
      inspections(shared.io, max_inspections),
      shared_(shared),
      threads_(shared.io, threads_per_tenant) {}

Task<> Tenant::offload(WorkerPool* pool, std::function<void()> work) {
  const auto permit = co_await threads_.acquire();
  try {
    co_await shared_.io.offload(pool, identity.project, std::move(work));
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    if (known != nullptr && is_refusal(*known) && known->code() != code::no_space && known->code() != code::internal)
      throw;
    // The cause goes to the log only, because it may describe the server to the sandbox.
    shared_.setup.host.log(LogLevel::warning, "the gateway, for " + identity.run + ": " + error.what());
    throw cannot_decide();
  }
}

Task<bool> Tenant::store(std::vector<Decision> decisions) {
  const Identity caller = identity;
  const auto permit = co_await threads_.acquire();
  try {
    co_await shared_.io.offload(&shared_.resources.store_pool, caller.project,
                                [&] { shared_.setup.gatekeeper.record(caller, decisions); });
    store_has_failed_ = false;
  } catch (const std::exception& error) {
    // A sandbox could fill the log by asking again, so only the first failure in a row is an error there.
    shared_.setup.host.log(std::exchange(store_has_failed_, true) ? LogLevel::debug : LogLevel::error,
                           "the gateway cannot record its decisions for " + caller.run + ": " + error.what());
  }
  co_return !store_has_failed_;
}

Task<> Tenant::record_before(Decision decision) {
  // In a flood, a request may go on once it is counted for a later summary. That is not enough if the store is failing
  // or the run has ended, because the summary might then never be stored.
  if (!store_has_failed_ && !dismissed_ && !audit.stands_alone(decision, shared_.now())) co_return;
  const bool stored = co_await store(std::vector(1, decision));
  if (!stored) throw cannot_decide();
}

Task<> Tenant::record_after(Decision decision) {
  if (audit.stands_alone(decision, shared_.now())) {
    decision.id = new_decision_id();
    const bool stored = co_await store(std::vector(1, decision));
    if (!stored) audit.retry_later(decision, shared_.now());
  }
  if (dismissed_) summarise();
}

void Tenant::summarise() {
  std::vector<Decision> summary = audit.take_summary();
  if (summary.empty()) return;
  for (Decision& decision : summary) {
    if (decision.id.empty()) decision.id = new_decision_id();
  }
  shared_.io.spawn(store_summary(std::move(summary)), [self = shared_from_this()](const std::exception_ptr& failure) {
    self->shared_.log_unexpected(failure);
  });
}

Task<> Tenant::store_summary(std::vector<Decision> summary) {
  for (int tries = 1;; ++tries) {
    const bool stored = co_await store(summary);
    if (stored) co_return;
    if (!dismissed_) {
      for (const Decision& decision : summary) audit.retry_later(decision, shared_.now());
      co_return;
    }
    if (shared_.stopping || tries == last_summary_tries) break;
    co_await shared_.io.sleep(last_summary_pause);
  }
  Audit lost;
  for (const Decision& decision : summary) lost.count(decision, shared_.now());
  for (const Decision& decision : lost.take_summary()) {
    shared_.setup.host.log(LogLevel::error,
                           "the events of " + identity.run + " lack these requests: " + describe_decision(decision));
  }
}

void Tenant::dismiss() {
  dismissed_ = true;
  summarise();
  drop_spares(Time::max());
}

Task<TlsContext> Tenant::certificate_for(std::string host) {
  const Time now = shared_.now();
  if (const auto kept = certificates_.find(host); kept != certificates_.end() && now < kept->second.second) {
    co_return kept->second.first;
  }
  TlsContext context;
  co_await compute([&] { context = server_context(shared_.setup.issuer.server(host)); });
  if (certificates_.size() >= max_certificates) certificates_.clear();
  certificates_[host] = {context, now + certificate_use};
  co_return context;
}

bool Tenant::may_ask_about(const HostPort& to) const {
  const Grants& grants = identity.grants;
  return grants.approval_timeout && !is_listed(shared_.matcher(), grants, to) &&
         std::ranges::count(grants.declined, to) == 0;
}

Task<bool> Tenant::ask_about(HostPort to, Time open_until) {
  std::erase_if(questions_, [now = shared_.now()](const Question& one) { return one.open_until <= now; });
  if (std::ranges::count(questions_, to, &Question::to) > 0) co_return true;
  if (questions_.size() == max_questions) co_return false;
  questions_.push_back({to, open_until});
  const Decision question{.to = to, .asked = true};
  const bool stored = co_await store(std::vector(1, question));
  if (stored) co_return true;
  std::erase_if(questions_, [&](const Question& one) { return one.to == to; });
  throw cannot_decide();
}

bool Tenant::renew(Identity renewed) {
  const bool changed = identity.grants != renewed.grants;
  identity = std::move(renewed);
  std::erase_if(questions_, [this](const Question& one) { return !may_ask_about(one.to); });
  return changed;
}

std::unique_ptr<Channel> Tenant::take_spare(const std::string& key) {
  while (true) {
    const auto found = std::ranges::find(spares_, key, &Spare::key);
    if (found == spares_.end()) return nullptr;
    std::unique_ptr<Channel> channel = std::move(found->channel);
    spares_.erase(found);
    if (channel->is_quiet()) return channel;
  }
}

void Tenant::keep_spare(std::string key, std::unique_ptr<Channel> channel) {
  spares_.push_front({std::move(key), std::move(channel), shared_.now()});
  if (spares_.size() > max_spares) spares_.pop_back();
}

void Tenant::drop_spares(Time kept_before) {
  while (!spares_.empty() && spares_.back().since < kept_before) spares_.pop_back();
}

}  // namespace sandmoat::egress
