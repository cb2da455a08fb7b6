#pragma once

#include <future>

#include <sandmoat/streams.hpp>

#include "cli/client.hpp"

namespace sandmoat::cli {

/// One local connection, joined by a WebSocket to a port in a run until either side is done.
class ForwardedConnection : public Interface {
 public:
  /// `target` is the route of the port.
  ForwardedConnection(const Client& client, std::string target, Fd local);
  ~ForwardedConnection() override;

  [[nodiscard]] bool is_done() const { return work_.wait_for(Duration(0)) == std::future_status::ready; }

 private:
  void relay(const Client& client, const std::string& target);
  void send_inward(Stream& inside);
  void send_outward(std::string_view bytes);
  void abort();

  Fd local_;
  std::stop_source stop_;
  std::future<void> work_;
};

}  // namespace sandmoat::cli
