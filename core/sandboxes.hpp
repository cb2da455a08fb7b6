#pragma once

#include "core/ports.hpp"

namespace sandmoat::core {

/// What the core does to a sandbox that takes more than one plain call to the runtime. Each of these may block.
class Sandboxes {
 public:
  Sandboxes(Runtime& runtime, Workloads& workloads) : runtime_(runtime), workloads_(workloads) {}

  /// What the runtime measures, or else what the sandbox's guest last reported.
  [[nodiscard]] std::optional<Usage> usage(const std::string& sandbox) const {
    const auto measured = runtime_.usage(sandbox);
    return measured ? measured : workloads_.reported_usage(sandbox);
  }

  /// Has the runtime kill the run's commands at `deadline` even if this host is suspended then.
  void set_deadline(const std::string& sandbox, Time deadline) const {
    if (auto* keeper = offered_by<DeadlineKeeper>(runtime_)) keeper->set_deadline(sandbox, deadline);
  }

  /// Removes a sandbox that has no identity, or has lost it.
  void destroy(const std::string& sandbox) const {
    workloads_.release(sandbox);
    runtime_.remove(sandbox);
  }

 private:
  Runtime& runtime_;
  Workloads& workloads_;
};

}  // namespace sandmoat::core
