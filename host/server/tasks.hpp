#pragma once

#include "core/ports.hpp"
#include "host/async/workers.hpp"

namespace sandmoat::host {

/// Runs the core's jobs on the host's pools.
class Tasks : public core::Executor {
 public:
  explicit Tasks(Workers& workers) : workers_(workers) {}

  void post(core::Job job, const std::string& project, std::function<void()> task) override;
  bool wait(std::unique_lock<std::mutex>& lock, std::condition_variable_any& changed, Duration limit,
            const std::function<bool()>& done, const std::stop_token& stop) override {
    return changed.wait_for(lock, stop, limit, done);
  }

 private:
  Workers& workers_;
};

}  // namespace sandmoat::host
