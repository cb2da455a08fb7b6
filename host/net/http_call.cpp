#include "host/net/http_call.hpp"

#include <netinet/tcp.h>

#include <Poco/Net/SSLException.h>
#include <Poco/Net/SecureStreamSocket.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;

Poco::Timespan as_timespan(Duration length) { return {std::chrono::microseconds(length).count()}; }

}  // namespace

void set_client_options(int socket) {
  const auto set = [socket](int level, int option, int value) {
    ::setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // A call may be quiet for hours, but must not wait that long for a server whose machine has died.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
}

std::string host_header(const std::string& host, std::uint16_t port) {
  const std::string name = host.find(':') == std::string::npos ? host : "[" + host + "]";
  return port == 80 || port == 443 ? name : name + ":" + std::to_string(port);
}

Unsent unsent(const std::string& url, const std::string& cause) {
  const bool distrusted = cause.find("certificate verify failed") != std::string::npos ||
                          cause.starts_with(net::CertificateValidationException().name());
  const char* hint = distrusted ? ". A command takes a private CA from SANDMOAT_CA_FILE" : "";
  return {distrusted ? code::unauthorized : code::unavailable,
          "cannot reach the server at " + url + ": " + cause + hint};
}

net::StreamSocket dial(const std::string& host, std::uint16_t port, Duration limit) {
  net::StreamSocket socket;
  socket.connect(net::SocketAddress(host, port), as_timespan(limit));
  set_client_options(socket.impl()->sockfd());
  return socket;
}

net::StreamSocket secure(net::StreamSocket socket, const net::Context::Ptr& tls, const std::string& name,
                         Duration limit) {
  socket.setReceiveTimeout(as_timespan(limit));  // For the handshake alone.
  net::SecureStreamSocket secured = net::SecureStreamSocket::attach(socket, name, tls);
  // Poco lets a handshake that has timed out finish later, and takes the lack of a certificate for a matching name.
  if (!secured.havePeerCertificate()) throw Poco::TimeoutException("the TLS handshake did not finish");
  secured.verifyPeerCertificate(name);
  secured.setReceiveTimeout(Poco::Timespan());
  return secured;
}

void Call::HangUp::operator()() const { ::shutdown(socket, SHUT_RDWR); }

Call::Call(const net::StreamSocket& connected, const std::stop_token& stop, Keeper keep)
    : socket_(connected),
      stop_(stop),
      on_stop_(std::in_place, stop, HangUp{connected.impl()->sockfd()}),
      keep_(std::move(keep)) {}

Call::~Call() {
  on_stop_.reset();
  if (keep_ && reusable_ && parser_.finished() && parser_.take_rest().empty() && !stop_.stop_requested()) {
    keep_(socket_);
  }
}

Head Call::exchange(const HttpRequest& request, const std::string& target, Headers defaults) {
  const auto given = [&request](const std::string& name) {
    return std::ranges::any_of(request.headers, [&](const auto& header) { return lower(header.first) == lower(name); });
  };
  Headers headers = std::move(defaults);
  const bool chunked = request.body != nullptr && !given("Content-Length");
  if (chunked) headers["Transfer-Encoding"] = "chunked";
  std::erase_if(headers, [&](const auto& header) { return given(header.first); });
  headers.insert(request.headers.begin(), request.headers.end());
  send(format_head(request.method + " " + target + " HTTP/1.1", headers));
  const bool sent = request.body == nullptr || send_body(*request.body, chunked);

  const bool bodiless = request.method == "HEAD" || request.method == "CONNECT";
  for (int interim = 0; interim <= max_interim_responses; ++interim) {
    Head head = receive_head(bodiless ? Parser::Expect::response_without_body : Parser::Expect::response);
    if (head.status < 200) continue;
    reusable_ = sent && head.keep_alive;
    return head;
  }
  throw Poco::IOException("it gave no final answer");
}

void Call::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const int sent = socket_.sendBytes(bytes.data(), static_cast<int>(bytes.size()));
    if (sent <= 0) throw Poco::IOException("the connection closed");
    bytes.remove_prefix(static_cast<std::size_t>(sent));
  }
}

// Returns whether all of it was sent. If not, the server's answer, or the lack of one, says why.
bool Call::send_body(Reader& body, bool chunked) try {
  std::string buffer(64 * KiB, '\0');
  // A server that refuses an upload says so at once, and then ends its half of the connection.
  while (!wait_for(socket_.impl()->sockfd(), POLLRDHUP, 0)) {
    const std::string_view piece(buffer.data(), body.read(buffer));
    send(chunked ? format_chunk(piece) : piece);
    if (piece.empty()) return true;
  }
  return false;
} catch (const Poco::Exception&) {
  return false;
}

void Call::receive() {
  std::array<char, 64 * KiB> buffer;  // Not cleared, since only what was read is used.
  const int size = socket_.receiveBytes(buffer.data(), static_cast<int>(buffer.size()));
  if (size < 0) throw Poco::TimeoutException();  // That is how a TLS socket reports one.
  parser_.feed(std::string(buffer.data(), static_cast<std::size_t>(size)));
}

Head Call::receive_head(Parser::Expect expected) try {
  parser_ = Parser(expected, parser_.take_rest());
  while (true) {
    if (std::optional<Head> head = parser_.take_head()) return std::move(*head);
    receive();
  }
} catch (const Error& error) {
  throw Poco::IOException(std::string("it gave no HTTP answer: ") + error.what());
}

std::string Call::next_piece() try {
  while (true) {
    std::string piece = parser_.take_body();
    if (!piece.empty() || parser_.finished()) return piece;
    receive();
  }
} catch (const Poco::TimeoutException&) {
  parser_.fail("the body stopped arriving");
} catch (const Poco::Exception& error) {
  parser_.fail("the body was cut short: " + error.displayText());
}

}  // namespace sandmoat::host::http
