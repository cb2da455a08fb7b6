#include "guest/tail_reader.hpp"

namespace sandmoat::guest {
namespace {

// A mask takes no control character, so a value of several lines, such as a private key, is masked line by line.
std::vector<std::string> printable_parts(const std::vector<std::string>& values) {
  std::vector<std::string> parts;
  for (const std::string& value : values) {
    parts.emplace_back();
    for (const char c : value) {
      if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') {
        parts.emplace_back();
      } else {
        parts.back() += c;
      }
    }
  }
  return parts;
}

}  // namespace

TailReader::TailReader(const Output& output, Channel channel, std::uint64_t keep,
                       const std::vector<std::string>& secrets)
    : output_(output), channel_(channel), keep_(keep), mask_(printable_parts(secrets), Mask::shortest_in_content) {}

std::string TailReader::take(bool complete) {
  seen_ = output_.end();
  const std::uint64_t wanted = std::min({seen_ - sent_, keep_, output_.held()});
  if (wanted == 0) return "";
  // A secret may start before the part that is wanted.
  const std::uint64_t before = std::min<std::uint64_t>(mask_.reach(), output_.held() - wanted);
  std::string bytes = output_.last(before + wanted);
  Mask(mask_).overwrite(bytes, complete);

  std::string frames;
  const std::uint64_t start = seen_ - wanted - before;
  for (std::size_t at = before; at < bytes.size(); at += wire::Tail::max_bytes) {
    frames += wire::frame(wire::Tail{channel_, start + at, bytes.substr(at, wire::Tail::max_bytes)});
  }
  sent_ = std::max(sent_, start + bytes.size());
  return frames;
}

}  // namespace sandmoat::guest
