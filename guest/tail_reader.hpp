#pragma once

#include <sandmoat/secret_mask.hpp>

#include "guest/output.hpp"
#include "protocol/wire/protocol.hpp"

namespace sandmoat::guest {

/// Follows the end of one stream for a `wire::Watch`, and overwrites secrets in what it gives.
class TailReader {
 public:
  TailReader(const Output& output, Channel channel, std::uint64_t keep, const std::vector<std::string>& secrets);

  [[nodiscard]] bool has_news() const { return output_.end() > seen_; }

  /// The frames with what is new. Unless the stream is `complete`, what may be the start of a secret waits.
  std::string take(bool complete);

 private:
  const Output& output_;
  Channel channel_;
  std::uint64_t keep_;
  Mask mask_;
  std::uint64_t seen_ = 0;
  std::uint64_t sent_ = 0;
};

}  // namespace sandmoat::guest
