#pragma once

#include <atomic>
#include <thread>

#include "pool.hpp"

namespace sandmoat::postgres {

/// Which hosts are alive. Each renews a lease, by the server's clock. A lock would not do, since every host loses its
/// locks when the server restarts.
class Leases : public Interface {
 public:
  static constexpr const char* table = "CREATE TABLE hosts (id TEXT PRIMARY KEY, expires_at TIMESTAMPTZ NOT NULL)";

  /// It has connections of its own, so that a busy host does not lose its lease.
  Leases(Server& server, Duration length, Host& host) : pool_(server), length_(length), host_(host) {}
  /// Gives the lease up, so that others need not wait for it.
  ~Leases() override;

  void join(const std::string& id);
  bool is_alive(const std::string& id);

 private:
  using Steady = std::chrono::steady_clock;

  void renew();

  Pool pool_;
  Duration length_;
  Host& host_;
  std::string id_;
  std::atomic<Steady::time_point> renewed_at_ = Steady::time_point::min();
  std::atomic<Steady::time_point> unbroken_since_ = Steady::time_point::max();
  std::jthread renewer_;
};

}  // namespace sandmoat::postgres
