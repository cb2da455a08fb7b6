#pragma once

#include "host/control/parts.hpp"
#include "host/rest/parts.hpp"
#include "host/server/engine.hpp"
#include "host/server/readiness.hpp"

namespace sandmoat::host {

/// The control layer on top of an engine, and all else that a front end needs. It must outlive the front ends' calls.
class Front : private Operations {
 public:
  explicit Front(Engine& engine);

  [[nodiscard]] ApiParts api_parts() { return {control_, keys_, receipts_, engine_.workers(), *this, parts_.answers}; }
  void set_admin_keys(const std::vector<std::string>& keys) { keys_.set_admin_keys(keys); }

 private:
  Task<bool> is_ready() override { return readiness_.is_ready(); }
  std::string metrics(const std::map<core::State, std::int64_t>& census) override;
  void count_request(const std::string& route, int status) override;
  void log(LogLevel level, std::string_view message) override { engine_.telemetry().log(level, message); }

  Engine& engine_;
  ControlParts parts_;
  Control control_{parts_};
  Keys keys_{parts_};
  Receipts receipts_{parts_};
  Readiness readiness_{parts_.store, parts_.host};
  ScopeGuard polling_;
  ScopeGuard confirming_;
};

}  // namespace sandmoat::host
