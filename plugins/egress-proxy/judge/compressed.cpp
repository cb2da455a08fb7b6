#include "compressed.hpp"

#include <zlib.h>

#include <utility>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::size_t unpacked_at_once = 64 * KiB;
constexpr std::size_t max_waiting = 1 * MiB;
constexpr int gzip_or_zlib = MAX_WBITS + 32;

void end_stream(z_stream* stream) {
  const std::unique_ptr<z_stream> owned(stream);
  ::inflateEnd(stream);
}

}  // namespace

CompressedBody::CompressedBody(Mask mask) : mask_(std::move(mask)), stream_(new z_stream{}, end_stream) {
  if (inflateInit2(stream_.get(), gzip_or_zlib) != Z_OK) throw std::bad_alloc();
}

void CompressedBody::search(std::string& plain, bool last) {
  mask_.overwrite(plain, last);
  if (mask_.has_overwritten()) {
    throw Error(reason::unmaskable, "the server's answer holds a secret, and is compressed");
  }
}

std::size_t CompressedBody::unpack(std::string& piece) {
  stream_->next_in = reinterpret_cast<Bytef*>(piece.data());
  stream_->avail_in = static_cast<uInt>(piece.size());
  std::size_t total = 0;
  std::string plain;
  do {
    plain.resize(unpacked_at_once);
    stream_->next_out = reinterpret_cast<Bytef*>(plain.data());
    stream_->avail_out = unpacked_at_once;
    const int result = ::inflate(stream_.get(), Z_SYNC_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      throw Error(reason::unmaskable, "the server's answer is not the gzip or deflate that it says it is");
    }
    plain.resize(unpacked_at_once - stream_->avail_out);
    total += plain.size();
    search(plain, false);
    if (result == Z_STREAM_END) ::inflateReset(stream_.get());  // Another gzip member may follow.
  } while (stream_->avail_in > 0 || stream_->avail_out == 0);
  return total;
}

void CompressedBody::check(std::string& piece, bool last) {
  const std::size_t unpacked = unpack(piece);
  if (std::string nothing; last) search(nothing, true);
  if (mask_.held() == 0) {
    piece.insert(0, std::exchange(waiting_, {}));
  } else if (mask_.held() <= unpacked) {
    piece.swap(waiting_);  // Only this piece can hold the start of a secret, so earlier ones can go out.
  } else {
    waiting_ += std::exchange(piece, {});
  }
  if (waiting_.size() > max_waiting) {
    throw Error(reason::unmaskable, "the server's answer has over 1MiB that unpacks to almost nothing");
  }
}

}  // namespace sandmoat::egress
