#pragma once

#include <memory>
#include <mutex>

#include <sandmoat/worker_pool.hpp>

#include "bridge.hpp"

namespace sandmoat::opencode {

/// A stop token that fires if OpenCode exits while this object lives. It borrows a thread of `pool` for that time. If
/// none is free, the exit is noticed later, at the session's next exchange with OpenCode.
class ExitWatch : public Interface {
 public:
  ExitWatch(WorkerPool& pool, Bridge& bridge) {
    // Each watch belongs to a running turn, and the server shares those fairly between projects, so one owner will do.
    pool.post("", [state = state_, &bridge] {
      const std::scoped_lock lock(state->bridge_in_use);
      if (state->cancelled.stop_requested()) return;
      try {
        bridge.await_exit(state->cancelled.get_token());
      } catch (const std::exception&) {
        if (state->cancelled.stop_requested()) return;
      }
      state->exited.request_stop();
    });
  }
  ~ExitWatch() override {
    state_->cancelled.request_stop();
    const std::scoped_lock wait_for_the_job(state_->bridge_in_use);
  }

  [[nodiscard]] std::stop_token token() const { return state_->exited.get_token(); }

 private:
  // The job may start after this object has gone, so the two share their state.
  struct State {
    std::mutex bridge_in_use;
    std::stop_source cancelled;
    std::stop_source exited;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace sandmoat::opencode
