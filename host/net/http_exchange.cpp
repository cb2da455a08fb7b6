#include "host/net/http_exchange.hpp"

#include <Poco/DateTimeFormat.h>
#include <Poco/DateTimeFormatter.h>
#include <Poco/Net/HTTPResponse.h>

#include <sandmoat/http_helpers.hpp>
#include <sandmoat/text.hpp>

#include "host/net/http_body.hpp"
#include "host/net/http_tls.hpp"
#include "host/net/websocket.hpp"

namespace sandmoat::host::http {
namespace {

using namespace std::chrono_literals;

constexpr Duration max_head_time = 10s;
constexpr Duration max_linger_silence = 2s;
constexpr Duration max_linger_time = 5s;
// A text of up to this size is sent in one write with its head, so that the client wakes once.
constexpr std::size_t max_joined_text = 64 * KiB;

// How a client learns where a response's body ends.
enum class Framing : std::uint8_t { no_body, length, chunks, end_of_connection };

Framing framing_of(const Response& response, const Head& request) {
  if (response.status == 204 || response.status == 304) return Framing::no_body;
  if (!response.body || response.length) return Framing::length;
  return request.is_http_1_1 ? Framing::chunks : Framing::end_of_connection;
}

// An answer to HEAD may give a length and have no body.
std::uint64_t content_length(const Response& response, const Head& request) {
  if (response.length && (response.body || request.method == "HEAD")) return *response.length;
  return response.text.size();
}

// Takes the response's headers, which a stream would otherwise keep for as long as it lasts.
std::string response_head(Response& response, const Head& request, Framing framing, bool keep_alive) {
  Headers headers = std::exchange(response.headers, {});
  for (const char* ours : {"connection", "content-length", "date", "transfer-encoding"}) headers.erase(ours);
  headers["Connection"] = keep_alive ? "Keep-Alive" : "Close";
  headers["Date"] = Poco::DateTimeFormatter::format(Poco::Timestamp(), Poco::DateTimeFormat::HTTP_FORMAT);
  if (framing == Framing::chunks) headers["Transfer-Encoding"] = "chunked";
  if (framing == Framing::length) headers["Content-Length"] = std::to_string(content_length(response, request));
  const std::string& reason =
      Poco::Net::HTTPResponse::getReasonForStatus(static_cast<Poco::Net::HTTPResponse::HTTPStatus>(response.status));
  return format_head("HTTP/1.1 " + std::to_string(response.status) + " " + reason, headers);
}

// The answer to a request that no handler gets, because its head cannot be read. `cause` is one of the parser's own
// phrases, which hold nothing that the client sent and nothing that JSON would escape.
Response malformed_request(const std::string& cause) {
  Response response{.status = 400};
  response.headers["content-type"] = "application/problem+json";
  response.text = std::string(R"({"type":"about:blank","title":"Bad Request","status":400,"code":")") + code::invalid +
                  R"(","detail":")" + cause + "\"}\n";
  return response;
}

Task<> read_piece(Body* body, std::string* piece) { *piece = co_await body->next(); }

// The requests of one connection.
class Conversation {
 public:
  Conversation(Connection& connection, const ServerSettings& server)
      : connection_(connection),
        socket_(*connection.socket()),
        server_(server),
        head_timeout_(std::min(server.idle, max_head_time)) {}

  Task<> run() {
    if (server_.tls != nullptr) co_await shake_hands();
    for (Duration silence = head_timeout_;; silence = server_.idle) {
      if (unread_.empty()) unread_ = co_await socket_.read(silence);
      if (unread_.empty()) co_return;
      const bool keep_alive = co_await exchange();
      if (!keep_alive) co_return;
    }
  }

 private:
  // OpenSSL's memory is taken only when the client has sent something.
  Task<> shake_hands() {
    const Deadline deadline(head_timeout_);
    const bool has_begun = co_await until_ready(socket_.descriptor(), Direction::read, deadline.left());
    if (!has_begun) throw TimedOut();
    connection_.set_phase(Connection::Phase::handshake);
    co_await socket_.start_tls(server_session(server_.tls), deadline.left());
    connection_.set_phase(Connection::Phase::idle);
  }

  // Sends what a client may have asked for without a key. The connection counts as stalled only if the socket's buffer
  // is full, which these short texts do not bring about for a client that reads its answers.
  Task<> send_text(std::string_view text) {
    const Connection::Phase before = connection_.phase();
    const std::function<void()> on_wait = [this] { connection_.set_phase(Connection::Phase::unread_answer); };
    co_await socket_.write(text, server_.idle, on_wait);
    connection_.set_phase(before);
  }

