// The gateway's threads. Each sandbox belongs to one event loop, and work that blocks runs on the pools in
// resources.hpp.
#include <thread>

#include <boost/asio/post.hpp>

#include "source.hpp"

namespace sandmoat::egress {
namespace {

constexpr unsigned max_loops = 8;
constexpr std::chrono::milliseconds sweep_interval{50};

class Loop : public Interface {
 public:
  Loop(const Setup& setup, TlsClient& tls, Resources& resources) : shared_{setup, tls, resources, io_} {}

  void accept(Fd socket, const std::string& address) {
    asio::post(io_.context, [this, socket = std::move(socket), address]() mutable {
      auto& source = sources_[address];
      if (!source) source = std::make_shared<Source>(shared_, address);
      if (!std::exchange(sweeping_, true)) sweep_later();
      source->accept(std::move(socket));
    });
  }

  void for_each_source(std::function<void(Source&)> action) {
    asio::post(io_.context, [this, action = std::move(action)] {
      for (const auto& [address, source] : sources_) action(*source);
    });
  }

  /// Returns when every connection has ended, and what they had to store is stored.
  void stop() {
    asio::post(io_.context, [this] {
      shared_.stopping = true;
      for (const auto& [address, source] : sources_) source->stop();
      timer_.cancel();
    });
    work_.reset();
    thread_.join();
  }

 private:
  // One periodic timer enforces every time limit, so that no read or write has to set a timer of its own.
  void sweep_later() {
    timer_.expires_after(shared_.stopping ? std::chrono::milliseconds(1) : sweep_interval);
    timer_.async_wait([this](const boost::system::error_code& /*cancelled*/) {
      const Time now = shared_.now();
      std::erase_if(sources_, [&](const auto& entry) { return !entry.second->sweep(now); });
      for (const auto& [result, count] : std::exchange(shared_.results, {})) {
        shared_.setup.host.count("gateway_requests", {{"result", result}}, count);
      }
      sweeping_ = !sources_.empty();
      if (sweeping_) sweep_later();
    });
  }

  void run() {
    while (!io_.context.stopped()) {
      try {
        io_.context.run();
      } catch (const std::exception& error) {
        shared_.setup.host.log(LogLevel::error, std::string("the gateway dropped a connection: ") + error.what());
      }
    }
  }

  Io io_;
  Shared shared_;
  std::map<std::string, std::shared_ptr<Source>> sources_;
  asio::steady_timer timer_{io_.context};
  bool sweeping_ = false;
  asio::executor_work_guard<Executor> work_{io_.context.get_executor()};
  std::thread thread_{[this] { run(); }};
};

class Loops : public Gateway {
 public:
  explicit Loops(const Setup& setup) : setup_(setup), tls_(setup.network.authorities), resources_(setup.limits) {}
  ~Loops() override {
    for (const auto& [index, loop] : loops_) loop->stop();
  }

  void accept(Fd connection, const std::string& address) override {
    const std::size_t index = std::hash<std::string>()(address) % count_;
    if (!loops_.contains(index)) loops_.emplace(index, std::make_unique<Loop>(setup_, tls_, resources_));
    loops_.at(index)->accept(std::move(connection), address);
  }
  void revoked(const std::string& run) override {
    for (const auto& [index, loop] : loops_) loop->for_each_source([run](Source& source) { source.revoked(run); });
  }
  void changed(const std::string& run) override {
    for (const auto& [index, loop] : loops_) loop->for_each_source([run](Source& source) { source.changed(run); });
  }

 private:
  const Setup& setup_;
  TlsClient tls_;
  std::size_t count_ = std::clamp(std::thread::hardware_concurrency(), 1U, max_loops);
  std::map<std::size_t, std::unique_ptr<Loop>> loops_;
  // It is destroyed first, because a worker may still be inside its last call to a loop. Every connection has ended by
  // then.
  Resources resources_;
};

std::unique_ptr<Gateway> start(const Setup& setup) { return std::make_unique<Loops>(setup); }

}  // namespace

extern "C" __attribute__((visibility("default"))) const GatewayModule sandmoat_gateway{SANDMOAT_VERSION, start};

}  // namespace sandmoat::egress
