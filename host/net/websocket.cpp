#include "host/net/websocket.hpp"

#include <sandmoat/descriptors.hpp>

namespace sandmoat::host::http {
namespace {

// Keeps proxies from closing a quiet connection, and finds a client that left while nothing of it was being read.
constexpr Duration ping_interval = std::chrono::seconds(20);

Error connection_broke() { return {code::unavailable, "the connection broke"}; }

}  // namespace

WebSocket::WebSocket(std::shared_ptr<Socket> socket, std::string_view early, Side side, Duration idle)
    : socket_(std::move(socket)), side_(side), idle_(idle), decoder_(side), encoder_(side) {
  decoder_.feed(early);
}

Task<std::string> WebSocket::next() {
  const FrameDecoder::Content& content = decoder_.content();
  while (content.bytes.empty() && !content.ended && !got_close_) co_await receive();
  co_return std::exchange(decoder_.content().bytes, {});
}

// Acts on what the decoder has found, or else gives it more input.
Task<> WebSocket::receive() {
  FrameDecoder::Content& content = decoder_.content();
  if (content.fault) co_return co_await refuse(*content.fault);
  if (content.closure) co_return co_await on_closure(*content.closure);
  if (content.ping) {
    {
      const std::scoped_lock lock(mutex_);
      unanswered_ping_ = std::exchange(content.ping, std::nullopt);
    }
    // Waiting for room or for a turn would stop the reading, while the peer may be waiting for us to read.
    if (wait_for(socket_->descriptor(), POLLOUT, 0) && try_take_turn()) co_await send_in_turn(Frame::pong, "", 0);
  }
  std::string().swap(content.bytes);  // It is empty, but may hold memory.
  const bool closed_before = sent_close_;
  try {
    const std::string input = co_await socket_->read(idle_);
    if (input.empty()) throw connection_broke();
    decoder_.feed(input);
  } catch (const TimedOut&) {
    // A peer may be quiet for any time, until our half has been closed.
    if (closed_before) throw;
  }
}

Task<> WebSocket::on_closure(Closure closure) {
  if (side_ == Side::client && closure.status != Closure::normal) {
    throw closure.reason.empty() ? connection_broke() : Error(code::unavailable, closure.reason);
  }
  got_close_ = true;
  if (side_ == Side::client) co_return co_await finish_half();
  co_await close_write();
}

Task<> WebSocket::refuse(Closure fault) {
  co_await close(fault);
  throw Error(code::invalid, fault.reason);
}

bool WebSocket::try_take_turn() {
  const std::scoped_lock lock(mutex_);
  return !std::exchange(sending_, true);
}

// Sends a frame and any pong that is due, and ends the caller's turn.
Task<> WebSocket::send_in_turn(Frame frame, std::string payload, std::uint16_t status) {
  try {
    std::string bytes;
    if (frame == Frame::message && sent_close_) throw connection_broke();
    if (frame == Frame::message) bytes = encoder_.message(payload);
    if (frame == Frame::ping) bytes = encoder_.ping();
    if (frame == Frame::close && !sent_close_.exchange(true)) bytes = encoder_.close({status, payload});
    do {
      co_await socket_->write(bytes, idle_);
      const std::scoped_lock lock(mutex_);
      bytes = unanswered_ping_ ? encoder_.pong(*unanswered_ping_) : "";
      unanswered_ping_.reset();
      sending_ = !bytes.empty();
    } while (!bytes.empty());
  } catch (...) {
    socket_->shut_down();  // Nothing may follow half a frame.
    std::unique_lock lock(mutex_);
    sending_ = false;
    lock.unlock();
    turn_ended_.notify_all();
    throw;
  }
  turn_ended_.notify_all();
}

Task<> WebSocket::send(Frame frame, std::string payload, std::uint16_t status) {
  const std::function<bool()> has_turn = [this] { return try_take_turn(); };
  if (!has_turn()) co_await turn_ended_.wait_until(has_turn);
  co_await send_in_turn(frame, std::move(payload), status);
}

Task<> WebSocket::write(std::string bytes) {
  // Other clients limit the size of a message, often to 1 MiB.
  constexpr std::size_t max_message = 64 * KiB;
  for (std::size_t at = 0; at < bytes.size(); at += max_message) {
    co_await send(Frame::message, bytes.substr(at, max_message));
  }
}

Task<> WebSocket::close_write() {
  const Closure normal;
  if (side_ == Side::server) co_return co_await close(normal);
  co_await send(Frame::message, "");
  co_await finish_half();
}

// When both halves have ended, the client answers the server's close frame. It then waits for the server to hang up,
// because a server whose client hangs up drops what it has not yet passed on.
Task<> WebSocket::finish_half() {
  if (--open_halves_ != 0) co_return;
  const Closure normal;
  co_await close(normal);
  try {
    for (bool open = true; open;) {
      const std::string ignored = co_await socket_->read(forever);
      open = !ignored.empty();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that too is a hang-up.
  }
}

Task<> WebSocket::close(Closure closure) {
  try {
    if (!sent_close_) co_await send(Frame::close, closure.reason, closure.status);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the socket has been shut down, which tells the reader.
  }
}

Task<> WebSocket::carry(Duplex* inner, std::stop_source stop) {
  std::vector<Task<>> parts;
  parts.push_back(carry_inward(inner, stop));
  parts.push_back(carry_outward(inner));
  parts.push_back(keep_pinging(stop.get_token()));
  co_await when_all(std::move(parts));
}

Task<> WebSocket::carry_inward(Duplex* inner, std::stop_source stop) {
  const ScopeGuard end_the_others([this, &stop] {
    socket_->shut_down();
    stop.request_stop();
  });
  for (bool listening = true;;) {
    std::string piece = co_await next();
    if (piece.empty()) break;
    std::optional<Closure> refusal;
    try {
      if (listening) co_await inner->write(std::move(piece));
    } catch (const Error& error) {
      // A program may answer and stop reading, and its answer must still arrive.
      listening = false;
      if (error.code() == code::unauthorized) refusal = Closure{Closure::server_failure, error.what()};
    }
    if (refusal) co_await refuse(*refusal);
  }
  co_await inner->close_write();
  while (!got_close_) co_await receive();
}

Task<> WebSocket::carry_outward(Duplex* inner) {
  Closure closure;
  try {
    while (true) {
      std::string piece = co_await inner->next();
      if (piece.empty()) break;
      co_await write(std::move(piece));
    }
  } catch (const std::exception& error) {
    closure.status = Closure::server_failure;
    closure.reason = error.what();
  }
  co_await close(closure);
}

Task<> WebSocket::keep_pinging(std::stop_token stop) {
  while (true) {
    const bool due = co_await sleep_for(ping_interval, stop);
    if (!due) co_return;
    if (wait_for(socket_->descriptor(), POLLOUT, 0)) co_await send(Frame::ping, "");
  }
}

}  // namespace sandmoat::host::http
