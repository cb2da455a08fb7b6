#include "watchdog.hpp"

#include <sandmoat/descriptors.hpp>
#include <sandmoat/pause.hpp>

namespace sandmoat::postgres {
namespace {

constexpr Duration watch_interval{250};

}  // namespace

Watchdog::Watch::Watch(Watchdog& watchdog, int socket)
    : watchdog_(watchdog), socket_(checked(::fcntl(socket, F_DUPFD_CLOEXEC, 0), "cannot watch a connection")) {
  const std::scoped_lock lock(watchdog_.mutex_);
  watchdog_.watches_.push_back(this);
}

Watchdog::Watch::~Watch() {
  const std::scoped_lock lock(watchdog_.mutex_);
  watchdog_.watches_.remove(this);
}

Watchdog::Watchdog()
    : thread_([this](const std::stop_token& stop) {
        while (pause(watch_interval, stop)) shut_down_overdue();
      }) {}

void Watchdog::shut_down_overdue() {
  const std::scoped_lock lock(mutex_);
  const auto now = Watch::Steady::now();
  for (Watch* watch : watches_) {
    if (now < watch->deadline_.load()) continue;
    watch->fired_ = true;
    ::shutdown(watch->socket_.get(), SHUT_RDWR);
  }
}

}  // namespace sandmoat::postgres
