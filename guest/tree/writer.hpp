#pragma once

#include <string>
#include <string_view>

#include "guest/tree/beneath.hpp"
#include "guest/tree/entry.hpp"

namespace sandmoat::tree {

/// Writes entries beneath a folder, and never through a link. A file takes its name only when it is whole, so one
/// that is cut short leaves the old file as it was.
class Writer : public Interface {
 public:
  explicit Writer(Fd root) : root_(std::move(root)) {}
  ~Writer() override { discard(); }

  /// Finishes the entry before, and starts this one.
  void begin(const Entry& entry);
  void write(std::string_view bytes);
  void finish();

 private:
  void discard();

  Fd root_;
  Entry entry_;
  Place place_;
  std::string temporary_;  // Set while `place_.folder` holds a name that is not final.
  Fd file_;
};

}  // namespace sandmoat::tree
