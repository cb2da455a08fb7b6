#pragma once

#include <functional>
#include <memory>
#include <string>

#include "guest/sockets.hpp"
#include "protocol/wire/protocol.hpp"

namespace sandmoat::guest {

/// The guest's way to the gateway. With identity off, it shows the run's key on each connection, so that tools need
/// not, and so that a harness which started in the pool works once there is a key.
class Relay {
 public:
  explicit Relay(asio::io_context& loop) : loop_(loop) {}

  /// Opens `wire::relay_port` if that is asked for, and sets the key for connections to come.
  void configure(const wire::Configure& settings);

  /// A new connection to the gateway, which has been sent `request`.
  Task<Descriptor> connect(std::string request) const;

  /// A place among the connections that the guest carries at once. Null if there is none.
  [[nodiscard]] SpliceToken take_place() const;
  using Server = std::function<Task<>(Descriptor client, SpliceToken place)>;
  /// Has `serve` take each connection as soon as there is a place for it, until the listener is closed.
  void accept(std::shared_ptr<Descriptor> listener, Server serve) const;

 private:
  Task<> accept_all(std::shared_ptr<Descriptor> listener, Server serve) const;
  Task<> forward(Descriptor client, SpliceToken place) const;

  asio::io_context& loop_;
  bool listening_ = false;
  std::string gateway_;
  std::string key_;
  SpliceToken connections_ = std::make_shared<int>();  // Each holds a reference.
};

}  // namespace sandmoat::guest
