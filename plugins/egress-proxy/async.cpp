#include "async.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>

namespace sandmoat::egress {

Io::Io(Blocking blocking) : pipe(make_pipe()), run_blocking(std::move(blocking)) {
  ::fcntl(pipe.first.get(), F_SETPIPE_SZ, 2 * scratch_size);  // A smaller one is only slower.
}

void Io::spawn(Task<> task, std::function<void(const std::exception_ptr&)> done) {
  asio::co_spawn(context.get_executor(), std::move(task), std::move(done));
}

Task<> Io::offload(std::function<void()> work) {
  Condition finished(*this);
  std::exception_ptr failure;
  run_blocking([&] {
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
