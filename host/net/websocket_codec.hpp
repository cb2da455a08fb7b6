#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

/// The frames of RFC 6455, apart from any connection. Beast makes and parses them.
///
/// For Beast a close frame ends both directions, while for us it ends only its sender's half. So each direction has a
/// Beast stream of its own, which works on memory.
namespace sandmoat::host::http {

enum class Side : std::uint8_t { client, server };

/// The content of a close frame.
struct Closure {
  static constexpr std::uint16_t normal = 1000;
  static constexpr std::uint16_t protocol_error = 1002;
  static constexpr std::uint16_t unsupported_data = 1003;
  static constexpr std::uint16_t server_failure = 1011;

  std::uint16_t status = normal;
  std::string reason;
};

/// Makes the frames that `side` sends.
class FrameEncoder {
 public:
  explicit FrameEncoder(Side side);
  ~FrameEncoder();

  std::string message(std::string_view bytes);
  std::string ping();
  std::string pong(std::string_view payload);
  std::string close(const Closure& closure);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Parses the frames that `side` receives.
class FrameDecoder {
 public:
  /// What the frames have held so far. The caller takes `bytes` and `ping` away.
  struct Content {
    std::string bytes;
    std::optional<std::string> ping;  ///< The payload of the latest one.
    bool ended = false;               ///< An empty message came.
    std::optional<Closure> closure;   ///< The peer's close frame.
    std::optional<Closure> fault;     ///< What to tell a peer that broke the protocol after `bytes`.
  };

  explicit FrameDecoder(Side side);
  ~FrameDecoder();

  /// Ignores whatever follows a closure or a fault.
  void feed(std::string_view input);
  Content& content();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A value for `Sec-WebSocket-Key`.
std::string new_websocket_key();
/// The head with which a server accepts a handshake that has this key.
std::string websocket_acceptance(std::string_view key);

}  // namespace sandmoat::host::http
