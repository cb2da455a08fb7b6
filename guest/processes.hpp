#pragma once

#include <map>
#include <memory>

#include "guest/process.hpp"
#include "guest/snapshot/freezer.hpp"

namespace sandmoat::guest {

/// The processes of a sandbox. As PID 1, it also reaps their orphans.
class Processes {
 public:
  Processes(asio::io_context& loop, Spawner spawner, LimitWatch& limits)
      : loop_(loop), spawner_(std::move(spawner)), limits_(limits) {}

  void set_environment(Environment env) { env_ = std::move(env); }
  [[nodiscard]] const Environment& environment() const { return env_; }
  std::shared_ptr<Process> start(ProcessId id, const Command& command);
  [[nodiscard]] std::shared_ptr<Process> find(ProcessId id) const;
  [[nodiscard]] std::vector<wire::Process> list() const;
  void forget(ProcessId id);
  void refuse_more() { halted_ = true; }
  [[nodiscard]] bool is_halted() const { return halted_; }
  Freezer& freezer() { return freezer_; }
  void reap();
  LimitWatch& limits() { return limits_; }

 private:
  void free_output();
  void make_room();

  asio::io_context& loop_;
  Spawner spawner_;
  LimitWatch& limits_;
  Environment env_;
  bool halted_ = false;
  Freezer freezer_;
  std::map<ProcessId, std::shared_ptr<Process>> known_;
  std::map<ProcessId, wire::Process> retired_;  // The statuses of those that gave their place to a newer one.
  std::map<pid_t, std::shared_ptr<Process>> running_;
};

}  // namespace sandmoat::guest
