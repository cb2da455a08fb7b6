#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/types.hpp>
#include <sandmoat/worker_pool.hpp>

/// All of one sandbox's connections run on one thread, so nothing here needs a lock.
namespace sandmoat::egress {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;

template <class T = void>
using Task = asio::awaitable<T, Executor>;

/// Completes with an error code instead of throwing it.
inline auto noting(boost::system::error_code& failure) {
  return asio::redirect_error(asio::use_awaitable_t<Executor>(), failure);
}

/// One thread's event loop, and the space that its connections take turns to use.
struct Io {
  static constexpr std::size_t scratch_size = 128 * KiB;

  Io();

  /// Starts `task`, and calls `done` with what it threw, if anything.
  void spawn(Task<> task, std::function<void(const std::exception_ptr&)> done);
  /// Runs `work` within the project's share of `pool`, and throws what it throws.
  Task<> offload(WorkerPool* pool, std::string project, std::function<void()> work);
  Task<> sleep(Duration length);
  /// Runs both, and returns when both have ended. If either throws, it calls `abort`, and throws that in the end.
  Task<> together(Task<> one, Task<> other, std::function<void()> abort);

  /// Whether the thread has been at work for a while without looking at the other sockets.
  bool is_overdue();

  asio::io_context context{1};
  std::string scratch = std::string(scratch_size, '\0');
  std::pair<Fd, Fd> pipe;  ///< Empty whenever no connection is using it.

 private:
  std::optional<std::chrono::steady_clock::time_point> round_began_;
};

/// A condition variable for coroutines. The caller tests its condition again.
class Condition {
 public:
  explicit Condition(Io& io) : timer_(io.context, asio::steady_timer::time_point::max()) {}

  Task<> wait() {
    boost::system::error_code woken;
    co_await timer_.async_wait(noting(woken));
  }
  void notify() { timer_.cancel(); }

 private:
  asio::steady_timer timer_;
};

/// One sandbox's place in line for its thread. When the thread is overdue, each sandbox takes one step at a time, so
/// that one with many busy connections gets no more of it than one with a single stream.
class FairQueue {
 public:
  explicit FairQueue(Io& io) : io_(io) {}

  [[nodiscard]] bool must_wait() { return !waiting_.empty() || io_.is_overdue(); }
  Task<> wait();

 private:
  Io& io_;
  std::deque<Condition*> waiting_;
};

class Semaphore {
 public:
  using Permit = ScopeGuard;
  Semaphore(Io& io, std::size_t permits) : free_(permits), freed_(io) {}

  Task<Permit> acquire() {
    while (free_ == 0) co_await freed_.wait();
    --free_;
    co_return Permit([this] {
      ++free_;
      freed_.notify();
    });
  }

 private:
  std::size_t free_;
  Condition freed_;
};

}  // namespace sandmoat::egress
