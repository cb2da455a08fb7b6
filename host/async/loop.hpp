#pragma once

#include <memory>

#include "host/async/scheduler.hpp"

namespace boost::asio {
class io_context;
}

namespace sandmoat::host {

/// An event loop, on Asio. One thread runs it, and whatever is posted to it must not block unless that thread has
/// nothing else to do.
class Loop : public Scheduler {
 public:
  /// Waits for the next thing to do, and does it.
  virtual void run_one() = 0;
  /// For sockets of Asio's own. They must be used in the module that made the loop.
  virtual boost::asio::io_context& context() = 0;
};

std::unique_ptr<Loop> make_loop(bool dedicated = false);

}  // namespace sandmoat::host
