#pragma once

#include "tenant.hpp"

namespace sandmoat::egress {

class Connection;

/// One sandbox address: its connections, and the run that it is known as. It closes the connections that the run may
/// no longer have.
class Source : public std::enable_shared_from_this<Source> {
 public:
  Source(Shared& shared, std::string address);
  ~Source();
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  void accept(Fd socket);
  /// Null for a caller who is nobody.
  Task<std::shared_ptr<Tenant>> identify(std::string key);
  void revoked(const std::string& run);
  void changed(const std::string& run);
  /// Enforces every time limit. False when there is nothing left to keep.
  bool sweep(Time now);
  void stop();
  FairQueue& queue() { return queue_; }

 private:
  [[nodiscard]] bool knows(const std::string& key) const;
  Task<std::shared_ptr<Tenant>> look_up(std::string key);  // The caller has set `looking_`.
  [[nodiscard]] std::string project() const;               // Empty until the sandbox has been identified.
  void take(Identity identity, const std::string& key);
  void refresh();
  void close_connections();
  void dismiss();

  Shared& shared_;
  std::string address_;
  FairQueue queue_;
  std::list<std::unique_ptr<Connection>> connections_;
  std::shared_ptr<Tenant> tenant_;
  std::string key_;
  bool stale_ = false;
  bool stopped_ = false;
  Time last_used_;
  Time refresh_at_;
  Time overdue_since_ = Time::max();

  // The gatekeeper is asked about this address by one lookup at a time.
  bool looking_ = false;
  Condition looked_;
  std::vector<std::string> outdated_runs_;  // Revoked or changed during the lookup, which must then be repeated.
};

}  // namespace sandmoat::egress
