#pragma once

#include <sandmoat/egress.hpp>
#include <sandmoat/forwarding.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a gateway.
class ForwardingEgress : public ForwardingPlugin<Egress> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  void start(Gatekeeper& gatekeeper, Issuer& issuer, const Network& network) override {
    inner_->start(gatekeeper, issuer, network);
  }
  void accept(Fd connection, const std::string& address) override { inner_->accept(std::move(connection), address); }
  void revoked(const std::string& run) override { inner_->revoked(run); }
  void changed(const std::string& run) override { inner_->changed(run); }
};
static_assert(!std::is_abstract_v<ForwardingEgress>);

}  // namespace sandmoat
