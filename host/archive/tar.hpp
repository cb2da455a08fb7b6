#pragma once

#include <memory>

#include "protocol/tree/entry.hpp"

namespace sandmoat::host {

/// Tar files as streams, by libarchive.
struct TarModule {
  static constexpr const char* file = "tar.so";
  static constexpr const char* symbol = "sandmoat_tar";

  const char* version;
  /// Takes files, folders and links.
  std::unique_ptr<Reader> (*pack)(std::unique_ptr<tree::Source> entries);
  /// Writes the pax format, and also takes `Kind::other`. That becomes an empty FIFO, with what it is in the extended
  /// attribute `user.sandmoat.skipped`, from where `unpack` reads it back.
  std::unique_ptr<Reader> (*pack_all)(std::unique_ptr<tree::Source> entries);
  /// Also reads gzip. A path that leaves the tree is an error, as are more than `max_bytes` of contents.
  std::unique_ptr<tree::Source> (*unpack)(Reader& archive, std::uint64_t max_bytes);
};

}  // namespace sandmoat::host
