#include "host/net/websocket.hpp"

#include <thread>

#include <Poco/SHA1Engine.h>
#include <openssl/rand.h>

#include <sandmoat/base64.hpp>
#include <sandmoat/pause.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/streams.hpp>

#include "host/net/http_body.hpp"

namespace sandmoat::host::http {
namespace {

// A socket that polls as writable takes this much without waiting.
constexpr std::size_t max_sent_frame = 16'000;
constexpr std::size_t max_control_frame = 125;
constexpr int frame_send_buffer = 256 * KiB;
// Keeps proxies from closing a quiet connection, and finds a client that left while nothing of it was being read.
constexpr Duration ping_interval = std::chrono::seconds(20);

constexpr unsigned last_bit = 0x80;
constexpr unsigned mask_bit = 0x80;
constexpr std::uint16_t normal_closure = 1000;
constexpr std::uint16_t protocol_error = 1002;
constexpr std::uint16_t unsupported_data = 1003;
constexpr std::uint16_t server_failure = 1011;

std::uint64_t big_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (const char byte : bytes) number = number << 8U | static_cast<unsigned char>(byte);
  return number;
}

std::string two_bytes(std::size_t number) { return {static_cast<char>(number >> 8U), static_cast<char>(number)}; }

Error connection_broke() { return {code::unavailable, "the connection broke"}; }

}  // namespace

WebSocket::WebSocket(Poco::Net::HTTPSession& session, Side side, Duration idle)
    : WebSocket(session.socket(), side, idle) {
  Poco::Buffer<char> buffered(0);
  session.drainBuffer(buffered);
  if (!buffered.empty()) early_.assign(buffered.begin(), buffered.size());
  socket_.setSendBufferSize(frame_send_buffer);
  socket_.setNoDelay(true);
}

std::string WebSocket::new_key() { return to_base64(random_bytes(16)); }

