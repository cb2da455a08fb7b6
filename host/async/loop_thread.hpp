#pragma once

#include <thread>

#include "host/async/loop.hpp"

namespace sandmoat::host {

/// A loop and the thread that runs it. Its tasks must have ended before it is destroyed.
class LoopThread {
 public:
  [[nodiscard]] Loop& loop() const { return *loop_; }

 private:
  std::unique_ptr<Loop> loop_ = make_loop();
  std::jthread thread_{[this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { loop_->post([] {}); });
    while (!stop.stop_requested()) loop_->run_one();
  }};
};

}  // namespace sandmoat::host
