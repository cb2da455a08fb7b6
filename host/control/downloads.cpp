#include "host/control/downloads.hpp"

namespace sandmoat::host {

ScopeGuard Downloads::begin() {
  const std::scoped_lock lock(mutex_);
  if (closed_) throw Error(code::run_ended, "the run has ended");
  ++under_way_;
  note_progress();
  return ScopeGuard([this] {
    const std::scoped_lock ended(mutex_);
    --under_way_;
  });
}

bool Downloads::try_close(FairShare& places, const std::string& project) {
  constexpr std::chrono::seconds longest_standstill{60};
  const std::scoped_lock lock(mutex_);
  const bool moving =
      !closed_ && under_way_ > 0 && std::chrono::steady_clock::now() < moved_at_.load() + longest_standstill;
  if (moving && !place_) place_ = places.try_take(project, 1);
  if (moving && place_) return false;
  place_.reset();
  closed_ = true;
  return true;
}

}  // namespace sandmoat::host
