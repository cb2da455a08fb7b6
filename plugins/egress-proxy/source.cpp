#include "source.hpp"

#include "connection.hpp"

namespace sandmoat::egress {
namespace {

using namespace std::chrono_literals;

// So many connections beyond the limit are told of it. Any more are dropped.
constexpr std::size_t max_surplus = 32;
// An identity is asked for again halfway through its life. If it runs out all the same, its connections are closed this
// long after that is seen, so that a host which was suspended has time to ask.
constexpr Duration recheck_limit = 250ms;
constexpr Duration spare_life = 30s;
// No shorter than the audit's minute, or a run could get round the audit by pausing.
constexpr Duration tenant_life = 60s;

Task<> without_result(Task<std::shared_ptr<Tenant>> lookup) { co_await std::move(lookup); }

}  // namespace

Source::Source(Shared& shared, std::string address)
    : shared_(shared), address_(std::move(address)), line_(shared.io), looked_(shared.io) {}
Source::~Source() = default;

void Source::accept(Fd socket) {
  const std::size_t limit = shared_.setup.limits.connections;
  if (connections_.size() >= limit + max_surplus) {
    ++shared_.results["dropped"];
    return;
  }
  auto connection = std::make_unique<Connection>(shared_, *this, std::move(socket), connections_.size() >= limit);
  const auto entry = connections_.insert(connections_.end(), std::move(connection));
  shared_.io.spawn((*entry)->serve(), [self = shared_from_this(), entry](const std::exception_ptr& failure) {
    self->shared_.log_unexpected(failure);
    self->connections_.erase(entry);
  });
}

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
    news_.clear();
    co_await shared_.io.offload([&] { found = shared_.setup.gatekeeper.identify(address_, key).value_or(Identity()); });
  } while (std::ranges::find(news_, found.run) != news_.end());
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
  const bool same = tenant_->identity.grants == identity.grants;
  tenant_->identity = std::move(identity);
  if (same) return;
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
  if (looking_) news_.push_back(run);
  if (tenant_ && tenant_->identity.run == run) dismiss();
}

void Source::changed(const std::string& run) {
  if (looking_) news_.push_back(run);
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
    } else if (overdue_since_ = std::min(overdue_since_, now); now >= overdue_since_ + recheck_limit) {
      close_connections();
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
