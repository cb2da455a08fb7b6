#pragma once

#include <mutex>
#include <stop_token>

#include <sandmoat/runtime.hpp>

#include "holder/plan.hpp"

namespace sandmoat::local {

/// A running sandmoat-holder, and so a sandbox's processes, namespaces and volumes. Destroying it ends them all.
class Holder : public Interface {
 public:
  Holder() = default;
  ~Holder() override { stop(); }

  /// Returns when the guest is ready. Throws with what the holder or bubblewrap said.
  void start(const Host& host, Plan plan, const std::stop_token& cancel);
  /// Kills the sandbox if it lives, waits until it is gone, and returns the holder's status as a shell would.
  int stop();
  [[nodiscard]] Fd connect() const;
  [[nodiscard]] bool running() const { return !wait_for(process_.get(), POLLIN, 0); }
  /// Becomes readable when the sandbox has died.
  [[nodiscard]] int pidfd() const { return process_.get(); }

 private:
  Fd control_;
  Fd door_;
  Fd process_;
  std::once_flag stopped_;
  int status_ = 0;
};

}  // namespace sandmoat::local
