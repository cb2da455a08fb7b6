// The gateway's connections. One thread runs them all, and asks the core on others who is calling.
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>

#include "routes.hpp"

namespace sandmoat::egress {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::use_awaitable;
using namespace std::chrono_literals;

constexpr std::size_t max_connections_per_sandbox = 256;
constexpr std::size_t max_lookups_per_sandbox = 2;
constexpr std::size_t lookup_threads = 8;
constexpr std::uint32_t max_header = 16 * KiB;
constexpr Duration idle_limit = 60s;
constexpr Duration stranger_limit = 5s;  // For a connection that has not been identified.
// An identity is asked for again when it runs out, and the connection is closed if the answer takes longer than this.
constexpr Duration recheck_limit = 250ms;

struct Connection {
  Connection(asio::io_context& loop, Fd fd, std::string from)
      : socket(loop, asio::ip::tcp::v4(), fd.release()), timer(loop), address(std::move(from)) {}

  void close() {
    boost::system::error_code ignored;
    static_cast<void>(socket.close(ignored));
    timer.cancel();
  }

  asio::ip::tcp::socket socket;
  asio::steady_timer timer;
  std::string address;
  std::string key;
  std::string run;  // Empty until it is identified.
  Time valid_until;
  Time last_active;
};
using Handle = std::shared_ptr<Connection>;

class Gateway : public Interface {
 public:
  Gateway(Host& host, Gatekeeper& gatekeeper) : host_(host), gatekeeper_(gatekeeper) {}
  ~Gateway() override {
    loop_.stop();
    thread_.join();
    lookups_.stop();
    lookups_.join();
  }

  void accept(Fd fd, const std::string& address) {
    asio::post(loop_, [this, fd = std::move(fd), address]() mutable {
      auto& theirs = sources_[address].connections;
      if (theirs.size() >= max_connections_per_sandbox) {
        return host_.count("gateway_requests", {{"status", "dropped"}}, 1);
      }
      const auto entry = theirs.insert(theirs.end(), std::make_shared<Connection>(loop_, std::move(fd), address));
      (*entry)->last_active = host_.now();
      asio::co_spawn(loop_, watch(*entry), asio::detached);
      asio::co_spawn(loop_, serve(*entry), [this, entry, address](const std::exception_ptr& /*error*/) {
        (*entry)->close();
        sources_[address].connections.erase(entry);
        forget_if_unused(address);
      });
    });
  }

  void revoked(const std::string& run) {
    asio::post(loop_, [this, run] {
      for (const auto& [address, source] : sources_) {
        for (const Handle& connection : source.connections) {
          if (connection->run == run) connection->close();
        }
      }
    });
  }

 private:
  struct Source {
    std::list<Handle> connections;
    std::size_t lookups = 0;
  };

  void forget_if_unused(const std::string& address) {
    if (const Source& source = sources_[address]; source.connections.empty() && source.lookups == 0) {
      sources_.erase(address);
    }
  }

  asio::awaitable<Identity> look_up(std::string address, std::string key) {
    co_return gatekeeper_.identify(address, key).value_or(Identity());
  }

  // A sandbox waits for its own lookups, so that it cannot use up the threads that the others need.
  // A caller who is nobody has no run.
  asio::awaitable<Identity> identify(Handle connection) {
    asio::steady_timer turn(loop_);
    while (sources_[connection->address].lookups >= max_lookups_per_sandbox) {
      turn.expires_after(1ms);
      co_await turn.async_wait(use_awaitable);
    }
    ++sources_[connection->address].lookups;
    auto identity = co_await asio::co_spawn(lookups_, look_up(connection->address, connection->key), use_awaitable);
    --sources_[connection->address].lookups;
    forget_if_unused(connection->address);
    co_return identity;
  }

  asio::awaitable<void> recheck(Handle connection) {
    const Identity fresh = co_await identify(connection);
    if (fresh.run == connection->run) {
      connection->valid_until = fresh.valid_until;
      connection->timer.cancel();
    } else {
      connection->close();
    }
  }

  // Closes the connection when it is idle, or when its identity has run out and is not confirmed.
  asio::awaitable<void> watch(Handle connection) {
    for (Time asked_for; connection->socket.is_open();) {
      const Time now = host_.now();
      const Time valid_until = connection->valid_until;
      Time close_at = connection->last_active + stranger_limit;
      Time wake_at = close_at;
      if (!connection->run.empty()) {
        close_at = std::min(connection->last_active + idle_limit, valid_until + recheck_limit);
        wake_at = now < valid_until ? std::min(close_at, valid_until) : close_at;
        if (now >= valid_until && std::exchange(asked_for, valid_until) != valid_until) {
          asio::co_spawn(loop_, recheck(connection), asio::detached);
        }
      }
      if (now >= close_at) break;
      connection->timer.expires_after(wake_at - now);
      boost::system::error_code woken;
      co_await connection->timer.async_wait(asio::redirect_error(use_awaitable, woken));
    }
    connection->close();
  }

