#pragma once

#include <cstdint>
#include <deque>

#include <sandmoat/secret_mask.hpp>

namespace sandmoat::egress {

/// Masks the messages that a WebSocket's server sends, across their fragments. Every frame keeps its length and place.
class MaskedFrames {
 public:
  explicit MaskedFrames(Mask mask) : control_mask_(mask), message_mask_(std::move(mask)) {}

  /// Takes the next bytes from the server, and returns those for the client. Throws `unmaskable` for what it cannot
  /// read.
  std::string feed(std::string_view bytes);

 private:
  struct Frame {
    std::string head;      // With the payload, for a control frame.
    std::uint64_t unsent;  // Of its payload.
  };

  /// False if `input` does not hold the whole head yet.
  bool take_head(std::string_view& input);
  void send_cleared(std::string& out);

  Mask control_mask_;
  Mask message_mask_;
  std::string unread_;
  std::uint64_t payload_left_ = 0;  // Of the frame that is being read.
  bool ends_message_ = false;
  std::deque<Frame> frames_;  // The first waits for bytes that are yet to come, or that the mask holds back.
  std::string cleared_;       // Masked payload, for those frames.
};

}  // namespace sandmoat::egress