std::string WebSocket::accept_for(const std::string& key) {
  Poco::SHA1Engine hash;
  hash.update(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
  const auto& digest = hash.digest();
  return to_base64(std::string(digest.begin(), digest.end()));
}

std::size_t WebSocket::receive(std::span<char> buffer) try {
  if (!early_.empty()) {
    const std::size_t size = early_.copy(buffer.data(), buffer.size());
    early_.erase(0, size);
    return size;
  }
  const auto decrypted = [this] {
    const std::scoped_lock lock(mutex_);
    return socket_.secure() && socket_.available() > 0;
  };
  for (bool last_wait = false; !decrypted() && !wait_for(descriptor(), POLLIN, static_cast<int>(idle_.count()));) {
    if (std::exchange(last_wait, sent_close_)) throw connection_broke();
  }
  const std::scoped_lock lock(mutex_);
  const int size = socket_.receiveBytes(buffer.data(), static_cast<int>(buffer.size()));
  if (size <= 0) throw connection_broke();
  return static_cast<std::size_t>(size);
} catch (const Poco::Exception&) {
  throw connection_broke();
}

std::string WebSocket::take(std::size_t size) {
  std::string bytes(size, '\0');
  for (std::span<char> rest = bytes; !rest.empty();) rest = rest.subspan(receive(rest));
  return bytes;
}

void WebSocket::unmask(std::span<char> bytes) {
  for (std::uint64_t at = frame_read_; char& byte : bytes.first(mask_.empty() ? 0 : bytes.size())) {
    byte = static_cast<char>(byte ^ mask_[at++ % 4]);
  }
  frame_read_ += bytes.size();
}

// Returns false at the end of the peer's half.
bool WebSocket::next_frame() {
  const std::string head = take(2);
  const auto first = static_cast<unsigned char>(head[0]);
  const auto second = static_cast<unsigned char>(head[1]);
  const auto opcode = static_cast<Opcode>(first & ~last_bit);
  const bool last = (first & last_bit) != 0;
  frame_read_ = 0;
  frame_size_ = second & ~mask_bit;
  if (frame_size_ > max_control_frame) frame_size_ = big_endian(take(frame_size_ == max_control_frame + 1 ? 2 : 8));
  mask_ = take((second & mask_bit) != 0 ? 4 : 0);
  if (mask_.empty() == (side_ == Side::server)) refuse(protocol_error, "a client masks its frames, and a server none");

  if (opcode == Opcode::close || opcode == Opcode::ping || opcode == Opcode::pong) {
    if (!last || frame_size_ > max_control_frame) refuse(protocol_error, "a control frame is too long");
    control(opcode, take(frame_size_));
    return !got_close_;
  }
  if (opcode != (in_message_ ? Opcode::more : Opcode::binary)) refuse(unsupported_data, "messages must be binary");
  in_message_ = !last;
  return opcode != Opcode::binary || !last || frame_size_ > 0;
}

void WebSocket::control(Opcode opcode, std::string payload) {
  unmask(payload);
  // To wait for room would stop the reading, and the peer may be waiting likewise.
  if (opcode == Opcode::ping && wait_for(descriptor(), POLLOUT, 0)) send(Opcode::pong, payload);
  if (opcode != Opcode::close) return;
  got_close_ = true;
  if (side_ == Side::server) return close(normal_closure, "");
  if (payload.size() >= 2 && big_endian(payload.substr(0, 2)) != normal_closure) {
    throw Error(code::unavailable, payload.size() > 2 ? payload.substr(2) : connection_broke().what());
  }
  answer_close();
}

// The server hangs up first, since it drops what it has not passed on when a client does.
void WebSocket::answer_close() {
  if (!got_close_ || !wrote_all_) return;
  close(normal_closure, "");
  wait_for(descriptor(), POLLRDHUP, -1);
}

void WebSocket::keep_pinging(const std::stop_token& stop) try {
  while (pause(ping_interval, stop)) {
    if (wait_for(descriptor(), POLLOUT, 0)) send(Opcode::ping, "");
  }
} catch (const Error&) {
  ::shutdown(descriptor(), SHUT_RDWR);
}

std::size_t WebSocket::read(std::span<char> buffer) {
  while (frame_read_ == frame_size_) {
    if (got_close_ || !next_frame()) return 0;
  }
  const std::size_t size = receive(buffer.first(std::min<std::uint64_t>(buffer.size(), frame_size_ - frame_read_)));
  unmask(buffer.first(size));
  return size;
}

void WebSocket::send(Opcode opcode, std::string_view payload) try {
  const std::string mask = side_ == Side::client ? random_bytes(4) : "";
  const std::size_t size = std::min(payload.size(), max_control_frame + 1);
  std::string frame{static_cast<char>(last_bit | static_cast<unsigned>(opcode)),
                    static_cast<char>(size | (mask.empty() ? 0 : mask_bit))};
  if (size > max_control_frame) frame += two_bytes(payload.size());
  frame.append(mask).append(payload);
  for (std::size_t at = 0; char& byte : std::span(frame).last(mask.empty() ? 0 : payload.size())) {
    byte = static_cast<char>(byte ^ mask[at++ % 4]);
  }
  if (!wait_for(descriptor(), POLLOUT, static_cast<int>(idle_.count()))) throw connection_broke();
  const std::scoped_lock lock(mutex_);
  if (sent_close_ && opcode == Opcode::binary) throw connection_broke();
  if (opcode == Opcode::close && sent_close_.exchange(true)) return;
  send_all(socket_, frame);
} catch (const Poco::Exception&) {
  throw connection_broke();
}

void WebSocket::write(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += max_sent_frame) {
    send(Opcode::binary, bytes.substr(at, max_sent_frame));
  }
}

void WebSocket::close_write() {
  if (side_ == Side::server) return close(normal_closure, "");
  send(Opcode::binary, "");
  wrote_all_ = true;
  answer_close();
}

void WebSocket::close(std::uint16_t status, std::string_view reason) {
  std::string payload = two_bytes(status).append(reason.substr(0, max_control_frame - 2));
  // A reason that is cut within a character is no UTF-8.
  std::replace_if(payload.begin() + 2, payload.end(), [](unsigned char c) { return c > '~'; }, '?');
  try {
    if (!sent_close_) send(Opcode::close, payload);
  } catch (const Error&) {
    ::shutdown(descriptor(), SHUT_RDWR);
  }
}

void WebSocket::refuse(std::uint16_t status, const std::string& reason) {
  close(status, reason);
  throw Error(code::invalid, reason);
}

void WebSocket::carry(Stream& inner) {
  const std::jthread pings([this](const std::stop_token& stop) { keep_pinging(stop); });
  const std::jthread inward([&] {
    try {
      bool listens = true;
      for_each_piece(*this, [&](std::string_view piece) {
        try {
          if (listens) inner.write(piece);
        } catch (const Error& error) {
          // A server may answer and stop reading, and its answer must still arrive.
          listens = false;
          if (error.code() == code::unauthorized) refuse(server_failure, error.what());
        }
      });
      inner.close_write();
      for (std::array<char, 1> byte{}; !got_close_;) {
        if (read(byte) > 0) refuse(protocol_error, "bytes came after the empty message");
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the client has been told, or has gone.
    }
    ::shutdown(descriptor(), SHUT_RDWR);
  });
  try {
    for_each_piece(inner, [&](std::string_view piece) { write(piece); });
    close_write();
  } catch (const std::exception& error) {
    close(server_failure, error.what());
  }
}

}  // namespace sandmoat::host::http
