#pragma once

#include <mutex>
#include <thread>

#include <sandmoat/runtime.hpp>

#include "options.hpp"

namespace sandmoat::k8s {

/// The three ports that Pods dial: the gateway, the broker and the canary. Any host of a store serves any sandbox, so
/// one that finds them taken leaves them to the other, and takes them once they are free.
class Exits {
 public:
  Exits(const Options& options, std::string store_id, RuntimeListener& listener);

  /// `Options::address` as IPv4, as it was last looked up.
  std::string address();
  /// Looks it up anew, and returns it once a host of this store answers on the canary's port there.
  std::string verify(const std::stop_token& stop);

 private:
  using Listeners = std::array<Fd, 3>;

  std::string look_up();
  Listeners listen();
  void serve(const std::stop_token& stop);
  void accept(const Fd& listener, std::size_t which);

  const Options& options_;
  std::string greeting_;
  RuntimeListener& listener_;
  std::mutex mutex_;
  std::string address_;
  std::string trouble_;  // Why it does not listen.
  std::jthread thread_;
};

}  // namespace sandmoat::k8s
