#pragma once

#include <string>
#include <string_view>

#include "protocol/tree/beneath.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::tree {

/// The mode that a file is made with. Its owner can always read and replace it, and nobody else may write it.
inline unsigned written_mode(unsigned mode) { return (mode & 0755U) | 0600U; }

/// Writes entries beneath a folder, and never through a link. A file takes its name only when it is whole, so one
/// that is cut short leaves the old file as it was. Until then it has no name, if the file system allows that, so
/// that even a process that is killed leaves nothing behind.
class Writer : public Interface {
 public:
  explicit Writer(Fd root) : root_(std::move(root)) {}
  ~Writer() override { discard(); }

  /// Finishes the entry before, and starts this one.
  void begin(const Entry& entry);
  void write(std::string_view bytes);
  void finish();
  /// Writes a whole entry.
  void add(const Entry& entry, Reader& contents);

 private:
  void discard();

  Fd root_;
  Entry entry_;
  Place place_;
  std::string temporary_;  // Set while `place_.folder` holds a name that is not final.
  Fd file_;
};

}  // namespace sandmoat::tree
