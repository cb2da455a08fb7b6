#pragma once

#include <string>
#include <string_view>

#include "protocol/tree/beneath.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::tree {

/// The mode that a file is made with. Its owner can always read and replace it, and nobody else may write it.
inline unsigned written_mode(unsigned mode) { return (mode & 0755U) | 0600U; }

/// As `file_error`, for a change to a file. Its cause is never `unavailable`, for which clients would try again.
Error change_error(const std::string& path, int number);

/// Writes entries beneath a folder, and never through a link. A file takes its name only when it is whole, so one
/// that is cut short leaves the old file as it was. Until then it has no name, if the file system allows that, so
/// that even a process that is killed leaves nothing behind.
class Writer : public Interface {
 public:
  explicit Writer(Fd root) : root_(std::move(root)) {}
  ~Writer() override { discard(); }

  /// Finishes the entry before, and starts this one.
  virtual void begin(const Entry& entry);
  virtual void write(std::string_view bytes);
  void finish();
  /// Does a short part of `finish`, for a caller that has other work too. True if there is more to do.
  virtual bool finish_part();
  /// Writes a whole entry.
  void add(const Entry& entry, Reader& contents);

 protected:
  [[nodiscard]] int root() const { return root_.get(); }
  /// A folder that exists keeps its mode. This reports no failure, since opening the folder then says what is wrong.
  static void make_folder(const Place& place, unsigned mode);
  /// Starts an entry that is no folder. `first` is the file that a hard link is another name for.
  void begin_at(Place place, const Entry& entry, const Place& first = {});
  /// Gives the current file exactly this mode.
  void set_mode(unsigned mode);

 private:
  void discard();

  Fd root_;
  Entry entry_;
  Place place_;
  std::string temporary_;  // Set while `place_.folder` holds a name that is not final.
  Fd file_;
};

}  // namespace sandmoat::tree
