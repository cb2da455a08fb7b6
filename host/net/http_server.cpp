#include <sys/epoll.h>

#include <map>
#include <mutex>
#include <sstream>
#include <thread>

#include <Poco/Net/HTTPRequestHandler.h>
#include <Poco/Net/HTTPRequestHandlerFactory.h>
#include <Poco/Net/HTTPServer.h>
#include <Poco/Net/HTTPServerRequestImpl.h>
#include <Poco/Net/HTTPServerResponse.h>
#include <Poco/Net/HTTPServerSession.h>
#include <Poco/Net/NetException.h>
#include <Poco/Net/SecureServerSocket.h>
#include <Poco/ThreadPool.h>

#include <sandmoat/streams.hpp>

#include "host/net/http_body.hpp"
#include "host/net/http_tls.hpp"
#include "host/net/websocket.hpp"

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;
using namespace std::chrono_literals;

// Little output may wait in the kernel for a client that has stopped reading, so that the guest's kept output
// covers all that such a client has not really received.
constexpr int send_buffer = 256 * KiB;

Poco::Timespan span_of(Duration duration) { return {std::chrono::microseconds(duration).count()}; }

// Tells a request that is waiting for something when its client has gone.
class Hangups : public Interface {
 public:
  class Watch : public Interface {
   public:
    Watch(Hangups& all, int socket) : all_(all), socket_(socket) {
      const std::scoped_lock lock(all_.mutex_);
      id_ = ++all_.last_id_;
      all_.watched_.emplace(id_, stop_);
      epoll_event event{.events = EPOLLRDHUP | EPOLLONESHOT, .data = {.u64 = id_}};
      ::epoll_ctl(all_.epoll_.get(), EPOLL_CTL_ADD, socket_, &event);
    }
    ~Watch() override {
      const std::scoped_lock lock(all_.mutex_);
      ::epoll_ctl(all_.epoll_.get(), EPOLL_CTL_DEL, socket_, nullptr);
      all_.watched_.erase(id_);
    }
    [[nodiscard]] std::stop_token token() const { return stop_.get_token(); }

   private:
    Hangups& all_;
    int socket_;
    std::uint64_t id_ = 0;
    std::stop_source stop_;
  };

  [[nodiscard]] bool idle() {
    const std::scoped_lock lock(mutex_);
    return watched_.empty();
  }

 private:
  void run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      epoll_event event{};
      if (::epoll_wait(epoll_.get(), &event, 1, 100) != 1) continue;
      const std::scoped_lock lock(mutex_);
      const std::uint64_t id = event.data.u64;  // The struct is packed, so no reference may bind to it.
      if (const auto found = watched_.find(id); found != watched_.end()) found->second.request_stop();
    }
  }

  Fd epoll_{checked(::epoll_create1(EPOLL_CLOEXEC), "epoll")};
  std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::stop_source> watched_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

// Hands the API a framing error at its first read, so that it is answered like any other bad request.
class BrokenBody : public Reader {
 public:
  explicit BrokenBody(Error error) : error_(std::move(error)) {}
  std::size_t read(std::span<char> /*buffer*/) override { throw Error(error_); }

 private:
  Error error_;
};

class Exchange : public net::HTTPRequestHandler {
 public:
  Exchange(const HttpHandler& handler, Hangups& hangups, Duration idle)
      : handler_(handler), hangups_(hangups), idle_(idle) {}

  void handleRequest(net::HTTPServerRequest& incoming, net::HTTPServerResponse& outgoing) override {
    auto& request = dynamic_cast<net::HTTPServerRequestImpl&>(incoming);
    net::StreamSocket& socket = request.socket();
    const bool wanted_alive = outgoing.getKeepAlive();
    outgoing.setKeepAlive(false);  // Until this exchange has ended cleanly.
    try {
      socket.setReceiveTimeout(span_of(idle_));
      socket.setSendTimeout(span_of(idle_));
      socket.setSendBufferSize(send_buffer);
      const Hangups::Watch watch(hangups_, socket.impl()->sockfd());
      std::optional<BodyReader> body;
      std::optional<BrokenBody> broken;
      HttpRequest ours{request.getMethod(), request.getURI(), headers_of(request), nullptr, watch.token()};
      try {
        ours.body = &body.emplace(request.session(), request, code::invalid);
      } catch (const Error& error) {
        ours.body = &broken.emplace(error);
      }
      const HttpResponse response = handler_(ours);
      if (response.status == 101) return upgrade(request, dynamic_cast<Stream&>(*response.body));
      const bool drained = body && body->finished();
      const bool keep_alive = wanted_alive && drained && request.getVersion() == net::HTTPMessage::HTTP_1_1;
      respond(socket, request, response, keep_alive);
      if (!drained) linger(socket);
      outgoing.setKeepAlive(keep_alive);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Closing in the middle of the body is how HTTP says that a response failed.
    }
  }

 private:
  void upgrade(net::HTTPServerRequestImpl& request, Stream& inner) const {
    const std::string accept = WebSocket::accept_for(request.get("Sec-WebSocket-Key"));
    send_all(request.socket(),
             "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
             "Sec-WebSocket-Accept: " +
                 accept + "\r\n\r\n");
    WebSocket(request.session(), WebSocket::Side::server, idle_).carry(inner);
  }

