#pragma once

#include <mutex>
#include <string>

#include <sandmoat/runtime.hpp>

#include "holder/plan.hpp"

namespace sandmoat::local {

/// A running guard of a volume that is a folder. holder/guard.hpp says what it does. Destroying this has it remove the
/// folder, and waits for that.
class VolumeGuard : public Interface {
 public:
  /// It needs only the plan's ids, limits and `volume_folder`.
  VolumeGuard(const Host& host, Plan plan);
  ~VolumeGuard() override { finish(); }

  /// Has it measure the folder from now on, and kill this holder if it must.
  void watch(int holder_pidfd) const;
  /// Why it has killed the holder, or has failed. Empty if it has done neither. It says so only once.
  [[nodiscard]] std::string report() const;
  /// Returns when it has removed the folder, or has given up.
  void finish();
  /// Becomes readable when it has exited.
  [[nodiscard]] int pidfd() const { return process_.get(); }

 private:
  Fd control_;
  Fd process_;
  std::once_flag finished_;
};

}  // namespace sandmoat::local
