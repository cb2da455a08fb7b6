#pragma once

#include <map>
#include <mutex>

#include "api/client.hpp"
#include "manifests.hpp"

namespace sandmoat::k8s {

/// The projects' namespaces, and all in them that sandboxes share.
class Tenancy {
 public:
  Tenancy(const Options& options, std::string store_id, Client& client, Host& host)
      : options_(options), store_id_(std::move(store_id)), client_(client), host_(host) {}

  /// The namespaces that servers of this store have made.
  std::vector<std::string> namespaces();
  /// Makes or mends what a Pod of `spec` needs in its namespace. Throws if the Pod would not be confined there.
  std::shared_ptr<const SharedFiles> prepare(const SandboxSpec& spec, const std::string& address);
  void set_quota(const std::string& space, const Allowance& allowance);
  /// Throws unless the namespace's policies are as they must be.
  void require_confined(const std::string& space, const std::string& address);
  void mend_policy(const std::string& space, const std::string& address);
  /// Does `step`, which is to `purpose` in that namespace. If Kubernetes refuses it, that is logged and the result is
  /// false, unless the namespace is being made or deleted and so has nothing to act on. Other failures are thrown.
  bool attempt(const std::string& space, const std::string& purpose, const std::function<void()>& step);
  /// Throws if a policy in the host's namespace would make any network look enforced.
  void require_open_canary();
  /// The next `prepare` checks everything anew.
  void doubt(const std::string& space);

 private:
  void furnish(const std::string& space, const SandboxSpec& spec, const Json& policy, const SharedFiles& files);
  void claim_namespace(const std::string& space, const std::string& project);
  void bind_role(const std::string& space);
  void copy_secret(const std::string& space, const std::string& name);
  bool is_coming_or_going(const std::string& space);
  bool has_policy(const std::string& space, const Json& ours);
  /// Does `step` unless it was done for the same `value` a short while ago.
  void once(const std::string& space, const std::string& what, const std::string& value,
            const std::function<void()>& step);

  const Options& options_;
  std::string store_id_;
  Client& client_;
  Host& host_;
  std::mutex mutex_;
  std::map<std::pair<Files, std::string>, std::shared_ptr<const SharedFiles>> files_;
  std::map<std::string, std::map<std::string, std::pair<std::string, Time>>> done_;
};

}  // namespace sandmoat::k8s
