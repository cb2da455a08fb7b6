#pragma once

#include <string>

#include <sandmoat/runtime.hpp>

#include "holder/plan.hpp"

namespace sandmoat::local {

/// Makes the volumes that do not fit in their run's memory, on the state folder's disk.
class DiskVolumes {
 public:
  explicit DiskVolumes(std::string state_dir) : state_dir_(std::move(state_dir)) {}

  /// Makes a volume with the plan's limits, and notes its kind in the plan. Returns the mount of an `ext4` one.
  /// Throws `unsupported` if the disk cannot hold it.
  [[nodiscard]] Fd make(Plan& plan) const;
  /// Whether `make` could make one of this size now.
  [[nodiscard]] bool has_room_for(std::int64_t size) const;
  /// Where that sandbox's volume is, if it is of the kind `folder`.
  [[nodiscard]] std::string folder_of(const std::string& sandbox) const { return state_dir_ + "/volumes/" + sandbox; }
  [[nodiscard]] Finding diagnose() const;

 private:
  std::string state_dir_;
};

}  // namespace sandmoat::local
