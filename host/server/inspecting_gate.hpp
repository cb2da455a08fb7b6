#pragma once

#include "core/gate.hpp"
#include "host/control/policies.hpp"

namespace sandmoat::host {

/// The core's answers to the gateway, with the operator's policies on top.
class InspectingGate : public core::Gate {
 public:
  InspectingGate(const Parts& parts, core::Callers& callers, core::Projects& projects, const core::Services& services,
                 const Policies& policies)
      : Gate(parts, callers, projects, services), store_(parts.store), policy_(parts.policy), policies_(policies) {}

  std::optional<std::string> inspect(const Identity& caller, const OutgoingRequest& request,
                                     const std::stop_token& stop) override;
  /// A service passes a request on to its upstream, so the policies that name that host are asked first.
  HttpResponse serve(const Identity& caller, const HttpRequest& request, const Recorder& record) override;

 private:
  Store& store_;
  const core::CurrentPolicy& policy_;
  const Policies& policies_;
};

}  // namespace sandmoat::host