  asio::awaitable<void> serve(Handle connection) {
    boost::beast::flat_buffer buffer(max_header);
    connection->socket.set_option(asio::ip::tcp::no_delay(true));
    const auto pending = [&] {
      return std::string_view(static_cast<const char*>(buffer.data().data()), buffer.size());
    };
    while (pending().find('\n') == std::string_view::npos) {
      const std::size_t size = co_await connection->socket.async_read_some(buffer.prepare(1024), use_awaitable);
      buffer.commit(size);
    }
    if (pending().starts_with(key_preamble)) {
      const std::string_view line = pending().substr(0, pending().find('\n') + 1);
      connection->key = line.substr(key_preamble.size(), line.find_first_of("\r\n") - key_preamble.size());
      buffer.consume(line.size());
    }
    for (bool open = true; open;) open = co_await exchange(connection, &buffer);
  }

  // One request and its answer. Returns whether the connection may carry another.
  asio::awaitable<bool> exchange(Handle connection, boost::beast::flat_buffer* buffer) {
    http::request_parser<http::empty_body> parser;
    parser.header_limit(max_header);
    boost::system::error_code failure;
    co_await http::async_read_header(connection->socket, *buffer, parser, asio::redirect_error(use_awaitable, failure));
    if (failure == http::error::end_of_stream || !connection->socket.is_open()) co_return false;
    const auto& request = parser.get();

    Answer answer = problem(400, code::invalid, "the request is not plain HTTP/1, or its header is over 16KiB");
    if (!failure) {
      // A tool that goes round the relay may show the key itself.
      const std::string_view authorization = request[http::field::authorization];
      if (connection->key.empty() && authorization.starts_with("Bearer ")) connection->key = authorization.substr(7);
      const Identity caller = co_await identify(connection);
      connection->run = caller.run;
      connection->valid_until = caller.valid_until;
      connection->last_active = host_.now();
      connection->timer.cancel();
      answer = !caller.run.empty() ? route(caller, request.method_string(), request.target())
                                   : problem(403, code::forbidden, "this sandbox has no live identity");
    }
    host_.count("gateway_requests", {{"status", std::to_string(answer.status)}}, 1);
    const bool open = !failure && !connection->run.empty() && parser.is_done() && request.keep_alive();
    http::response<http::string_body> response(http::int_to_status(answer.status), 11, std::move(answer.json));
    response.set(http::field::content_type, answer.status == 200 ? "application/json" : "application/problem+json");
    response.keep_alive(open);
    response.prepare_payload();
    if (request.method() == http::verb::head) response.body().clear();
    co_await http::async_write(connection->socket, response, use_awaitable);
    co_return open;
  }

  Host& host_;
  Gatekeeper& gatekeeper_;
  asio::io_context loop_{1};
  std::map<std::string, Source> sources_;
  asio::thread_pool lookups_{lookup_threads};
  asio::executor_work_guard<asio::io_context::executor_type> work_{loop_.get_executor()};
  std::thread thread_{[this] { loop_.run(); }};
};

// The gateway's threads start with its first connection, which most short runs never make.
class EgressProxy : public Egress {
 public:
  EgressProxy(Host& host, const Settings& /*settings*/) : host_(host) {}

  void start(Gatekeeper& gatekeeper) override { gatekeeper_ = &gatekeeper; }
  void accept(Fd connection, const std::string& address) override {
    const std::scoped_lock lock(mutex_);
    if (!gateway_) gateway_ = std::make_unique<Gateway>(host_, *gatekeeper_);
    gateway_->accept(std::move(connection), address);
  }
  void revoked(const std::string& run) override {
    const std::scoped_lock lock(mutex_);
    if (gateway_) gateway_->revoked(run);
  }

 private:
  Host& host_;
  Gatekeeper* gatekeeper_ = nullptr;
  std::mutex mutex_;
  std::unique_ptr<Gateway> gateway_;
};

}  // namespace
}  // namespace sandmoat::egress

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Egress::kind,
    .name = "egress-proxy",
    .version = SANDMOAT_VERSION,
    .summary = "The gateway, which tells a sandbox who it is",
    .create = sandmoat::construct<sandmoat::egress::EgressProxy>,
};
