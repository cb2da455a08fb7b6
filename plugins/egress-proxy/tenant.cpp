#include "tenant.hpp"

#include "judge/answers.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::size_t threads_per_tenant = 2;
constexpr std::size_t max_lookups = 8;
constexpr std::size_t max_model_calls = 16;
constexpr std::size_t max_service_calls = 16;
constexpr std::size_t max_spares = 32;
constexpr std::size_t max_certificates = 32;
constexpr std::chrono::hours certificate_use{1};

}  // namespace

Tenant::Tenant(Shared& shared, Identity who)
    : identity(std::move(who)),
      lookups(shared.io, max_lookups),
      model_calls(shared.io, max_model_calls),
      large_body(shared.io, 1),
      budget_line(shared.io, 1),
      service_calls(shared.io, max_service_calls),
      shared_(shared),
      threads_(shared.io, threads_per_tenant) {}

Task<> Tenant::ask(std::function<void()> work) {
  const auto permit = co_await threads_.acquire();
  try {
    co_await shared_.io.offload(std::move(work));
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    if (known != nullptr && is_refusal(*known) && known->code() != code::no_space && known->code() != code::internal)
      throw;
    // The cause is for the operator.
    shared_.setup.host.log(LogLevel::warning, "the gateway, for " + identity.run + ": " + error.what());
    throw Error(code::unavailable, "the gateway cannot decide now; try again");
  }
}

Task<> Tenant::record(Decision decision) {
  if (!audit.stands_alone(decision, shared_.now())) co_return;
  const Identity caller = identity;
  const std::vector<Decision> decisions(1, decision);
  co_await ask([&] { shared_.setup.gatekeeper.record(caller, decisions); });
}

Task<TlsContext> Tenant::certificate_for(std::string host) {
  const Time now = shared_.now();
  if (const auto kept = certificates_.find(host); kept != certificates_.end() && now < kept->second.second) {
    co_return kept->second.first;
  }
  TlsContext context;
  co_await ask([&] { context = server_context(shared_.setup.issuer.server(host)); });
  if (certificates_.size() >= max_certificates) certificates_.clear();
  certificates_[host] = {context, now + certificate_use};
  co_return context;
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
