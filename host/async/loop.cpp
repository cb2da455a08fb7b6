#include "host/async/loop.hpp"

#include <map>
#include <mutex>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace sandmoat::host {
namespace {

namespace asio = boost::asio;

class AsioLoop : public Loop {
 public:
  explicit AsioLoop(bool dedicated) : dedicated_(dedicated) {}
  // A thread that has just posted the last step may not have left `post` yet.
  ~AsioLoop() override { const std::scoped_lock lock(posting_); }

  [[nodiscard]] bool is_dedicated() const override { return dedicated_; }
  void run_one() override { context_.run_one(); }
  asio::io_context& context() override { return context_; }

  void post(std::function<void()> step) override {
    const std::scoped_lock lock(posting_);
    asio::post(context_, std::move(step));
  }

  ScopeGuard when_ready(int fd, Direction wanted, std::function<void()> notify) override {
    const auto callback = std::make_shared<std::function<void()>>(std::move(notify));
    const std::scoped_lock lock(mutex_);
    Watched& watched = watched_.try_emplace(fd, context_, fd).first->second;
    ++watched.waits;
    watched.descriptor.async_wait(wanted == Direction::read ? Descriptor::wait_read : Descriptor::wait_write,
                                  Completion{this, callback});
    return ScopeGuard([this, fd, callback] {
      const std::scoped_lock ending(mutex_);
      *callback = nullptr;
      const auto entry = watched_.find(fd);
      if (--entry->second.waits > 0) return;
      entry->second.descriptor.release();
      watched_.erase(entry);
    });
  }

  ScopeGuard after(Duration delay, std::function<void()> notify) override {
    const auto callback = std::make_shared<std::function<void()>>(std::move(notify));
    const auto timer = std::make_shared<Timer>(context_, delay);
    timer->async_wait(Completion{this, callback});
    return ScopeGuard([this, timer, callback] {
      const std::scoped_lock ending(mutex_);
      *callback = nullptr;
    });
  }

 private:
  using Executor = asio::io_context::executor_type;
  using Descriptor = asio::posix::basic_stream_descriptor<Executor>;
  using Timer = asio::steady_timer::rebind_executor<Executor>::other;

  // epoll takes a descriptor once, so a reader and a writer share this.
  struct Watched {
    Watched(asio::io_context& context, int fd) : descriptor(context, fd) {}
    Descriptor descriptor;
    int waits = 0;
  };

  struct Completion {
    void operator()(const boost::system::error_code& /*outcome*/) const {
      const std::scoped_lock lock(loop->mutex_);
      if (*callback) (*callback)();
    }
    AsioLoop* loop;
    std::shared_ptr<std::function<void()>> callback;  // Emptied when its wait is given up.
  };

  bool dedicated_;
  asio::io_context context_{1};
  asio::executor_work_guard<Executor> keep_running_{context_.get_executor()};
  std::mutex posting_;
  std::mutex mutex_;
  std::map<int, Watched> watched_;
};

}  // namespace

std::unique_ptr<Loop> make_loop(bool dedicated) { return std::make_unique<AsioLoop>(dedicated); }

}  // namespace sandmoat::host
