#pragma once

#include <sys/stat.h>

#include "protocol/tree/writer.hpp"

namespace sandmoat::tree {

/// Writes entries as `cat >PATH` and `mkdir -p PATH` would. It follows links as `resolve` does, and a file that exists
/// keeps its mode and its other names. As with a `Writer`, a file that is cut short changes nothing.
class Overwriter : public Writer {
 public:
  /// Entries go to `folder`, which is absolute or starts at `start`. With `executable`, a file that exists becomes so.
  Overwriter(Fd start, std::string folder, bool executable)
      : Writer(std::move(start)), folder_(std::move(folder)), executable_(executable) {}

  void begin(const Entry& entry) override;
  void write(std::string_view bytes) override;
  bool finish_part() override;

 private:
  void begin_file(Entry entry);
  void begin_in_place(const Place& place, mode_t mode);

  // A file that cannot be replaced by a rename. Its new contents are gathered aside, and then copied into it.
  struct InPlace {
    Fd target;
    Fd gathered;
    mode_t mode = 0;
    off_t size = 0;
    off_t copied = 0;
  };

  std::string folder_;
  bool executable_;
  bool copies_folder_ = false;
  std::string path_;
  std::optional<InPlace> in_place_;
};

}  // namespace sandmoat::tree
