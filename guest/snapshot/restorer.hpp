#pragma once

#include <set>

#include "guest/snapshot/owned.hpp"
#include "protocol/snapshot/item.hpp"
#include "protocol/tree/beneath.hpp"

namespace sandmoat::guest {

/// Makes the workspace and the home folder equal to the items that it is given, which `snapshot::Checker` has passed.
///
/// It does not write to a file that is already as it should be. So what a template's `setup` left in a layer beneath
/// the home folder stays there, and takes none of the run's `disk`.
class SnapshotRestorer {
 public:
  /// Finishes the item before, and starts this one.
  void begin(snapshot::Item item);
  void write(std::string_view bytes);
  void finish();

 private:
  struct Level {
    Fd folder;
    snapshot::Item item;
    std::set<std::string> stale;  // The names that it held before, and that no item has had so far.
    bool doomed = false;          // It is itself to be deleted.
  };

  void enter(int parent, const std::string& name, snapshot::Item item, const std::optional<struct statx>& before);
  void leave_until(std::size_t depth);
  void start_removing(const std::string& name);
  void open_file(const std::string& name, const std::optional<struct statx>& before);
  bool already_has(std::string_view bytes);
  void finish_file();
  void make_hard_link(const std::string& name);

  std::vector<Level> levels_;
  /// A folder that its owner may not enter gets that mode last, since a hard link may still lead into it.
  std::vector<std::pair<std::string, mode_t>> closed_folders_;
  snapshot::Item item_;
  Fd file_;
  bool comparing_ = false;  // `file_` was there before, and is open for reading alone.
  std::string compared_;
  snapshot::DataCursor cursor_;
};

}  // namespace sandmoat::guest
