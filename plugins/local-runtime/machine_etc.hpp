#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

namespace sandmoat::local {

/// The /etc of a sandbox that has no image.
struct EtcCopy {
  std::string path;
  std::vector<std::string> shared_folders;  ///< The machine's folders to mount in it. It has their mount points.
  Fd lock;                                  ///< While this is open, no host removes the copy.
};

/// Keeps a copy of the public part of the machine's /etc in the state folder, so that a sandbox gets it as one mount.
///
/// That is a fixed list of files, and each configuration file that all may read and that is still as dpkg installed it.
/// A file that somebody has edited may hold a password, and is left out.
class MachineEtc {
 public:
  explicit MachineEtc(const std::string& state_dir) : folder_(state_dir + "/etc") {}

  /// Makes a new copy if the machine's packages have changed.
  std::shared_ptr<const EtcCopy> current();

 private:
  std::string folder_;
  std::mutex mutex_;
  std::shared_ptr<const EtcCopy> last_;
};

}  // namespace sandmoat::local
