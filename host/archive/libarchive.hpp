#pragma once

#include <exception>
#include <memory>

#include <archive.h>
#include <archive_entry.h>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

/// What the files of the tar module share. The program never sets a locale, so libarchive passes names through as
/// bytes.
namespace sandmoat::host {

using Archive = std::unique_ptr<archive, int (*)(archive*)>;
using TarHeader = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;

inline std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

inline void require_written(archive* output, la_ssize_t result) {
  if (result >= ARCHIVE_WARN) return;
  throw Error(code::internal, "cannot write a tar file: " + text_or_empty(::archive_error_string(output)));
}

/// A tar file that libarchive pulls from a reader.
class TarInput : public Interface {
 public:
  enum class Compression : std::uint8_t { none, may_be_gzip };
  TarInput(Reader& input, Compression compression);

  /// Null at the end, when the input has been read to its own end too.
  archive_entry* next_header();
  [[nodiscard]] archive* get() const { return archive_.get(); }
  /// Passes on the result of a call to libarchive, unless that failed.
  la_ssize_t require(la_ssize_t result);

 private:
  static la_ssize_t supply(archive* reader, void* context, const void** bytes);

  Reader& input_;
  std::string buffer_ = std::string(64 * KiB, '\0');
  std::int64_t room_ = INT64_MAX;  // How much more of the input libarchive may take for the header that it is reading.
  std::exception_ptr failure_;
  Archive archive_{::archive_read_new(), ::archive_read_free};
};

}  // namespace sandmoat::host
