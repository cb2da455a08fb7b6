#pragma once

#include "api/client.hpp"
#include "manifests.hpp"

namespace sandmoat::k8s {

/// A sandbox whose owner has been made.
struct Order {
  std::string space;
  Json owner;
  Json metadata;  ///< The Pod's labels and annotations.
  Json spec;
  bool pooled = false;
};

/// Turns a sandbox's owner object into a running Pod. It is all that differs between the two modes.
class Launcher : public Interface {
 public:
  /// Returns the name of the Pod, which has the order's labels or soon will.
  virtual std::string launch(const Order& order, const std::stop_token& stop) = 0;
  /// Throws if it can tell why the Pod has not appeared.
  virtual void explain_absence(const std::string& /*space*/, const std::string& /*name*/) {}
  /// The reference to the owner at the root of the Pod's chain, or to the first link that does not hold.
  virtual Json root_of(const Json& pod) { return controller_of(pod); }
  /// Deletes the objects that would make the Pod again. `pod` is null if there is no Pod.
  virtual void withdraw(const std::string& /*space*/, const std::string& /*name*/, const Json& /*pod*/) {}
  /// Deletes what no sandbox needs any more.
  virtual void sweep(const std::string& /*space*/) {}
  /// Throws unless the cluster has what it needs.
  virtual void check() {}
};

std::unique_ptr<Launcher> pod_launcher(Client& client);
std::unique_ptr<Launcher> upstream_launcher(Client& client, const Options& options, const Clock& clock);

/// Throws for the API server's reason for not making a Pod, unless that will pass.
void judge_refusal(const std::string& message, bool has_waited);

}  // namespace sandmoat::k8s
