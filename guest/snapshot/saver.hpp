#pragma once

#include <deque>
#include <map>

#include <sandmoat/scope_guard.hpp>

#include "guest/snapshot/owned.hpp"
#include "protocol/snapshot/item.hpp"

namespace sandmoat::guest {

/// Reads the workspace and the home folder exactly. Nothing may change them meanwhile.
/// It leaves out sockets and devices, which are of no use without the processes and the machine that they belong to.
class SnapshotSaver : public snapshot::Source {
 public:
  std::optional<snapshot::Item> next() override;
  std::size_t read(std::span<char> buffer) override;

 private:
  struct Level {
    Fd folder;
    std::string path;
    FolderNames names;
    ScopeGuard give_mode_back;
  };

  std::optional<snapshot::Item> visit(int folder, const std::string& name, const std::string& path);
  void enter(int parent, const std::string& name, snapshot::Item& item);
  void open_file(int folder, const std::string& name, const struct statx& status, snapshot::Item& item);

  std::size_t next_root_ = 0;
  std::deque<Level> levels_;
  /// The first path of each file that has several, by its device and inode.
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>, std::string> first_names_;
  std::uint64_t apparent_size_ = 0;
  Fd file_;
  std::string file_path_;
  snapshot::DataCursor cursor_;
};

}  // namespace sandmoat::guest
