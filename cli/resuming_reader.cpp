#include "cli/resuming_reader.hpp"

namespace sandmoat::cli {

std::size_t ResumingReader::read(std::span<char> buffer) {
  std::size_t size = 0;
  client_.retry([&] { size = read_without_retry(buffer); }, stop_, policy_);
  offset_ += size;
  return size;
}

std::size_t ResumingReader::read_without_retry(std::span<char> buffer) {
  while (!complete_) {
    // The body is put back only after a successful read, so one that throws or ends is dropped.
    std::unique_ptr<Reader> body = body_ ? std::move(body_) : open();
    if (const std::size_t size = body ? body->read(buffer) : 0) {
      body_ = std::move(body);
      return size;
    }
    body.reset();
    complete_ = is_complete();
  }
  return 0;
}

}  // namespace sandmoat::cli
