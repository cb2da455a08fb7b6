#include "websocket.hpp"

#include <utility>

#include <sandmoat/error.hpp>

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

// The bits of a frame's first two bytes, from section 5.2 of RFC 6455.
constexpr unsigned final_bit = 0x80;
constexpr unsigned extension_bits = 0x70;
constexpr unsigned control_bit = 0x08;
constexpr unsigned xor_bit = 0x80;
constexpr unsigned longest_short_payload = 125;

constexpr std::size_t max_waiting_frames = 4096;

}  // namespace

bool MaskedFrames::take_head(std::string_view& input) {
  if (input.size() < 2) return false;
  const auto byte = [&](std::size_t index) -> unsigned { return static_cast<unsigned char>(input[index]); };
  const bool control = (byte(0) & control_bit) != 0;
  if ((byte(0) & extension_bits) != 0 || (byte(1) & xor_bit) != 0 || (control && byte(1) > longest_short_payload)) {
    throw Error(reason::unmaskable, "the server sent a WebSocket frame that is compressed, or not valid");
  }
  std::uint64_t length = byte(1);
  std::size_t size = 2;
  if (length > longest_short_payload) {
    size += length == longest_short_payload + 1 ? 2 : 8;
    length = 0;
    for (std::size_t i = 2; i < std::min(size, input.size()); ++i) length = length * 256 + byte(i);
  }
  if (input.size() < size + (control ? length : 0)) return false;

  Frame frame{std::string(input.substr(0, size)), control ? 0 : length};
  if (control) {
    std::string payload(input.substr(size, length));
    control_mask_.overwrite(payload, true);
    frame.head += payload;
  } else {
    ends_message_ = (byte(0) & final_bit) != 0;
  }
  payload_left_ = frame.unsent;
  input.remove_prefix(frame.head.size());
  frames_.push_back(std::move(frame));
  return true;
}

void MaskedFrames::send_cleared(std::string& out) {
  for (; !frames_.empty(); frames_.pop_front()) {
    Frame& frame = frames_.front();
    const std::size_t size = std::min<std::uint64_t>(frame.unsent, cleared_.size());
    out.append(std::exchange(frame.head, {})).append(cleared_, 0, size);
    cleared_.erase(0, size);
    frame.unsent -= size;
    if (frame.unsent > 0) break;
  }
  if (frames_.size() > max_waiting_frames) {
    throw Error(reason::unmaskable, "the server sent over 4096 WebSocket frames within what may be one secret");
  }
}

std::string MaskedFrames::feed(std::string_view bytes) {
  unread_ += bytes;
  std::string_view input = unread_;
  std::string out;
  while (payload_left_ > 0 ? !input.empty() : take_head(input)) {
    std::string payload(input.substr(0, payload_left_));
    input.remove_prefix(payload.size());
    payload_left_ -= payload.size();
    message_mask_.overwrite(payload, ends_message_ && payload_left_ == 0);
    cleared_ += payload;
    send_cleared(out);
  }
  unread_ = std::string(input);
  return out;
}

}  // namespace sandmoat::egress
