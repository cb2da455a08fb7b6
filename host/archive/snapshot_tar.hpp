#pragma once

#include <functional>
#include <memory>

#include "protocol/snapshot/item.hpp"

namespace sandmoat::host {

/// The items of a snapshot's tar file. They are as the file has them, so put them through a `snapshot::Checker`.
class SnapshotContents : public snapshot::Source {
 public:
  /// Empty if the file has none.
  [[nodiscard]] virtual const std::string& manifest() const = 0;
};

/// A snapshot as a tar file in the pax format, which is kept compressed with zstd. docs/reference/snapshots.md has the
/// format.
struct SnapshotTarModule {
  static constexpr const char* file = "tar.so";
  static constexpr const char* symbol = "sandmoat_snapshot_tar";
  using Sink = std::function<void(std::string_view bytes)>;

  const char* version;
  /// Writes the compressed file. `items` must have been checked.
  void (*pack)(const std::string& manifest, snapshot::Source& items, const Sink& write);
  /// The result throws at its end if the file's checksum is wrong.
  std::unique_ptr<Reader> (*decompress)(std::unique_ptr<Reader> compressed);
  std::unique_ptr<SnapshotContents> (*unpack)(Reader& tar);
};

}  // namespace sandmoat::host
