#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>

#include <sandmoat/fd.hpp>

namespace sandmoat::launch {

/// The addresses of the sandboxes of all hosts on one state folder. An address is reserved by locking one byte of a
/// shared file, and the kernel drops that lock if the host dies.
class Addresses {
 public:
  explicit Addresses(const std::string& state_dir);

  /// An address in 100.64.0.0/10 that no other sandbox has.
  std::string take();
  void give_back(const std::string& address);

 private:
  [[nodiscard]] bool lock(std::uint32_t address, short type) const;

  Fd locks_;
  std::mutex mutex_;
  std::set<std::uint32_t> addresses_;
};

}  // namespace sandmoat::launch
