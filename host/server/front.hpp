#pragma once

#include "host/control/parts.hpp"
#include "host/rest/parts.hpp"
#include "host/server/engine.hpp"
#include "host/server/readiness.hpp"

namespace sandmoat::host {

/// The control layer on top of an engine, and all else that a front end needs. It must outlive the front ends' calls.
class Front : private Operations {
 public:
  using Reload = std::function<ReloadReport(const std::string& actor)>;
  /// Only a server has `reload`.
  Front(Engine& engine, const Config& config, Reload reload = {});

  [[nodiscard]] ApiParts api_parts() {
    return {control_, keys_, sign_on_, receipts_, engine_.workers(), *this, parts_.answers};
  }
  void set_admin_keys(const std::vector<AdminKey>& keys) { keys_.set_admin_keys(keys); }

 private:
  Task<bool> is_ready() override { return readiness_.is_ready(); }
  std::string metrics(const std::map<core::State, std::int64_t>& census) override;
  ReloadReport reload(const Administration& administration) override;
  void count_request(const std::string& route, int status) override;
  void log(LogLevel level, std::string_view message) override { engine_.telemetry().log(level, message); }

  Engine& engine_;
  Reload reload_;
  ControlParts parts_;
  Control control_{parts_};
  SignOn sign_on_;
  Keys keys_{parts_, sign_on_};
  Receipts receipts_{parts_};
  Readiness readiness_{parts_.store, parts_.host};
  std::vector<ScopeGuard> timers_;
};

}  // namespace sandmoat::host
