#pragma once

#include <memory>
#include <mutex>

#include <Poco/Net/Context.h>

#include "kubeconfig.hpp"

namespace sandmoat::k8s {

/// What a request is made with.
struct Credential {
  std::string token;
  Poco::Net::Context::Ptr tls;  ///< It is replaced only when the certificates change.
};

/// Keeps a cluster's credentials current: files are read again each minute, and an exec plugin is run again shortly
/// before what it printed expires.
class Credentials {
 public:
  explicit Credentials(Cluster cluster) : cluster_(std::move(cluster)) {}

  [[nodiscard]] const Cluster& cluster() const { return cluster_; }
  std::shared_ptr<const Credential> current();
  /// Notes that the API server rejected this credential, so that the next request fetches a new one.
  void refused(const std::shared_ptr<const Credential>& credential);

 private:
  Cluster cluster_;
  std::mutex mutex_;
  std::shared_ptr<const Credential> current_;
  std::string certificates_;  // What `current_->tls` was made from.
  std::chrono::system_clock::time_point stale_at_;
};

}  // namespace sandmoat::k8s
