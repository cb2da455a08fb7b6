// From a host that has been allowed to a connection. A name is looked up once, and only what was checked is dialled.
#include <netdb.h>

#include <thread>

#include "connection.hpp"
#include "judge/reasons.hpp"

namespace sandmoat::egress {
namespace {

using namespace std::chrono_literals;

constexpr Duration connect_limit = 10s;  // For each address.
constexpr Duration step_limit = 30s;     // For a lookup, a proxy's answer or a TLS handshake.
constexpr std::size_t max_addresses = 64;
constexpr int max_lookup_threads = 64;  // For each run.

constexpr char failure_mark = '!';

// Writes the addresses, one after another, or else `failure_mark` and the cause.
void look_up(const std::string& name, const Fd& out) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int failure = ::getaddrinfo(name.c_str(), nullptr, &hints, &found);
  std::string lines = failure == 0 ? "" : failure_mark + std::string(::gai_strerror(failure));
  std::size_t count = 0;
  for (const addrinfo* entry = found; entry != nullptr && count++ < max_addresses; entry = entry->ai_next) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    const void* bytes = &reinterpret_cast<const sockaddr_in*>(entry->ai_addr)->sin_addr;
    if (entry->ai_family == AF_INET6) bytes = &reinterpret_cast<const sockaddr_in6*>(entry->ai_addr)->sin6_addr;
    if (::inet_ntop(entry->ai_family, bytes, text.data(), text.size()) != nullptr) {
      lines.append(text.data()).append("\n");
    }
  }
  if (failure == 0) ::freeaddrinfo(found);
  ::send(out.get(), lines.data(), lines.size(), MSG_NOSIGNAL);
}

// Counts one more lookup thread against the run's limit and its project's share, until the result is destroyed.
ScopeGuard reserve_lookup_thread(const Connection& connection) {
  const auto of_run = connection.tenant->lookup_threads;
  const auto of_gateway = connection.shared.resources.name_lookups;
  if (*of_run >= max_lookup_threads) throw Error(code::limit_reached, "this sandbox has too many lookups under way");
  auto share = of_gateway->try_take(connection.tenant->identity.project, 1);
  if (!share) throw Error(code::limit_reached, "this project has too many lookups under way");
  ++*of_run;
  return ScopeGuard([of_run, of_gateway, held = std::make_shared<ScopeGuard>(std::move(*share))] {
    held->reset();
    --*of_run;
  });
}

// A lookup cannot be cancelled, and whoever owns the name decides how long it takes. A pool would have to wait for it
// when the server stops, so it runs on a detached thread, and sends its answer through a socket.
Task<std::vector<Address>> resolve(Connection* connection, std::string host, const Pin* pin) {
  std::vector<Address> found;
  if (pin != nullptr && !pin->bits) found.push_back(Address::parse(pin->address));
  if (found.empty() && is_address(host)) found.push_back(Address::parse(unbracketed(host)));
  if (!found.empty()) co_return found;

  const auto permit = co_await connection->tenant->lookups.acquire();
  ScopeGuard thread_place = reserve_lookup_thread(*connection);
  auto ends = socket_pair(SOCK_STREAM);
  Channel& answer = connection->attach(std::move(ends.first), "the resolver, for " + host + ",", step_limit);

  std::thread([host, place = std::move(thread_place), out = std::move(ends.second)] { look_up(host, out); }).detach();
  for (bool more = true; more;) more = co_await answer.fill();
  if (answer.pending().starts_with(failure_mark)) {
    throw Error(reason::bad_gateway,
                "the gateway found no address for " + host + ": " + std::string(answer.pending().substr(1)));
  }
  for (std::string_view lines = answer.pending(); !lines.empty(); lines.remove_prefix(lines.find('\n') + 1)) {
    found.push_back(Address::parse(std::string(lines.substr(0, lines.find('\n')))));
  }
  if (found.empty()) throw Error(reason::bad_gateway, "the gateway found no address for " + host);
  co_return found;
}

Task<> connect(Connection* connection, std::vector<Address> addresses, Destination destination, std::string peer) {
  for (std::size_t i = 0;; ++i) {
    try {
      Fd socket(::socket(addresses[i].is_v4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
      if (!socket) throw Error(reason::bad_gateway, "cannot connect to " + peer + ": " + errno_text(errno));
      Channel& channel = connection->attach(std::move(socket), peer, connect_limit);
      co_await channel.connect(addresses[i], destination.to.port, !destination.tcp);
      connection->limit_upstream(step_limit);
      co_return;
    } catch (const Error& error) {
      if (error.code() != reason::bad_gateway || i + 1 == addresses.size()) throw;
    }
  }
}

Task<> connect_to_proxy(Connection* connection, std::string peer) {
  const Network& network = connection->shared.setup.network;
  const Destination proxy{.to = network.proxy, .trusted = true};
  const Pin* pin = way_to(connection->shared.matcher(), proxy, network).pin;
  const std::vector<Address> found = co_await resolve(connection, proxy.to.host, pin);
  co_await connect(connection, permitted(found, proxy, pin), proxy, peer + " by the upstream proxy");
}

Task<> ask_for_tunnel(Connection* connection, std::string authority, std::string peer) {
  const std::string& authorization = connection->shared.setup.network.proxy_authorization;
  std::string head = "CONNECT " + authority + " HTTP/1.1\r\n";
  append_field(head, "Host", authority);
  if (!authorization.empty()) append_field(head, "Proxy-Authorization", authorization);
  head += "\r\n";
  co_await connection->upstream->write(head);
  const auto response = co_await read_response(connection, "CONNECT");
  if (response->status / 100 != 2) {
    throw Error(reason::bad_gateway,
                "the upstream proxy answered " + std::to_string(response->status) + " for " + peer);
  }
}

}  // namespace

Task<bool> dial(Connection* connection, Destination destination, bool may_reuse) {
  Shared& shared = connection->shared;
  const Way way = way_to(shared.matcher(), destination, shared.setup.network);
  const std::string peer = destination.to.text();
  connection->client.require_open();
  connection->upstream_key = peer + (destination.tls ? " tls" : "") + (destination.trusted ? " trusted" : "") +
                             (way.relayed ? " relayed" : "");
  connection->limit_upstream(std::nullopt);
  connection->upstream = may_reuse ? connection->tenant->take_spare(connection->upstream_key) : nullptr;
  if (connection->upstream) co_return true;

  if (destination.tls && !shared.tls.prepared()) co_await connection->tenant->compute([&] { shared.tls.prepare(); });
  std::vector<Address> addresses;
  if (!way.by_name) {
    addresses = co_await resolve(connection, destination.to.host, way.pin);
    addresses = permitted(addresses, destination, way.pin);
  }
  if (way.proxied) {
    // A proxy is more likely to have IPv4 than IPv6.
    std::ranges::partition(addresses, &Address::is_v4);
    const HostPort exit{way.by_name ? destination.to.host : addresses.front().host(), destination.to.port};
    co_await connect_to_proxy(connection, peer);
    if (!way.relayed) co_await ask_for_tunnel(connection, exit.text(), peer);
  } else {
    co_await connect(connection, std::move(addresses), destination, peer);
  }
  if (destination.tls) co_await connection->upstream->handshake(shared.tls.connect(destination.to.host));
  connection->limit_upstream(std::nullopt);
  co_return false;
}

void release_upstream(Connection& connection, const Message& response) {
  if (response.keep_alive && response.done() && connection.client.is_open()) {
    connection.tenant->keep_spare(std::move(connection.upstream_key), std::move(connection.upstream));
  }
}

}  // namespace sandmoat::egress
