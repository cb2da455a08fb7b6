#include "host/archive/libarchive.hpp"

namespace sandmoat::host {

TarInput::TarInput(Reader& input, Compression compression) : input_(input) {
  require(::archive_read_support_format_tar(get()));
  if (compression == Compression::may_be_gzip) require(::archive_read_support_filter_gzip(get()));
  require(::archive_read_open(get(), this, nullptr, supply, nullptr));
}

archive_entry* TarInput::next_header() {
  if (::archive_file_count(get()) > 0) require(::archive_read_data_skip(get()));
  archive_entry* header = nullptr;
  room_ = 8 * MiB;  // libarchive keeps all of a header in memory, with the map of a file's holes.
  const la_ssize_t result = require(::archive_read_next_header(get(), &header));
  room_ = INT64_MAX;
  if (result != ARCHIVE_EOF) return header;
  // Only the transport can tell an archive that is whole from one that was cut between two entries.
  for (std::size_t padding = 0, size = 1; size > 0 && padding < 16 * MiB; padding += size) size = input_.read(buffer_);
  return nullptr;
}

// An exception must not pass through libarchive's C frames.
la_ssize_t TarInput::supply(archive* /*reader*/, void* context, const void** bytes) {
  auto& self = *static_cast<TarInput*>(context);
  try {
    if (self.room_ <= 0) throw Error(code::too_large, "the tar file has a header of more than 8MiB");
    *bytes = self.buffer_.data();
    const auto size = static_cast<la_ssize_t>(self.input_.read(self.buffer_));
    self.room_ -= size;
    return size;
  } catch (...) {
    self.failure_ = std::current_exception();
    return -1;
  }
}

// A header may warn that its name is not ASCII, which does no harm here.
la_ssize_t TarInput::require(la_ssize_t result) {
  if (failure_) std::rethrow_exception(failure_);
  if (result >= 0) return result;
  const std::string cause = text_or_empty(::archive_error_string(get()));
  if (result == ARCHIVE_WARN && cause.find("convert") != std::string::npos) return 0;
  throw Error(code::invalid, "not a whole tar file: " + cause);
}

}  // namespace sandmoat::host
