#pragma once

#include <chrono>
#include <list>
#include <utility>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

/// The guest runs on one thread, so it needs no new process slot to answer the host during a fork bomb.
namespace sandmoat::guest {

namespace asio = boost::asio;

template <class T = void>
using Task = asio::awaitable<T>;
using Descriptor = asio::posix::stream_descriptor;

/// Completes with an error code instead of throwing it.
inline constexpr auto outcome = asio::as_tuple(asio::use_awaitable);

/// A condition variable for coroutines.
class Condition {
 public:
  /// Returns when notified or after `limit`. The caller tests its condition again.
  Task<> wait(std::chrono::milliseconds limit) {
    const auto timer = waiters_.emplace(waiters_.end(), co_await asio::this_coro::executor, limit);
    co_await timer->async_wait(outcome);
    waiters_.erase(timer);
  }
  void notify() {
    for (auto& timer : waiters_) timer.cancel();
  }

 private:
  std::list<asio::steady_timer> waiters_;
};

}  // namespace sandmoat::guest
