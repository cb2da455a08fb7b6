#include "host/net/websocket_codec.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <list>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <openssl/sha.h>

#include <sandmoat/base64.hpp>
#include <sandmoat/random.hpp>

#include "host/net/http_parser.hpp"

namespace sandmoat::host::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace websocket = beast::websocket;

using Steps = std::list<std::function<void()>>;

// Beast's handlers can only be moved, and std::function needs something that can be copied.
template <class Function>
std::function<void()> as_step(Function function) {
  return [shared = std::make_shared<Function>(std::move(function))] { (*shared)(); };
}

// An Asio executor that only collects Beast's steps, so that they can run on whichever thread feeds it.
struct StepCollector {
  template <class Function>
  void execute(Function function) const {
    steps->push_back(as_step(std::move(function)));
  }
  // Each Beast stream makes a timer, which needs a context. No timer is ever set, so nothing runs this one.
  static asio::execution_context& query(asio::execution::context_t /*property*/) {
    static asio::io_context context;
    return context;
  }
  static constexpr asio::execution::blocking_t query(asio::execution::blocking_t /*property*/) {
    return asio::execution::blocking_t::never;
  }
  bool operator==(const StepCollector&) const = default;

  Steps* steps;
};

// What Beast has in place of a socket.
// NOLINTBEGIN(misc-no-recursion): each of Beast's handlers starts the next operation, but never runs inside it.
struct MemoryStream {
  using executor_type = StepCollector;
  executor_type get_executor() { return {&steps}; }

  template <class Buffers>
  std::size_t read_some(const Buffers& buffers, beast::error_code& error) {
    error = input.empty() ? beast::error_code(asio::error::eof) : beast::error_code();
    const std::size_t size = asio::buffer_copy(buffers, asio::buffer(input));
    input.remove_prefix(size);
    return size;
  }

  template <class Buffers>
  std::size_t write_some(const Buffers& buffers, beast::error_code& error) {
    error = {};
    const std::size_t before = output.size();
    for (const asio::const_buffer part : beast::buffers_range_ref(buffers)) {
      output.append(static_cast<const char*>(part.data()), part.size());
    }
    return output.size() - before;
  }

  // Beast demands these two, and does not call them.
  template <class Buffers>
  std::size_t read_some(const Buffers& buffers);
  template <class Buffers>
  std::size_t write_some(const Buffers& buffers);

  template <class Buffers, class Handler>
  void async_read_some(const Buffers& buffers, Handler handler) {
    waiting_read = as_step([this, buffers, done = std::move(handler)]() mutable {
      beast::error_code error;
      const std::size_t size = read_some(buffers, error);
      done(error, size);
    });
  }

  // Only the decoder writes in this way. Its own answers to pings and closures are dropped.
  template <class Buffers, class Handler>
  void async_write_some(const Buffers& buffers, Handler handler) {
    steps.push_back(as_step(std::bind_front(std::move(handler), beast::error_code(), asio::buffer_size(buffers))));
  }

  // Lets Beast work until it needs more input than there is.
  void run() {
    while (!steps.empty() || (waiting_read && !input.empty())) {
      if (steps.empty()) steps.push_back(std::exchange(waiting_read, nullptr));
      steps.front()();
      steps.pop_front();
    }
  }

  std::string_view input;
  std::string output;
  Steps steps;
  std::function<void()> waiting_read;
};

// Beast finds these three by their names.
[[maybe_unused]] void beast_close_socket(MemoryStream& /*stream*/) {}
void teardown(beast::role_type /*role*/, MemoryStream& /*stream*/, beast::error_code& error) { error = {}; }
template <class Handler>
void async_teardown(beast::role_type /*role*/, MemoryStream& stream, Handler handler) {
  stream.steps.push_back(as_step(std::bind_front(std::move(handler), beast::error_code())));
}
// NOLINTEND(misc-no-recursion)

using BeastStream = websocket::stream<MemoryStream, false>;

// A Beast stream works only after a handshake. The real one has been done as ordinary HTTP, so this acts one out.
void open_in_memory(BeastStream& stream, Side side) {
  std::string answer;
  if (side == Side::client) {
    stream.set_option(websocket::stream_base::decorator([&](websocket::request_type& request) {
      answer = websocket_acceptance(request[beast::http::field::sec_websocket_key]);
      stream.next_layer().input = answer;
    }));
    stream.handshake("memory", "/");
  } else {
    websocket::request_type request(beast::http::verb::get, "/", 11);
    request.set(beast::http::field::host, "memory");
    request.set(beast::http::field::connection, "upgrade");
    request.set(beast::http::field::upgrade, "websocket");
    request.set(beast::http::field::sec_websocket_version, "13");
    request.set(beast::http::field::sec_websocket_key, new_websocket_key());
    stream.accept(request);
  }
  stream.next_layer().input = {};
  stream.next_layer().output.clear();
}

