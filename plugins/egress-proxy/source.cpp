#include "source.hpp"

#include "connection.hpp"

namespace sandmoat::egress {
namespace {

using namespace std::chrono_literals;

// A sandbox can always have this many connections, however many the other sandboxes have.
constexpr std::size_t guaranteed_connections = 16;
// This many connections over a limit are kept for long enough to be told why. Any more are closed at once.
constexpr std::ptrdiff_t max_refused = 32;
// An identity is renewed halfway through its life. If it expires anyway, its connections get this much longer, so that
// a server which has just woken from being suspended has time to renew it.
constexpr Duration recheck_limit = 250ms;
constexpr Duration spare_life = 30s;
// An idle run is forgotten after this long. If it were under the audit's minute, a run could reset its count of events
// by pausing.
constexpr Duration tenant_life = 60s;

Task<> without_result(Task<std::shared_ptr<Tenant>> lookup) { co_await std::move(lookup); }

}  // namespace

Source::Source(Shared& shared, std::string address)
    : shared_(shared), address_(std::move(address)), queue_(shared.io), looked_(shared.io) {}
Source::~Source() = default;

void Source::accept(Fd socket) {
  const bool within_own_limit = connections_.size() < shared_.setup.limits.connections;
  std::optional<ScopeGuard> share;
  Admission admission = within_own_limit ? Admission::admitted : Admission::over_sandbox_limit;
  if (within_own_limit && connections_.size() >= guaranteed_connections) {
    share = shared_.resources.connections.try_take(project(), 1);
    if (!share) admission = Admission::over_project_share;
  }
  const auto is_refused = [](const auto& other) { return !other->is_admitted(); };
  if (admission != Admission::admitted && std::ranges::count_if(connections_, is_refused) >= max_refused) {
    ++shared_.results["dropped"];
    return;
  }
  auto connection = std::make_unique<Connection>(shared_, *this, std::move(socket), admission, std::move(share));
  const auto entry = connections_.insert(connections_.end(), std::move(connection));
  shared_.io.spawn((*entry)->serve(), [self = shared_from_this(), entry](const std::exception_ptr& failure) {
    self->shared_.log_unexpected(failure);
    self->connections_.erase(entry);
  });
}

std::string Source::project() const { return tenant_ ? tenant_->identity.project : ""; }

bool Source::knows(const std::string& key) const {
  return tenant_ && !stale_ && (tenant_->identity.attested || key == key_) &&
         shared_.now() < tenant_->identity.valid_until;
}

Task<std::shared_ptr<Tenant>> Source::identify(std::string key) {
  while (looking_ && !knows(key)) co_await looked_.wait();
  if (knows(key)) co_return tenant_;
  looking_ = true;
  co_return co_await look_up(std::move(key));
}

Task<std::shared_ptr<Tenant>> Source::look_up(std::string key) {
  Identity found;
  do {
    outdated_runs_.clear();
    co_await shared_.io.offload(&shared_.resources.identity_pool, project(),
                                [&] { found = shared_.setup.gatekeeper.identify(address_, key).value_or(Identity()); });
  } while (std::ranges::find(outdated_runs_, found.run) != outdated_runs_.end());
  looking_ = false;
  looked_.notify();
  if (found.run.empty() || stopped_) {
    if (tenant_ && (tenant_->identity.attested || key == key_)) dismiss();
    co_return nullptr;
  }
  take(std::move(found), key);
  co_return tenant_;
}

void Source::take(Identity identity, const std::string& key) {
  if (tenant_ && tenant_->identity.run != identity.run) dismiss();
  key_ = key;
  stale_ = false;
  last_used_ = shared_.now();
  refresh_at_ = last_used_ + (identity.valid_until - last_used_) / 2;
  if (!tenant_) {
    tenant_ = std::make_shared<Tenant>(shared_, std::move(identity));
    return;
  }
  if (!tenant_->renew(std::move(identity))) return;
  for (const auto& connection : connections_) {
    if (connection->tenant == tenant_ && !connection->is_permitted()) connection->close();
  }
}

void Source::refresh() {
  if (std::exchange(looking_, true)) return;
  shared_.io.spawn(without_result(look_up(key_)), [self = shared_from_this()](const std::exception_ptr& failure) {
    self->shared_.log_unexpected(failure);
  });
}

void Source::close_connections() {
  for (const auto& connection : connections_) {
    if (connection->tenant == tenant_) connection->close();
  }
}

void Source::dismiss() {
  close_connections();
  tenant_->dismiss();
  tenant_.reset();
}

void Source::revoked(const std::string& run) {
  if (looking_) outdated_runs_.push_back(run);
  if (tenant_ && tenant_->identity.run == run) dismiss();
}

void Source::changed(const std::string& run) {
  if (looking_) outdated_runs_.push_back(run);
  if (!tenant_ || tenant_->identity.run != run) return;
  stale_ = true;
  refresh();
}

bool Source::sweep(Time now) {
  bool in_use = false;
  for (const auto& connection : connections_) {
    connection->sweep(now);
    in_use = in_use || (tenant_ && connection->tenant == tenant_);
  }
  if (tenant_) {
    if (in_use) last_used_ = now;
    if (!in_use || now < tenant_->identity.valid_until) {
      overdue_since_ = Time::max();
    } else {
      overdue_since_ = std::min(overdue_since_, now);
      if (now >= overdue_since_ + recheck_limit) close_connections();
    }
    if (tenant_->audit.summary_is_due(now)) tenant_->summarise();
    tenant_->drop_spares(now - spare_life);
    if (in_use && (stale_ || now >= refresh_at_)) {
      refresh();
    } else if (now >= last_used_ + tenant_life) {
      dismiss();
    }
  }
  return tenant_ || looking_ || !connections_.empty();
}

void Source::stop() {
  stopped_ = true;
  for (const auto& connection : connections_) connection->stop();
  if (tenant_) dismiss();
}

}  // namespace sandmoat::egress
