#pragma once

#include "core/runs/drainer.hpp"

namespace sandmoat::core {

/// Brings the store, the platform and this host's table back into agreement, so that after a crash at any point each
/// sandbox ends up owned or removed. `Runs` documents the methods.
class Recovery {
 public:
  struct Parts {
    std::string host_id;
    Host& host;
    Runtime& runtime;
    Store& store;
    Workloads& workloads;
    Executor& executor;
    const CurrentPolicy& policy;
    const Sandboxes& sandboxes;
    Pool& pool;
    RunTable& table;
    const Stopper& stopper;
    const Takeover& takeover;
    const Dispatcher& dispatcher;
    Drainer& drainer;
  };
  explicit Recovery(Parts parts) : parts_(std::move(parts)) {}

  void reconcile() const;
  void adopt_orphans() const;
  void sandbox_lost(const Loss& loss) const;

 private:
  [[nodiscard]] bool may_adopt() const;
  void check_owner(const RunRecord& listed) const;
  void notice_losses() const;

  Parts parts_;
};

}  // namespace sandmoat::core
