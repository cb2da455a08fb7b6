#include "host/sandbox/link.hpp"

#include <algorithm>

#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

// The guest may say what went wrong, but may not pass for the host by saying "unauthorized", for instance.
Error from_guest(const wire::Failure& failure) {
  constexpr std::array allowed{code::invalid,        code::forbidden, code::not_found,
                               code::conflict,       code::run_ended, code::no_space,
                               code::output_dropped, code::too_large, code::limit_reached};
  const bool known = std::ranges::find(allowed, failure.code) != allowed.end();
  return {known ? failure.code : code::sandbox_failed, printable(failure.message.substr(0, 1024))};
}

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

void Link::await(short events) const {
  if (!wait_for(socket_.get(), events, static_cast<int>(timeout_.count()))) {
    throw Error(code::sandbox_failed, "the sandbox did not answer in time");
  }
}

std::size_t Link::read(std::span<char> buffer) {
  while (true) {
    const ssize_t size = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
      await(POLLIN);
    } else if (size < 0 || released_.stop_requested() || cancelled_.stop_requested()) {
      throw broken();
    } else {
      return static_cast<std::size_t>(size);
    }
  }
}

void Link::fill(std::span<char> buffer) {
  while (!buffer.empty()) {
    const std::size_t size = read(buffer);
    if (size == 0) throw broken();
    buffer = buffer.subspan(size);
  }
}

bool Link::try_write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(size));
    } else if (errno == EAGAIN || errno == EINTR) {
      await(POLLOUT);
    } else {
      return false;
    }
  }
  return true;
}

void Link::write(std::string_view bytes) {
  if (!try_write(bytes)) throw broken();
}

void Link::send_frame(std::string_view frame) {
  if (try_write(frame)) return;
  receive();  // A guest that hangs up on an upload has usually said why.
  throw broken();
}

void Link::send_data(std::string_view bytes) { send_frame(wire::frame(wire::Type::data, bytes)); }

wire::Frame Link::receive() {
  std::array<char, wire::header_size> header{};
  fill(header);
  wire::Frame frame = wire::open_frame(header, wire::max_reply);
  fill(frame.payload);
  if (frame.type == wire::Type::failure) throw from_guest(wire::decode<wire::Failure>(frame));
  return frame;
}

}  // namespace sandmoat::host
