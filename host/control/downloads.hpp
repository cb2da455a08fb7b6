#pragma once

#include <sandmoat/fair_share.hpp>

#include "host/sandbox/guest_client.hpp"

namespace sandmoat::host {

/// The files on their way out of one sandbox. The end of its run does not cut them, and its removal waits for them.
class Downloads {
 public:
  /// `guest` is theirs alone, since the run's other calls are cut off when it ends.
  explicit Downloads(std::unique_ptr<GuestClient> guest) : guest_(std::move(guest)) {}

  [[nodiscard]] GuestClient& guest() const { return *guest_; }

  /// One is under way for as long as the result is held. Throws `run_ended` once they are closed.
  [[nodiscard]] ScopeGuard begin();
  void note_progress() { moved_at_ = std::chrono::steady_clock::now(); }

  /// Lets no more begin, unless one is moving. An ended run no longer counts against its project's quota, so waiting
  /// takes one of `places`, and stops if the project can have none.
  [[nodiscard]] bool try_close(FairShare& places, const std::string& project);

 private:
  std::unique_ptr<GuestClient> guest_;
  std::atomic<std::chrono::steady_clock::time_point> moved_at_;
  std::mutex mutex_;
  int under_way_ = 0;
  bool closed_ = false;
  std::optional<ScopeGuard> place_;
};

}  // namespace sandmoat::host
