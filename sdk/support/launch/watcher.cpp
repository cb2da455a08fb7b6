#include "watcher.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

namespace sandmoat::launch {

void Watcher::start() {
  epoll_.reset(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll"));
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

Watcher::Watch Watcher::add(int fd, std::uint32_t events, std::function<void()> callback) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t id = ++last_id_;
  epoll_event event{.events = events, .data = {.u64 = id}};
  checked(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "cannot watch the sandbox");
  callbacks_.emplace(id, std::move(callback));
  return Watch([this, fd, id] {
    const std::scoped_lock ending(mutex_);
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    callbacks_.erase(id);
  });
}

Watcher::Watch Watcher::once(int fd, std::function<void()> callback) {
  return add(fd, EPOLLIN | EPOLLONESHOT, std::move(callback));
}

Watcher::Watch Watcher::accept(Fd listener, std::function<void(Fd)> callback) {
  const auto owned = std::make_shared<Fd>(std::move(listener));
  return add(owned->get(), EPOLLIN, [owned, callback = std::move(callback)] {
    Fd connection(::accept4(owned->get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (connection) {
      callback(std::move(connection));
    } else if (errno == EMFILE || errno == ENFILE) {
      ::usleep(10'000);  // The listener stays readable, so without a pause this loop would spin.
    }
  });
}

void Watcher::run(const std::stop_token& stop) {
  const Fd wake(::eventfd(0, EFD_CLOEXEC));
  epoll_event event{.events = EPOLLIN, .data = {.u64 = 0}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wake.get(), &event);
  const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
  while (!stop.stop_requested()) {
    if (::epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    std::unique_lock lock(mutex_);
    const std::uint64_t id = event.data.u64;  // The struct is packed, so no reference may bind to it.
    const auto found = callbacks_.find(id);
    if (found == callbacks_.end()) continue;
    const std::function<void()> callback = found->second;
    lock.unlock();
    callback();
  }
}

}  // namespace sandmoat::launch
