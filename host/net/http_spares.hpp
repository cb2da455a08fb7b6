#pragma once

#include <chrono>
#include <list>
#include <mutex>
#include <optional>

#include <Poco/Net/StreamSocket.h>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::host::http {

/// Connections that have served a request, and wait a short while for the next.
class SpareConnections {
 public:
  std::optional<Poco::Net::StreamSocket> take(const std::string& origin) {
    const std::scoped_lock lock(mutex_);
    spares_.remove_if([now = std::chrono::steady_clock::now()](const Spare& spare) {
      return now >= spare.until || wait_for(spare.socket.impl()->sockfd(), POLLIN, 0);
    });
    const auto found = std::ranges::find(spares_, origin, &Spare::origin);
    if (found == spares_.end()) return std::nullopt;
    Poco::Net::StreamSocket socket = found->socket;
    spares_.erase(found);
    return socket;
  }

  void keep(const std::string& origin, const Poco::Net::StreamSocket& socket) {
    const std::scoped_lock lock(mutex_);
    spares_.push_front({origin, socket, std::chrono::steady_clock::now() + lifetime});
    if (spares_.size() > max_spares) spares_.pop_back();
  }

 private:
  static constexpr std::size_t max_spares = 32;
  // Shorter than servers keep an idle connection, so that a request seldom meets one that is closing.
  static constexpr std::chrono::seconds lifetime{2};

  struct Spare {
    std::string origin;
    Poco::Net::StreamSocket socket;
    std::chrono::steady_clock::time_point until;
  };

  std::mutex mutex_;
  std::list<Spare> spares_;  // Newest first.
};

}  // namespace sandmoat::host::http
