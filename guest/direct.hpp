#pragma once

#include <deque>

#include <sandmoat/fd.hpp>

#include "guest/dns.hpp"
#include "guest/name_table.hpp"
#include "guest/relay.hpp"

namespace sandmoat::guest {

/// The network as programs without proxy settings see it. A resolver gives each name an address within the sandbox, and
/// a connection to that address becomes a `CONNECT` at the gateway. Nothing is judged or looked up here, so code that
/// gets round this class gains nothing.
///
/// Where the runtime can, it redirects all those connections to one listener. Elsewhere, as in a Pod, the guest asks
/// the gateway which ports a name has, and listens on each of them at a loopback address.
class DirectNetwork {
 public:
  /// `redirected` may be empty. The runtime shuts it down if it cannot redirect.
  DirectNetwork(asio::io_context& loop, const Relay& relay, Fd redirected)
      : loop_(loop), relay_(relay), redirected_(std::move(redirected)), resolver_(loop) {}

  /// Starts the resolver, unless that has been done or the runtime keeps port 53 from the sandbox's user.
  void open();

 private:
  using Endpoint = std::pair<std::uint32_t, std::uint16_t>;

  Task<> receive_queries();
  void reply(const std::string& packet, const sockaddr_in& client);
  Task<> resolve_with_listeners(dns::Query query, sockaddr_in client, SpliceToken place);
  /// The whole of the gateway's answer.
  Task<std::string> ask_gateway(std::string path);
  bool ensure_listener(const Endpoint& endpoint);
  Task<> carry(Descriptor client, SpliceToken place);
  Task<> drop_abandoned();

  asio::io_context& loop_;
  const Relay& relay_;
  Fd redirected_;
  bool redirects_ = false;
  Descriptor resolver_;
  NameTable names_;
  /// A connection for which the gateway has not answered yet, as while a person is being asked.
  struct Unanswered {
    Descriptor& client;
    Descriptor& gateway;
    std::chrono::steady_clock::time_point since;
  };
  std::list<Unanswered> unanswered_;
  bool watching_ = false;
  std::deque<std::pair<Endpoint, std::shared_ptr<Descriptor>>> listeners_;  // The oldest is first.
};

}  // namespace sandmoat::guest
