#pragma once

#include "host/rest/parts.hpp"

namespace sandmoat::host {

/// What lasts from a call's start until the last byte of its answer has gone. It keeps the call from outlasting its
/// caller's key, and holds its place among the calls that wait.
class CallGuard : public std::enable_shared_from_this<CallGuard> {
 public:
  /// `key` is null for a caller who needs none. `hung_up` fires when the client has gone.
  CallGuard(const ApiParts& parts, const std::string& share, std::shared_ptr<Keys::InUse> key,
            const std::stop_token& hung_up, ScopeGuard place);

  /// Fires when the client has gone, or its key is refused.
  [[nodiscard]] std::stop_token stop() const { return stop_.get_token(); }
  [[nodiscard]] bool is_refused() const { return key_ && key_->refused().stop_requested(); }
  /// Throws unless the key is valid now.
  Task<> confirm_key();
  /// The same, but a confirmation within the last second will do.
  Task<> require_fresh_key();

  /// No piece passes through the result unless the key is fresh. It is a `Duplex` if `body` is.
  std::unique_ptr<Body> watch(std::shared_ptr<Body> body);

 private:
  struct Cancel {
    std::stop_source source;
    void operator()() const { source.request_stop(); }
  };

  Keys& keys_;
  Lane lane_;
  std::shared_ptr<Keys::InUse> key_;
  ScopeGuard place_;
  std::stop_source stop_;
  std::stop_callback<Cancel> on_hang_up_;
  std::stop_callback<Cancel> on_refusal_;
};

}  // namespace sandmoat::host
