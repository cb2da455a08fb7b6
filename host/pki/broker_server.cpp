#include <map>
#include <thread>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>

#include <sandmoat/runtime.hpp>

#include "host/pki/identity.hpp"

namespace sandmoat::host {
namespace identity {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::use_awaitable;

// A sidecar needs one. The agent's code can use up its own sandbox's, which only costs that sandbox its lease.
constexpr int max_connections_per_sandbox = 2;
constexpr std::size_t handler_threads = 8;
constexpr std::uint32_t max_header = 16 * KiB;
constexpr std::chrono::seconds exchange_limit{10};

struct Connection {
  Connection(asio::io_context& loop, Fd fd, asio::ssl::context& tls)
      : stream(asio::ip::tcp::socket(loop, asio::ip::tcp::v4(), fd.release()), tls), limit(loop, exchange_limit) {}
  asio::ssl::stream<asio::ip::tcp::socket> stream;
  asio::steady_timer limit;
};

std::string reply(const char* status, const std::string& line) {
  return std::string("HTTP/1.1 ") + status +
         "\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: " + std::to_string(line.size() + 1) +
         "\r\n\r\n" + line + "\n";
}

class Server : public BrokerServer {
 public:
  Server(Authority& authority, Handler handler) : authority_(authority), handler_(std::move(handler)) {}
  ~Server() override {
    loop_.stop();
    thread_.join();
    handlers_.stop();
    handlers_.join();
  }

  void accept(Fd fd, const std::string& address) override {
    asio::post(loop_, [this, fd = std::move(fd), address]() mutable {
      if (open_[address] >= max_connections_per_sandbox) return;
      ++open_[address];
      asio::co_spawn(loop_, serve(std::move(fd), address), [this, address](const std::exception_ptr& /*error*/) {
        if (--open_[address] == 0) open_.erase(address);
      });
    });
  }

 private:
  asio::ssl::context& current_context() {
    if (KeyPair pair = authority_.server(broker_name); !context_ || pair != pair_) {
      auto context = std::make_unique<asio::ssl::context>(asio::ssl::context::tlsv13_server);
      context->use_certificate_chain(asio::buffer(pair.certificate));
      context->use_private_key(asio::buffer(pair.key), asio::ssl::context::pem);
      ::SSL_CTX_set_num_tickets(context->native_handle(), 0);
      context_ = std::move(context);  // Connections keep their own reference to the old one.
      pair_ = std::move(pair);
    }
    return *context_;
  }

  asio::awaitable<std::string> answer(HttpRequest request, std::string address) {
    try {
      co_return reply("200 OK", handler_(request, address));
    } catch (const Error& error) {
      if (error.code() == code::forbidden) co_return reply("403 Forbidden", error.what());
    }
    co_return reply("503 Service Unavailable", "try again");
  }

  asio::awaitable<void> serve(Fd fd, std::string address) {
    const auto connection = std::make_shared<Connection>(loop_, std::move(fd), current_context());
    connection->limit.async_wait([weak = std::weak_ptr(connection)](auto /*error*/) {
      if (const auto late = weak.lock()) ::shutdown(late->stream.next_layer().native_handle(), SHUT_RDWR);
    });
    connection->stream.next_layer().set_option(asio::ip::tcp::no_delay(true));
    co_await connection->stream.async_handshake(asio::ssl::stream_base::server, use_awaitable);
    boost::beast::flat_buffer buffer(max_header);
    http::request_parser<http::empty_body> parser;
    parser.header_limit(max_header);
    co_await http::async_read_header(connection->stream, buffer, parser, use_awaitable);

    HttpRequest request{.method = std::string(parser.get().method_string()),
                        .target = std::string(parser.get().target())};
    for (const char* name : {"authorization", "sandmoat-sandbox", "sandmoat-bootstrap"}) {
      request.headers[name] = std::string(parser.get()[name]);
    }
    const std::string text = co_await asio::co_spawn(handlers_, answer(std::move(request), address), use_awaitable);
    co_await asio::async_write(connection->stream, asio::buffer(text), use_awaitable);
  }

  Authority& authority_;
  Handler handler_;
  KeyPair pair_;
  std::unique_ptr<asio::ssl::context> context_;
  std::map<std::string, int> open_;
  asio::io_context loop_{1};
  asio::thread_pool handlers_{handler_threads};
  asio::executor_work_guard<asio::io_context::executor_type> work_{loop_.get_executor()};
  std::thread thread_{[this] { loop_.run(); }};
};

std::unique_ptr<BrokerServer> serve_broker(Authority& authority, BrokerServer::Handler handler) {
  return std::make_unique<Server>(authority, std::move(handler));
}

}  // namespace
}  // namespace identity

extern "C" __attribute__((visibility("default"))) const IdentityModule sandmoat_identity{
    SANDMOAT_VERSION, identity::open_authority, identity::serve_broker, identity::link_guests};

}  // namespace sandmoat::host
