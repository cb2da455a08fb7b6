#pragma once

#include <map>
#include <mutex>
#include <stop_token>

#include <sandmoat/runtime.hpp>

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
  Descriptors stage(const Plan& plan, Fd volume, const std::stop_token& cancel);
  /// Starts the containers, and returns when the guests are ready.
  void start(const std::stop_token& cancel);
  /// Kills the sandbox if it lives, waits until it is gone, and returns the holder's status as a shell would.
  int stop();
  /// Sets the timer on which the holder kills all but the guests. It fires even if this process is suspended.
  void kill_commands_at(Time time) const;
  [[nodiscard]] Fd connect(Container container) const;
  [[nodiscard]] bool running() const { return !wait_for(process_.get(), POLLIN, 0); }
  /// Becomes readable when the sandbox has died.
  [[nodiscard]] int pidfd() const { return process_.get(); }

 private:
  /// Empty if the socket closes, the wait is too long, or `cancel` fires.
  static Received receive(const Fd& socket, const std::stop_token& cancel);
  [[noreturn]] void fail(int launch_status, const std::stop_token& cancel);

  const Host& host_;
  bool has_sidecar_ = false;
  Fd errors_;
  Fd control_;
  Fd host_socket_;
  Fd sidecar_host_socket_;
  Fd deadline_;
  Fd process_;
  std::once_flag stopped_;
  int status_ = 0;
};

}  // namespace sandmoat::local
