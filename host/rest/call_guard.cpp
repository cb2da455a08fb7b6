#include "host/rest/call_guard.hpp"

namespace sandmoat::host {
namespace {

class GuardedBody : public Body {
 public:
  GuardedBody(std::shared_ptr<CallGuard> guard, std::shared_ptr<Body> body)
      : guard_(std::move(guard)), body_(std::move(body)) {}

  Task<std::string> next() override {
    std::string piece;
    try {
      piece = co_await body_->next();
    } catch (const Error&) {
      if (guard_->is_refused()) throw Keys::refusal();
      throw;
    }
    co_await guard_->require_fresh_key();
    co_return piece;
  }

 private:
  std::shared_ptr<CallGuard> guard_;
  std::shared_ptr<Body> body_;
};

class GuardedDuplex : public Duplex {
 public:
  GuardedDuplex(const std::shared_ptr<CallGuard>& guard, const std::shared_ptr<Duplex>& duplex)
      : guard_(guard), duplex_(duplex), reading_(guard, duplex) {}

  Task<std::string> next() override { return reading_.next(); }
  Task<> write(std::string bytes) override {
    co_await guard_->require_fresh_key();
    co_await duplex_->write(std::move(bytes));
  }
  Task<> close_write() override { return duplex_->close_write(); }

 private:
  std::shared_ptr<CallGuard> guard_;
  std::shared_ptr<Duplex> duplex_;
  GuardedBody reading_;
};

}  // namespace

CallGuard::CallGuard(const ApiParts& parts, const std::string& share, std::shared_ptr<Keys::InUse> key,
                     const std::stop_token& hung_up, ScopeGuard place)
    : keys_(parts.keys),
      lane_(parts.workers.lane(Pool::reads, share)),
      key_(std::move(key)),
      place_(std::move(place)),
      on_hang_up_(hung_up, Cancel{stop_}),
      on_refusal_(key_ ? key_->refused() : std::stop_token(), Cancel{stop_}) {}

Task<> CallGuard::confirm_key() {
  if (!key_) co_return;
  const auto confirm = [this] { keys_.confirm(*key_); };
  // An admin key is checked without the store, so it need not queue behind calls that are stuck on that.
  if (key_->issuer() == Keys::Issuer::configuration) co_return confirm();
  co_await offload(&lane_, as_task(confirm));
}

Task<> CallGuard::require_fresh_key() {
  if (is_refused()) throw Keys::refusal();
  if (key_ && !key_->is_fresh()) co_await confirm_key();
}

std::unique_ptr<Body> CallGuard::watch(std::shared_ptr<Body> body) {
  if (const auto duplex = std::dynamic_pointer_cast<Duplex>(body)) {
    return std::make_unique<GuardedDuplex>(shared_from_this(), duplex);
  }
  return std::make_unique<GuardedBody>(shared_from_this(), std::move(body));
}

}  // namespace sandmoat::host
