#pragma once

#include <memory>
#include <string>

#include "guest/async.hpp"

namespace sandmoat::guest {

/// Throws `conflict` if nothing listens there.
Task<Descriptor> connect_to(std::string address);

/// Whoever made it can see from its use count how many splices hold a copy.
using SpliceToken = std::shared_ptr<const int>;

/// Copies bytes both ways until both have ended, and then lets go of `token`.
void splice(Descriptor one, Descriptor other, const SpliceToken& token);

/// With identity off, the way to the gateway. It shows the run's key on each connection, so that tools need not, and so
/// that a harness which started in the pool works once there is a key.
class Relay {
 public:
  explicit Relay(asio::io_context& loop) : listener_(loop) {}

  /// Starts to listen, or changes the key for connections to come.
  void open(std::string gateway, std::string key);

 private:
  Task<> accept();
  Task<> forward(Descriptor client);

  Descriptor listener_;
  std::string gateway_;
  std::string key_;
  std::shared_ptr<int> connections_ = std::make_shared<int>();  // Each holds a reference.
};

}  // namespace sandmoat::guest