  // Reads and answers one request. Returns whether another may follow.
  Task<bool> exchange() {
    IncomingBody upload(connection_.socket(), Parser(Parser::Expect::request, std::exchange(unread_, {})),
                        server_.idle);
    Head head;
    Response response;
    try {
      head = co_await read_head(&upload.parser());
    } catch (const Error& error) {
      if (error.code() != code::invalid) throw;
      response = malformed_request(error.what());
    }
    if (connection_.phase() == Connection::Phase::dropped) co_return false;

    std::stop_source stop = connection_.begin_request();
    server_.count_requests(1);
    ScopeGuard under_way([this] { server_.count_requests(-1); });
    ScopeGuard on_failure([&stop] { stop.request_stop(); });
    const std::string websocket_key = value_of(head.headers, "sec-websocket-key");
    if (!head.method.empty()) response = co_await call_handler(&head, &upload, stop.get_token());
    if (response.status == 101) {
      co_await upgrade(websocket_key, upload.parser().take_rest(), &dynamic_cast<Duplex&>(*response.body), stop);
      co_return false;
    }

    const bool drained = upload.parser().finished();
    const bool keep_alive = drained && head.keep_alive && head.is_http_1_1;
    co_await respond(&response, &head, keep_alive);
    stop = std::stop_source(std::nostopstate);
    connection_.end_request();
    response.body.reset();
    under_way.reset();
    connection_.set_phase(Connection::Phase::idle);

    if (drained) unread_ = upload.parser().take_rest();
    if (!keep_alive) socket_.close_write();
    if (!keep_alive && (!drained || !unread_.empty())) co_await linger();
    co_return keep_alive;
  }

  Task<Head> read_head(Parser* parser) {
    const Deadline deadline(head_timeout_);
    while (true) {
      if (std::optional<Head> head = parser->take_head()) co_return std::move(*head);
      connection_.set_phase(Connection::Phase::slow_head);
      parser->feed(co_await socket_.read(deadline.left()));
    }
  }

  // The handler gets the head's target and headers.
  Task<Response> call_handler(Head* head, IncomingBody* upload, std::stop_token stop) {
    const bool waits_for_consent = head->is_http_1_1 && lower(value_of(head->headers, "expect")) == "100-continue";
    if (waits_for_consent) co_await send_text("HTTP/1.1 100 Continue\r\n\r\n");
    Request request;
    request.method = head->method;
    request.target = std::move(head->target);
    request.headers = std::move(head->headers);
    request.body = head->chunked || head->length ? upload : nullptr;
    request.stop = std::move(stop);
    request.source = connection_.socket()->peer_address();
    co_return co_await server_.handler(std::move(request));
  }

  Task<> upgrade(std::string key, std::string early, Duplex* inner, std::stop_source stop) {
    const std::string acceptance = websocket_acceptance(key);
    co_await socket_.write(acceptance, server_.idle);
    WebSocket websocket(connection_.socket(), early, Side::server, server_.idle);
    co_await websocket.carry(inner, std::move(stop));
  }

  Task<> respond(Response* response, const Head* request, bool keep_alive) {
    const Framing framing = framing_of(*response, *request);
    const bool sends_body = framing != Framing::no_body && request->method != "HEAD";
    {
      std::string first = response_head(*response, *request, framing, keep_alive);
      if (sends_body && response->text.size() <= max_joined_text) first += std::exchange(response->text, {});
      Task<> sending = response->body ? socket_.write(first, server_.idle) : send_text(first);
      co_await sending;
    }
    if (!sends_body) co_return;
    if (!response->body) co_return co_await send_text(response->text);
    if (response->length) co_return co_await send_download(response->body.get(), *response->length);
    try {
      co_await send_stream(response->body.get(), framing == Framing::chunks);
    } catch (...) {
      // Closing in the middle of a body is how HTTP says that a response failed, unless closing is what ends the body.
      if (framing == Framing::end_of_connection) socket_.reset_on_close();
      throw;
    }
  }

  Task<> send_stream(Body* body, bool chunked) {
    for (bool ended = false; !ended;) {
      std::string piece = co_await body->next();
      ended = piece.empty();
      if (chunked) piece = format_chunk(piece);
      co_await socket_.write(piece, server_.idle);
    }
  }

  // A download's next piece is made on another thread while this one is sent. A stream is not read ahead like this,
  // because its next piece may be long in coming, and little of it may be lost with the connection.
  Task<> send_download(Body* body, std::uint64_t length) {
    std::string piece = co_await body->next();
    while (!piece.empty() && piece.size() <= length) {
      length -= piece.size();
      std::string following;
      std::vector<Task<>> both;
      both.push_back(read_piece(body, &following));
      both.push_back(socket_.write(piece, server_.idle));
      co_await when_all(std::move(both));
      piece = std::move(following);
    }
    if (!piece.empty() || length > 0) throw Error(code::internal, "a response's body is not as long as it said");
  }

  // Closing with input unread resets the connection, which can destroy the answer before the client has read it.
  Task<> linger() {
    const Deadline deadline(max_linger_time);
    for (bool open = true; open;) {
      const std::string ignored = co_await socket_.read(std::min(deadline.left(), max_linger_silence));
      open = !ignored.empty();
    }
  }

  Connection& connection_;
  Socket& socket_;
  const ServerSettings& server_;
  Duration head_timeout_;  // For a handshake, for the first byte of the first request, and for each whole head.
  std::string unread_;     // The start of the next request.
};

}  // namespace

Task<> serve_connection(Connection* connection, const ServerSettings* server) {
  Conversation conversation(*connection, *server);
  co_await conversation.run();
}

}  // namespace sandmoat::host::http
