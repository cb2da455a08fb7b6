#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include <sandmoat/fd.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat::postgres {

/// Ends the calls that a frozen server leaves unanswered. Poco makes only blocking calls to libpq, and cancelling one
/// needs the server's help. So a thread shuts the socket down, which makes the call fail at once.
class Watchdog {
 public:
  /// One connection's socket, which is watched for as long as this lives.
  class Watch : public Interface {
   public:
    Watch(Watchdog& watchdog, int socket);
    ~Watch() override;

    /// The socket is shut down unless `disarm` is called within `limit`.
    void arm(Duration limit) { deadline_ = Steady::now() + limit; }
    void disarm() { deadline_ = Steady::time_point::max(); }
    [[nodiscard]] bool fired() const { return fired_; }

   private:
    friend Watchdog;
    using Steady = std::chrono::steady_clock;

    Watchdog& watchdog_;
    Fd socket_;  // A copy, since libpq closes its own after an error, and that number may be used again.
    std::atomic<Steady::time_point> deadline_ = Steady::time_point::max();
    std::atomic<bool> fired_ = false;
  };

  Watchdog();

 private:
  void shut_down_overdue();

  std::mutex mutex_;
  std::list<Watch*> watches_;
  std::jthread thread_;
};

}  // namespace sandmoat::postgres
