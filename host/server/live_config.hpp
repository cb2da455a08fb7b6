#pragma once

#include <functional>
#include <mutex>

#include "host/config/rotation.hpp"
#include "host/control/server_events.hpp"
#include "host/server/engine.hpp"

namespace sandmoat::host {

/// The configuration that is in force. It follows its secrets as they change, and can be read anew.
class LiveConfig {
 public:
  /// It is given each new version, to take what the engine does not: the admin keys and the certificate.
  using Listener = std::function<void(const Config&)>;

  LiveConfig(Config config, Role role, Engine& engine, Listener listener = {});
  ~LiveConfig();
  LiveConfig(const LiveConfig&) = delete;
  LiveConfig& operator=(const LiveConfig&) = delete;

  /// Reads a server's file again. If anything is wrong with it, nothing changes. One thread calls it at a time.
  ReloadReport reload(const Overrides& overrides, const std::string& actor);

 private:
  /// Returns the keys of the secrets that have new values. Needs the mutex held.
  std::vector<std::string> take_secret_news();
  void follow_secrets();
  void report(const ReloadReport& outcome, const std::string& actor);

  Role role_;
  Engine& engine_;
  Listener listener_;
  std::shared_ptr<Secrets> secrets_;
  Config started_;
  std::mutex mutex_;
  Config current_;
  std::vector<SecretFault> faults_;
  std::stop_source stopping_;
  std::vector<ScopeGuard> timers_;
};

}  // namespace sandmoat::host
