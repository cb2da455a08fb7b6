#include <atomic>
#include <future>
#include <map>
#include <thread>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>

#include <sandmoat/runtime.hpp>
#include <sandmoat/worker_pool.hpp>

#include "host/pki/identity.hpp"

namespace sandmoat::host {
namespace identity {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::use_awaitable;

// A sidecar needs one connection. The agent's code can take both, but then only its own sandbox loses its lease.
constexpr int max_connections_per_sandbox = 2;
constexpr std::int64_t lookup_threads = 8;
constexpr std::int64_t answer_threads = 16;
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
  Server(Authority& authority, Handlers handlers) : authority_(authority), handlers_(std::move(handlers)) {}
  ~Server() override {
    stopping_ = true;
    loop_.stop();
    thread_.join();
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

  // Runs `work` within the owner's share of `pool`, and returns or throws what it does.
  asio::awaitable<std::string> offload(WorkerPool* pool, std::string owner, std::function<std::string()> work) {
    asio::steady_timer finished(loop_, asio::steady_timer::time_point::max());
    std::packaged_task<std::string()> task(std::move(work));
    pool->post(owner, [&] {
      if (stopping_) return;
      task();
      asio::post(loop_, [&] { finished.cancel(); });
    });
    boost::system::error_code cancelled;
    co_await finished.async_wait(asio::redirect_error(use_awaitable, cancelled));
    co_return task.get_future().get();
  }

  std::string answer(const HttpRequest& request, const std::string& address) const {
    try {
      return reply("200 OK", handlers_.answer(request, address));
    } catch (const Error& error) {
      if (error.code() == code::forbidden) return reply("403 Forbidden", error.what());
    }
    return reply("503 Service Unavailable", "try again");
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
    const std::string project =
        co_await offload(&lookup_pool_, address, [&] { return handlers_.project_of(request, address); });
    const std::string text = co_await offload(&answer_pool_, project, [&] { return answer(request, address); });
    co_await asio::async_write(connection->stream, asio::buffer(text), use_awaitable);
  }

  Authority& authority_;
  Handlers handlers_;
  std::atomic<bool> stopping_ = false;
  KeyPair pair_;
  std::unique_ptr<asio::ssl::context> context_;
  std::map<std::string, int> open_;
  asio::io_context loop_{1};
  // Their jobs use the frames of the loop's coroutines, so they are destroyed before it.
  WorkerPool lookup_pool_{lookup_threads};  // Only reads the store, so it goes on while answers wait to write.
  WorkerPool answer_pool_{answer_threads};
  asio::executor_work_guard<asio::io_context::executor_type> work_{loop_.get_executor()};
  std::thread thread_{[this] { loop_.run(); }};
};

std::unique_ptr<BrokerServer> serve_broker(Authority& authority, BrokerServer::Handlers handlers) {
  return std::make_unique<Server>(authority, std::move(handlers));
}

}  // namespace
}  // namespace identity

extern "C" __attribute__((visibility("default"))) const IdentityModule sandmoat_identity{
    SANDMOAT_VERSION, identity::open_authority, identity::serve_broker, identity::link_guests, identity::nss_database};

}  // namespace sandmoat::host
