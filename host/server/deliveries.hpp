#pragma once

#include <atomic>
#include <list>
#include <thread>

#include <sandmoat/sink.hpp>

#include "host/config/config.hpp"

namespace sandmoat::host {

/// Gives the store's events to the `sink` plugins. Each sink has a thread, which reads the store from the sink's cursor
/// on. So nothing that writes an event waits for a sink, and a sink that is behind costs no memory.
class Deliveries {
 public:
  /// Throws if there are sinks, and the store cannot keep their cursors.
  Deliveries(const Config& config, Host& host, Store& store);

  /// The cursors are in the store when this returns, so their events are safe from pruning.
  void start(const std::string& host_id, HttpClient& client);
  void stop();

  /// For each sink, how many seconds old the first event is that it has not had.
  [[nodiscard]] std::map<std::string, double> lag() const;

 private:
  struct Delivery {
    std::string name;
    std::unique_ptr<EventSink> sink;
    std::atomic<Time> waiting_since = Time::max();
    std::jthread thread;
  };

  void follow(Delivery& delivery, const std::stop_token& stop);
  /// Returns whether more events are waiting for this host to deliver them.
  bool deliver_next(Delivery& delivery, const std::stop_token& stop);

  Host& host_;
  Store& store_;
  CursorStore* cursors_;
  std::string host_id_;
  std::list<Delivery> deliveries_;
};

}  // namespace sandmoat::host