  static void respond(net::StreamSocket& socket, const net::HTTPRequest& request, const HttpResponse& response,
                      bool keep_alive) {
    net::HTTPResponse header(net::HTTPMessage::HTTP_1_1, static_cast<net::HTTPResponse::HTTPStatus>(response.status));
    for (const auto& [name, value] : response.headers) header.set(name, value);
    header.setDate(Poco::Timestamp());
    header.setKeepAlive(keep_alive);
    const bool chunked = response.body && !response.length && request.getVersion() == net::HTTPMessage::HTTP_1_1;
    if (chunked) header.setChunkedTransferEncoding(true);
    if (response.length) header.setContentLength64(static_cast<Poco::Int64>(*response.length));
    std::ostringstream text;
    header.write(text);
    Reader* body = request.getMethod() != "HEAD" ? response.body.get() : nullptr;
    // What is in memory goes with the header, so that the client wakes once.
    if (dynamic_cast<StringReader*>(body) != nullptr && response.length.value_or(UINT64_MAX) <= 64 * KiB) {
      text << read_all(std::exchange(body, nullptr), 1, "the answer");
    }
    send_all(socket, text.view());
    if (body != nullptr) send_body(socket, *body, chunked, [] { return true; });
  }

  // Closing with input unread resets the connection, which can destroy the answer before the client has read it.
  static void linger(net::StreamSocket& socket) {
    ::shutdown(socket.impl()->sockfd(), SHUT_WR);
    socket.setReceiveTimeout(span_of(2s));
    const auto end = std::chrono::steady_clock::now() + 5s;
    std::string buffer(64 * KiB, '\0');
    while (std::chrono::steady_clock::now() < end &&
           socket.receiveBytes(buffer.data(), static_cast<int>(buffer.size())) > 0) {
    }
  }

  const HttpHandler& handler_;
  Hangups& hangups_;
  Duration idle_;
};

class Factory : public net::HTTPRequestHandlerFactory {
 public:
  Factory(HttpHandler handler, Hangups& hangups, Duration idle)
      : handler_(std::move(handler)), hangups_(hangups), idle_(idle) {}
  net::HTTPRequestHandler* createRequestHandler(const net::HTTPServerRequest& /*request*/) override {
    return std::make_unique<Exchange>(handler_, hangups_, idle_).release();
  }

 private:
  HttpHandler handler_;
  Hangups& hangups_;
  Duration idle_;
};

class Server : public HttpServer {
 public:
  Server(const std::string& host, std::uint16_t port, Duration idle, Credentials credentials)
      : idle_(idle), credentials_(std::move(credentials)) {
    // NOLINTNEXTLINE(cppcoreguidelines-slicing): Poco's sockets are handles, and TLS is in what they point to.
    if (credentials_) socket_ = net::SecureServerSocket(server_context(credentials_));
    // Poco's constructor would set SO_REUSEPORT, and a second server would then share the port without a word.
    socket_.bind(net::SocketAddress(host, port), true, false);
    socket_.listen(HttpModule::max_connections);
  }

  ~Server() override {
    if (!server_) return;
    // The runs have ended by now, so the last answers and events are on their way.
    for (int tries = 0; tries < 100 && !hangups_.idle(); ++tries) std::this_thread::sleep_for(10ms);
    server_->stopAll(true);
    threads_.joinAll();
  }

  [[nodiscard]] std::uint16_t port() const override { return socket_.address().port(); }

  void start(HttpHandler handler) override {
    auto parameters = Poco::makeAuto<net::HTTPServerParams>();
    parameters->setMaxThreads(HttpModule::max_connections);
    parameters->setMaxQueued(HttpModule::max_connections);
    parameters->setTimeout(span_of(std::min<Duration>(idle_, 10s)));
    parameters->setKeepAliveTimeout(span_of(idle_));
    // Poco 1.11 wakes only one idle thread when it stops, and the stop then waits this long for the others.
    parameters->setThreadIdleTime(span_of(100ms));
    server_.emplace(Poco::makeShared<Factory>(std::move(handler), hangups_, idle_), threads_, socket_, parameters);
    server_->start();
  }

  void close() override {
    if (server_) server_->stop();
    socket_.close();
  }

 private:
  Duration idle_;
  Credentials credentials_;
  net::ServerSocket socket_;
  Hangups hangups_;
  Poco::ThreadPool threads_{2, HttpModule::max_connections};
  std::optional<net::HTTPServer> server_;
};

}  // namespace

std::unique_ptr<HttpServer> listen(const std::string& host, std::uint16_t port, Duration idle,
                                   Credentials credentials) {
  try {
    return std::make_unique<Server>(host, port, idle, std::move(credentials));
  } catch (const Poco::Exception& error) {
    const std::string cause =
        error.code() == EADDRINUSE ? "the port is in use. Choose another with `--listen`" : error.displayText();
    throw Error(code::unavailable, "cannot listen on " + host + ":" + std::to_string(port) + ": " + cause);
  }
}

}  // namespace sandmoat::host::http
