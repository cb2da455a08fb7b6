#pragma once

#include <map>
#include <mutex>
#include <stop_token>

#include <sandmoat/launcher.hpp>

#include "holder/plan.hpp"

namespace sandmoat::local {

/// A running sandmoat-holder, and so a sandbox's processes, namespaces and volumes. Destroying it ends them all.
class Holder : public Interface {
 public:
  explicit Holder(const Host& host) : host_(host) {}
  ~Holder() override { stop(); }

  using Descriptors = std::map<std::string, Fd>;

  /// Makes the namespaces and mounts, and returns the listeners and the sidecar's files, by name.
  /// `volume` is the mount of an `ext4` one. This and `start` throw with what the holder or bubblewrap said.
  Descriptors stage(const Plan& plan, launch::Launch& launch, Fd volume, const std::stop_token& cancel);
  /// Starts the containers, and returns when the guests are ready.
  void start(launch::Launch& launch, const std::stop_token& cancel);
  /// Kills the sandbox if it lives, waits until it is gone, and returns the holder's status as a shell would.
  int stop();
  /// Sets the timer on which the holder kills all but the guests. It fires even if this process is suspended.
  void kill_commands_at(Time time) const;
  /// Becomes readable when the sandbox has died.
  [[nodiscard]] int pidfd() const { return process_.get(); }

 private:
  [[noreturn]] void fail(int launch_status, const std::stop_token& cancel);

  const Host& host_;
  bool has_sidecar_ = false;
  Fd errors_;
  Fd control_;
  Fd deadline_;
  Fd process_;
  std::once_flag stopped_;
  int status_ = 0;
};

}  // namespace sandmoat::local