std::string take_output(BeastStream& stream) { return std::exchange(stream.next_layer().output, {}); }

Closure not_binary() { return {Closure::unsupported_data, "messages must be binary"}; }

Closure fault_of(const beast::error_code& error) {
  const bool wrong_kind = error == websocket::error::bad_opcode || error == websocket::error::bad_continuation ||
                          error == websocket::error::bad_data_frame || error == websocket::error::bad_frame_payload;
  return wrong_kind ? not_binary() : Closure{Closure::protocol_error, error.message()};
}

}  // namespace

struct FrameEncoder::State {
  Side side = Side::client;
  BeastStream stream;
};

FrameEncoder::FrameEncoder(Side side) : state_(std::make_unique<State>()) {
  state_->side = side;
  open_in_memory(state_->stream, side);
  state_->stream.binary(true);
  state_->stream.auto_fragment(false);
}

FrameEncoder::~FrameEncoder() = default;

std::string FrameEncoder::message(std::string_view bytes) {
  constexpr std::size_t max_frame_header = 14;
  state_->stream.next_layer().output.reserve(bytes.size() + max_frame_header);
  state_->stream.write(asio::const_buffer(bytes.data(), bytes.size()));
  return take_output(state_->stream);
}

std::string FrameEncoder::ping() {
  state_->stream.ping({});
  return take_output(state_->stream);
}

std::string FrameEncoder::pong(std::string_view payload) {
  state_->stream.pong(websocket::ping_data(payload.data(), payload.size()));
  return take_output(state_->stream);
}

std::string FrameEncoder::close(const Closure& closure) {
  std::string reason = closure.reason.substr(0, websocket::reason_string::static_capacity);
  // A reason must be UTF-8, which it would not be if it was cut within a character.
  std::ranges::replace_if(reason, [](unsigned char c) { return c > '~'; }, '?');
  // Closing uses a stream up, and pings and pongs go on for as long as the peer's half is open.
  BeastStream disposable;
  open_in_memory(disposable, state_->side);
  beast::error_code no_reply;
  disposable.close(websocket::close_reason(static_cast<websocket::close_code>(closure.status), reason), no_reply);
  return take_output(disposable);
}

struct FrameDecoder::State {
  // NOLINTBEGIN(misc-no-recursion): the handler never runs inside `read_more`.
  void read_more() {
    stream.async_read_some(asio::mutable_buffer(buffer.data(), buffer.size()),
                           [this](const beast::error_code& error, std::size_t size) { on_read(error, size); });
  }

  void on_read(const beast::error_code& error, std::size_t size) {
    if (error == websocket::error::closed) {
      const websocket::close_reason& given = stream.reason();
      content.closure = {given ? given.code : Closure::normal, std::string(given.reason.data(), given.reason.size())};
    } else if (error) {
      content.fault = fault_of(error);
    } else if (stream.got_text()) {
      content.fault = not_binary();
    } else if (content.ended && size > 0) {
      content.fault = {Closure::protocol_error, "bytes came after the empty message"};
    } else {
      content.bytes.append(buffer.data(), size);
      content.ended |= size == 0 && !in_message;
      in_message = !stream.is_message_done();
      read_more();
    }
  }
  // NOLINTEND(misc-no-recursion)

  Content content;
  bool in_message = false;  // Some bytes of an unfinished message have been read.
  std::array<char, 2048> buffer{};
  BeastStream stream;
};

FrameDecoder::FrameDecoder(Side side) : state_(std::make_unique<State>()) {
  open_in_memory(state_->stream, side);
  state_->stream.read_message_max(0);  // A message is passed on piece by piece, so its size needs no limit.
  state_->stream.control_callback([this](websocket::frame_type type, beast::string_view payload) {
    if (type == websocket::frame_type::ping) content().ping = std::string(payload);
  });
  state_->read_more();
}

FrameDecoder::~FrameDecoder() = default;

void FrameDecoder::feed(std::string_view input) {
  MemoryStream& memory = state_->stream.next_layer();
  memory.input = input;
  content().bytes.reserve(content().bytes.size() + input.size());
  memory.run();
  memory.input = {};
}

FrameDecoder::Content& FrameDecoder::content() { return state_->content; }

std::string new_websocket_key() { return to_base64(random_bytes(16)); }

std::string websocket_acceptance(std::string_view key) {
  const std::string salted = std::string(key) + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  ::SHA1(reinterpret_cast<const unsigned char*>(salted.data()), salted.size(), digest.data());
  return format_head("HTTP/1.1 101 Switching Protocols",
                     {{"Connection", "Upgrade"},
                      {"Upgrade", "websocket"},
                      {"Sec-WebSocket-Accept", to_base64(std::string(digest.begin(), digest.end()))}});
}

}  // namespace sandmoat::host::http
