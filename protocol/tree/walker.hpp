#pragma once

#include <string>
#include <vector>

#include "protocol/tree/beneath.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::tree {

/// Reads a file, or a folder and what it holds, in name order. It follows no link and opens only regular files.
/// It reads a single file of /proc, but does not go through a folder there.
class Walker : public Source {
 public:
  /// The first entry is `start` itself, with the path `prefix`. A listing neither descends nor opens files.
  Walker(Place start, std::string prefix, bool listing = false);

  std::optional<Entry> next() override;
  std::size_t read(std::span<char> buffer) override;
  /// Leaves out what is in the folder that `next` has just returned.
  void skip_folder() { levels_.pop_back(); }
  /// If the walk starts in a writable folder, each read-only one in it becomes a `mounted_folder`.
  void stop_at_mounts() { stops_at_mounts_ = true; }
  /// The open file that `next` has just returned.
  [[nodiscard]] int file() const { return file_.get(); }
  /// Has `read` start the current file again.
  void rewind();

 private:
  struct Level {
    Fd folder;
    std::string path;
    std::vector<std::string> names;  // What is left to visit, last first.
  };

  std::optional<Entry> visit(int folder, const std::string& name, const std::string& path);
  Entry visit_folder(int parent, const std::string& name, Entry entry);
  Entry read_generated(Entry entry);

  std::optional<Place> start_;
  std::string prefix_;
  bool listing_;
  bool stops_at_mounts_ = false;
  std::vector<Level> levels_;
  Fd file_;
  std::optional<std::string> generated_;  // All of the current file, if the kernel makes it up on each read.
  std::string file_path_;
  std::uint64_t left_ = 0;
};

}  // namespace sandmoat::tree
