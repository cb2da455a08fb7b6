#include "host/sandbox/link.hpp"

#include <algorithm>

#include "host/async/wait.hpp"
#include "protocol/wire/printable.hpp"

namespace sandmoat::host {
namespace {

// The guest may say what went wrong, but may not pass for the host by saying "unauthorized", for instance.
Error from_guest(const wire::Failure& failure) {
  constexpr std::array allowed{code::invalid,        code::forbidden, code::not_found,
                               code::conflict,       code::run_ended, code::no_space,
                               code::output_dropped, code::too_large, code::limit_reached};
  const bool known = std::ranges::find(allowed, failure.code) != allowed.end();
  return {known ? failure.code : code::sandbox_failed, wire::printable(failure.message.substr(0, 1024))};
}

Error no_answer() { return {code::sandbox_failed, "the sandbox did not answer in time"}; }

}  // namespace

Link::Link(Fd socket, Duration timeout, const std::stop_token& released, const std::stop_token& cancelled)
    : socket_(std::move(socket)),
      timeout_(timeout),
      released_(released),
      cancelled_(cancelled),
      on_release_(released, HangUp{socket_.get()}),
      on_cancel_(cancelled, HangUp{socket_.get()}) {}

Error Link::broken() const {
  if (released_.stop_requested()) return {code::run_ended, "the run has ended"};
  if (cancelled_.stop_requested()) return {code::unavailable, "the request was cancelled"};
  return {code::sandbox_failed, "the connection to the sandbox broke"};
}

bool Link::has_news(Duration limit) const { return wait_for(socket_.get(), POLLIN, static_cast<int>(limit.count())); }

Task<bool> Link::await_news(Duration limit) const { return until_ready(socket_.get(), Direction::read, limit); }

void Link::block_until(short events) const {
  if (!wait_for(socket_.get(), events, timeout_ == forever ? -1 : static_cast<int>(timeout_.count())))
    throw no_answer();
}

Task<> Link::wait_until(Direction wanted) const {
  const bool ready = co_await until_ready(socket_.get(), wanted, timeout_);
  if (!ready) throw no_answer();
}

std::optional<std::size_t> Link::try_read(std::span<char> buffer) {
  const ssize_t size = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  if (size < 0 || released_.stop_requested() || cancelled_.stop_requested()) throw broken();
  return static_cast<std::size_t>(size);
}

std::optional<std::string> Link::try_read_piece() {
  std::string piece(wire::chunk_size, '\0');
  const auto size = try_read(piece);
  if (!size) return std::nullopt;
  piece.resize(*size);
  return piece;
}

std::optional<wire::Frame> Link::try_receive() {
  while (!frame_ || filled_ < frame_->payload.size()) {
    const std::span<char> part = frame_ ? std::span<char>(frame_->payload) : std::span<char>(header_);
    const auto size = try_read(part.subspan(filled_));
    if (!size) return std::nullopt;
    if (*size == 0) throw broken();
    filled_ += *size;
    if (!frame_ && filled_ == header_.size()) {
      frame_ = wire::open_frame(header_, largest_reply_);
      filled_ = 0;
    }
  }
  filled_ = 0;
  wire::Frame whole = std::move(*frame_);
  frame_.reset();
  if (whole.type == wire::Type::failure) throw from_guest(wire::decode<wire::Failure>(whole));
  return whole;
}

std::optional<bool> Link::try_write(std::string_view& bytes) {
  while (!bytes.empty()) {
    const ssize_t size = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (size < 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(size));
  }
  return true;
}

wire::Frame Link::receive() {
  while (true) {
    if (auto frame = try_receive()) return std::move(*frame);
    block_until(POLLIN);
  }
}

Task<wire::Frame> Link::async_receive() {
  while (true) {
    if (auto frame = try_receive()) co_return std::move(*frame);
    co_await wait_until(Direction::read);
  }
}

void Link::send_frame(std::string_view frame) {
  std::optional<bool> taken;
  while (!(taken = try_write(frame))) block_until(POLLOUT);
  if (*taken) return;
  receive();  // A guest that hangs up on a request has usually said why.
  throw broken();
}

Task<bool> Link::write_all(std::string_view bytes) {
  while (true) {
    if (const auto taken = try_write(bytes)) co_return *taken;
    co_await wait_until(Direction::write);
  }
}

Task<> Link::async_send(std::string frame) {
  const bool taken = co_await write_all(frame);
  if (taken) co_return;
  co_await async_receive();  // A guest that hangs up on an upload has usually said why.
  throw broken();
}

Task<std::string> Link::async_read_raw() {
  while (true) {
    if (auto piece = try_read_piece()) co_return std::move(*piece);
    co_await wait_until(Direction::read);
  }
}

Task<> Link::async_write_raw(std::string bytes) {
  const bool taken = co_await write_all(bytes);
  if (!taken) throw broken();
}

}  // namespace sandmoat::host
