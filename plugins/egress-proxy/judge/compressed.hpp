#pragma once

#include <memory>

#include <sandmoat/secret_mask.hpp>

struct z_stream_s;

namespace sandmoat::egress {

/// Searches a gzip or deflate body, which a server has sent although it was asked not to compress. Stores of objects do
/// that, and their clients check the bytes. So the body is passed on unchanged, as far as it is known to hold no
/// secret.
class CompressedBody {
 public:
  explicit CompressedBody(Mask mask);

  /// Leaves in `piece` what may be passed on. Throws `unmaskable` if there is a secret, or the body cannot be unpacked.
  void check(std::string& piece, bool last);

 private:
  /// Returns how many bytes `piece` unpacks to.
  std::size_t unpack(std::string& piece);
  void search(std::string& plain, bool last);

  Mask mask_;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> stream_;
  std::string waiting_;  // Compressed bytes, whose end may be the start of a secret.
};

}  // namespace sandmoat::egress
