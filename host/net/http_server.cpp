// Listens, accepts connections, and ends them when the server stops.
#include <netinet/tcp.h>

#include <Poco/Net/ServerSocket.h>

#include <sandmoat/descriptors.hpp>

#include "host/net/http_exchange.hpp"
#include "host/net/http_module.hpp"
#include "host/net/http_tls.hpp"

namespace sandmoat::host::http {
namespace {

// Little output may wait in the kernel for a client that has stopped reading, so that the guest's kept output
// covers all that such a client has not really received.
constexpr int send_buffer = 256 * KiB;
constexpr int accepts_in_a_row = 64;
constexpr Duration last_answers_time = std::chrono::seconds(1);

class Server : public HttpServer {
 public:
  Server(const std::string& host, std::uint16_t port, Duration idle, Credentials credentials) {
    if (credentials) {
      chooser_ = certificate_chooser(std::move(credentials));
      tls_ = server_context(chooser_);
    }
    settings_.idle = idle;
    settings_.tls = tls_ ? tls_->sslContext() : nullptr;
    settings_.count_requests = [this](int change) {
      requests_ += change;
      changed_.notify_all();
    };
    // Poco's constructor would set SO_REUSEPORT, and a second server would then share the port without a word.
    listener_.bind(Poco::Net::SocketAddress(host, port), true, false);
    checked(::fcntl(listener_.impl()->sockfd(), F_SETFD, FD_CLOEXEC), "fcntl");
    listener_.setBlocking(false);
    listener_.listen(SOMAXCONN);
    port_ = listener_.address().port();
  }

  ~Server() override {
    accepting_.reset();
    block_on(run_on(&table_->loop(), end_connections()));
  }

  [[nodiscard]] std::uint16_t port() const override { return port_; }

  void start(RequestHandler handler) override {
    settings_.handler = std::move(handler);
    accepting_.emplace(table_->loop(), std::bind_front(&Server::accept_connections, this));
  }

  void close() override {
    accepting_.reset();
    listener_.close();
  }

 private:
  Task<> accept_connections(std::stop_token stop) {
    const int listener = listener_.impl()->sockfd();
    while (!stop.stop_requested()) {
      co_await until_ready(listener, Direction::read, forever, stop);
      const bool had_room = accept_waiting(listener);
      if (!had_room && wait_for(listener, POLLIN, 0)) co_await table_->make_room();
    }
  }

  // Returns false if it ran out of connections, descriptors or memory.
  bool accept_waiting(int listener) try {
    for (int count = 0; count < accepts_in_a_row; ++count) {
      if (table_->is_full()) return false;
      Fd fd(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!fd) return errno == EAGAIN || errno == ECONNABORTED;
      const int on = 1;
      ::setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      ::setsockopt(fd.get(), SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof send_buffer);
      const auto connection = connections_.emplace(connections_.end(), *table_, std::move(fd));
      // A failure has nobody to be told to, other than the client, who sees the connection close.
      host::start(&table_->loop(), serve_connection(&*connection, &settings_),
                  [this, connection](const std::exception_ptr& /*failure*/) {
                    connections_.erase(connection);
                    changed_.notify_all();
                  });
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }

  Task<> end_connections() {
    // The runs have ended by now, so the last answers and events are on their way.
    const std::function<bool()> all_answered = [this] { return requests_ == 0; };
    co_await changed_.wait_until(all_answered, last_answers_time);
    for (Connection& connection : connections_) connection.drop();
    const std::function<bool()> all_closed = [this] { return connections_.empty(); };
    co_await changed_.wait_until(all_closed);
  }

  std::shared_ptr<ConnectionTable> table_ = ConnectionTable::shared();
  CertificateChooser chooser_;
  Poco::Net::Context::Ptr tls_;
  ServerSettings settings_;
  Poco::Net::ServerSocket listener_;
  std::uint16_t port_ = 0;
  std::optional<LoopTask> accepting_;

  // These are used on the loop alone.
  std::list<Connection> connections_;
  int requests_ = 0;
  Condition changed_;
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
