#pragma once

#include <zstd.h>

#include <functional>
#include <memory>

#include <sandmoat/types.hpp>

namespace sandmoat::host {

/// Writes one zstd frame, with a checksum.
class Compressor {
 public:
  explicit Compressor(std::function<void(std::string_view)> write);
  void add(std::string_view bytes) { compress(bytes, ZSTD_e_continue); }
  void finish() { compress("", ZSTD_e_end); }

 private:
  void compress(std::string_view bytes, ZSTD_EndDirective directive);

  std::function<void(std::string_view)> write_;
  std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> context_{::ZSTD_createCCtx(), ::ZSTD_freeCCtx};
  std::string buffer_ = std::string(256 * KiB, '\0');
};

std::unique_ptr<Reader> decompressed(std::unique_ptr<Reader> input);

}  // namespace sandmoat::host
