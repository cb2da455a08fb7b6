#pragma once

#include "index.hpp"

namespace sandmoat::drive {

/// How hosts that share a storage, but not an index, learn of each other's changes. Each index has one small file in
/// the storage: how many lines it has ever written, and then the last of them.
class ChangeLog {
 public:
  ChangeLog(Storage& storage, Index& index, std::string folder)
      : storage_(storage), index_(index), folder_(std::move(folder)) {}

  void add(const std::string& line);
  /// Shows the others what has been added.
  void publish();
  /// Passes on the others' new lines, with whether any were missed. They count as read once `take` has returned.
  void read(Time now, const std::function<void(const std::vector<std::string>&, bool missed)>& take);

 private:
  std::string own_key();

  Storage& storage_;
  Index& index_;
  std::string folder_;
};

}  // namespace sandmoat::drive
