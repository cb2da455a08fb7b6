#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include <sandmoat/types.hpp>

namespace sandmoat {

/// Sleeps. False if `stop` fired.
inline bool pause(Duration length, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, length, [&] { return stop.stop_requested(); });
}

}  // namespace sandmoat
