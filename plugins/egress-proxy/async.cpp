#include "async.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>

namespace sandmoat::egress {

Io::Io() : pipe(make_pipe()) {
  ::fcntl(pipe.first.get(), F_SETPIPE_SZ, 2 * scratch_size);  // If this fails, the pipe still works, only slower.
}

void Io::spawn(Task<> task, std::function<void(const std::exception_ptr&)> done) {
  asio::co_spawn(context.get_executor(), std::move(task), std::move(done));
}

bool Io::is_overdue() {
  constexpr std::chrono::milliseconds longest_round{2};
  const auto now = std::chrono::steady_clock::now();
  if (round_began_) return now - *round_began_ > longest_round;
  round_began_ = now;
  asio::post(context, [this] { round_began_.reset(); });
  return false;
}

// A coroutine that is woken here goes to the back of the event loop's queue, so other sandboxes' ready work runs first.
Task<> FairQueue::wait() {
  Condition turn(io_);
  waiting_.push_back(&turn);
  if (waiting_.size() == 1) {
    co_await asio::post(io_.context, asio::use_awaitable_t<Executor>());
  } else {
    co_await turn.wait();
  }
  waiting_.pop_front();
  if (!waiting_.empty()) waiting_.front()->notify();
}

Task<> Io::offload(WorkerPool* pool, std::string project, std::function<void()> work) {
  Condition finished(*this);
  std::exception_ptr failure;
  pool->post(project, [&] {
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    asio::post(context, [&] { finished.notify(); });
  });
  co_await finished.wait();
  if (failure) std::rethrow_exception(failure);
}

Task<> Io::sleep(Duration length) {
  asio::steady_timer timer(context, length);
  co_await timer.async_wait(asio::use_awaitable_t<Executor>());
}

Task<> Io::together(Task<> one, Task<> other, std::function<void()> abort) {
  Condition finished(*this);
  std::exception_ptr failure;
  int left = 2;
  const auto done = [&](const std::exception_ptr& thrown) {
    if (thrown && !failure) {
      failure = thrown;
      abort();
    }
    if (--left == 0) finished.notify();
  };
  spawn(std::move(one), done);
  spawn(std::move(other), done);
  while (left > 0) co_await finished.wait();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace sandmoat::egress
