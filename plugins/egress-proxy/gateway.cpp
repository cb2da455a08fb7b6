// The gateway's threads. Each sandbox belongs to one event loop, and what blocks runs on a pool that all share.
#include <thread>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "source.hpp"

namespace sandmoat::egress {
namespace {

constexpr unsigned max_loops = 8;
constexpr std::size_t blocking_threads = 16;
constexpr std::chrono::milliseconds sweep_interval{50};

class Loop : public Interface {
 public:
  Loop(const Setup& setup, TlsClient& tls, Io::Blocking blocking)
      : io_(std::move(blocking)), shared_{setup, tls, io_} {}

  void accept(Fd socket, const std::string& address) {
    asio::post(io_.context, [this, socket = std::move(socket), address]() mutable {
      auto& source = sources_[address];
      if (!source) source = std::make_shared<Source>(shared_, address);
      if (!std::exchange(sweeping_, true)) sweep_later();
      source->accept(std::move(socket));
    });
  }

  void tell(std::function<void(Source&)> news) {
    asio::post(io_.context, [this, news = std::move(news)] {
      for (const auto& [address, source] : sources_) news(*source);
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
  // One timer stands for all time limits, so that no read or write pays for one.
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
  explicit Loops(const Setup& setup) : setup_(setup), tls_(setup.network.authorities) {}
  ~Loops() override {
    for (const auto& [index, loop] : loops_) loop->stop();
    pool_.join();
  }

  void accept(Fd connection, const std::string& address) override {
    const std::size_t index = std::hash<std::string>()(address) % count_;
    if (!loops_.contains(index)) {
      const auto blocking = [this](std::function<void()> work) { asio::post(pool_, std::move(work)); };
      loops_.emplace(index, std::make_unique<Loop>(setup_, tls_, blocking));
    }
    loops_.at(index)->accept(std::move(connection), address);
  }
  void revoked(const std::string& run) override {
    for (const auto& [index, loop] : loops_) loop->tell([run](Source& source) { source.revoked(run); });
  }
  void changed(const std::string& run) override {
    for (const auto& [index, loop] : loops_) loop->tell([run](Source& source) { source.changed(run); });
  }

 private:
  const Setup& setup_;
  TlsClient tls_;
  std::size_t count_ = std::clamp(std::thread::hardware_concurrency(), 1U, max_loops);
  std::map<std::size_t, std::unique_ptr<Loop>> loops_;
  asio::thread_pool pool_{blocking_threads};
};

std::unique_ptr<Gateway> start(const Setup& setup) { return std::make_unique<Loops>(setup); }

}  // namespace

extern "C" __attribute__((visibility("default"))) const GatewayModule sandmoat_gateway{SANDMOAT_VERSION, start};

}  // namespace sandmoat::egress
