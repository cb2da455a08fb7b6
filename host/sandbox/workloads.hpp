#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "host/sandbox/commands.hpp"
#include "host/sandbox/turns.hpp"

namespace sandmoat::host {

/// What the host keeps for the inside of one sandbox.
struct Workload {
  std::unique_ptr<GuestClient> guest;
  std::unique_ptr<Commands> commands;
  std::unique_ptr<Turns> turns;
  int missed_pulses = 0;
};

class Workloads : public core::Workloads {
 public:
  /// A guest that misses this many pulses in a row has stopped answering.
  static constexpr int pulses_per_timeout = 5;

  struct Parts {
    Runtime& runtime;
    const std::map<std::string, std::unique_ptr<Harness>>& harnesses;
    core::Runs& runs;
    core::Journal& journal;
    core::Executor& executor;
    Duration guest_timeout;
  };
  explicit Workloads(Parts parts) : parts_(parts) {}

  void start(const core::Run& run, const Environment& env, const std::stop_token& stop) override;
  void halt(const std::string& sandbox) override;
  void release(const std::string& sandbox) override;

  /// Null unless the sandbox has been started and not released.
  std::shared_ptr<Workload> find(const std::string& sandbox);
  /// Ends the runs whose guests have stopped answering. It counts calls, not time, so that a host which was
  /// suspended does not blame its guests.
  void pulse();

 private:
  Parts parts_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Workload>> workloads_;
};

}  // namespace sandmoat::host
