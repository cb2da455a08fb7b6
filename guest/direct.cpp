#include "guest/direct.hpp"

#include <algorithm>
#include <charconv>

#include <boost/asio/read.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/guest_network.hpp>
#include <sandmoat/scope_guard.hpp>

#include "guest/address.hpp"

namespace sandmoat::guest {
namespace {

constexpr std::uint32_t loopback_network = 0x7f80'0000;  // 127.128.0.0/9
constexpr std::size_t max_listeners = 2048;
constexpr std::size_t max_gateway_answer = 16 * KiB;
constexpr std::chrono::seconds half_close_grace{2};
constexpr std::string_view end_of_head = "\r\n\r\n";

bool has_status(std::string_view answer, std::string_view status) { return answer.substr(0, 12).ends_with(status); }

std::vector<std::uint16_t> ports_in(std::string_view answer) {
  std::vector<std::uint16_t> ports;
  std::size_t at = answer.find(end_of_head);
  while ((at = answer.find_first_of("[,", at)) != std::string_view::npos) {
    std::from_chars(answer.data() + ++at, answer.data() + answer.size(), ports.emplace_back());
  }
  return ports;
}

// The gateway's refusal is an HTTP answer, which is of use only to a client that speaks plain HTTP. Such a client has
// sent its request by now, or is about to.
Task<bool> speaks_http(Descriptor* client) {
  Condition pause;
  std::array<char, 16> start{};
  for (int tries = 0; tries < 50; ++tries) {
    const ssize_t size = ::recv(client->native_handle(), start.data(), start.size(), MSG_PEEK | MSG_DONTWAIT);
    if (size >= 0 || errno != EAGAIN) {
      const std::string_view bytes(start.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
      const std::size_t method = bytes.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ");
      co_return method != std::string_view::npos&& bytes.substr(method).starts_with(" /");
    }
    co_await pause.wait(std::chrono::milliseconds(4));
  }
  co_return false;
}

// Many clients read no answer until they have sent their whole request, so that is taken and dropped.
Task<> pass_refusal(Descriptor client, Descriptor gateway, std::string answer) {
  co_await asio::async_read(gateway, asio::dynamic_buffer(answer, max_gateway_answer), outcome);
  gateway.close();
  co_await asio::async_write(client, asio::buffer(answer), asio::use_awaitable);
  ::shutdown(client.native_handle(), SHUT_WR);
  answer.resize(max_gateway_answer);
  while (true) {
    const auto [ended, size] = co_await client.async_read_some(asio::buffer(answer), outcome);
    if (ended) break;
  }
}

}  // namespace

void DirectNetwork::open() {
  if (resolver_.is_open()) return;
  Fd socket(checked(::socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "the resolver"));
  const int on = 1;  // A program's own name server can then have port 53 of every other address.
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in address = parse_address(std::string(resolver_address) + ":53");
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0) return;
  resolver_.assign(socket.release());
  asio::co_spawn(loop_, receive_queries(), asio::detached);

  int listening = 0;
  socklen_t size = sizeof listening;
  redirects_ = ::getsockopt(redirected_.get(), SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 && listening == 1;
  if (!redirects_) return;
  relay_.accept(std::make_shared<Descriptor>(loop_, redirected_.release()),
                std::bind_front(&DirectNetwork::carry, this));
}

Task<> DirectNetwork::receive_queries() {
  std::array<char, 512> packet{};  // What follows the question is not read.
  while (true) {
    co_await resolver_.async_wait(Descriptor::wait_read, asio::use_awaitable);
    sockaddr_in client{};
    socklen_t length = sizeof client;
    const ssize_t size = ::recvfrom(resolver_.native_handle(), packet.data(), packet.size(), 0,
                                    reinterpret_cast<sockaddr*>(&client), &length);
    auto query = size > 0 ? dns::read_query({packet.data(), static_cast<std::size_t>(size)}) : std::nullopt;
    if (!query) continue;
    const std::string dotted = "." + query->name;
    if (query->name.empty() || dotted.ends_with(".arpa") || dotted.ends_with(".invalid")) {
      reply(dns::answer(*query, dns::Status::no_such_name), client);
    } else if (!query->wants_ipv4) {
      reply(dns::answer(*query, dns::Status::found), client);  // musl would fail the whole lookup at an error here.
    } else if (dotted.ends_with(".localhost")) {
      reply(dns::answer(*query, dns::Status::found, INADDR_LOOPBACK), client);
    } else if (redirects_) {
      reply(dns::answer(*query, dns::Status::found, names_.address_of(query->name, redirected_network)), client);
    } else if (SpliceToken place = relay_.take_place()) {
      asio::co_spawn(loop_, resolve_with_listeners(std::move(*query), client, std::move(place)), asio::detached);
    }
  }
}

void DirectNetwork::reply(const std::string& packet, const sockaddr_in& client) {
  ::sendto(resolver_.native_handle(), packet.data(), packet.size(), 0, reinterpret_cast<const sockaddr*>(&client),
           sizeof client);
}

Task<std::string> DirectNetwork::ask_gateway(std::string path) {
  std::string answer;
  try {
    std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
    Descriptor gateway = co_await relay_.connect(std::move(request));
    co_await asio::async_read(gateway, asio::dynamic_buffer(answer, max_gateway_answer), outcome);
  } catch (const std::exception&) {
    answer.clear();
  }
  co_return answer;
}

Task<> DirectNetwork::resolve_with_listeners(dns::Query query, sockaddr_in client, SpliceToken /*place*/) {
  const std::string path = "/ports/" + query.name;
  const std::string answer = co_await ask_gateway(path);
  if (!has_status(answer, "200")) {
    const bool refused = has_status(answer, "403") || has_status(answer, "400");
    co_return reply(dns::answer(query, refused ? dns::Status::no_such_name : dns::Status::failed), client);
  }
  const std::uint32_t address = names_.address_of(query.name, loopback_network);
  for (const std::uint16_t port : ports_in(answer)) {
    if (ensure_listener({address, port})) continue;
    // A server of the sandbox's own has this port, and would get the connections that are meant for the name.
    std::string report = path + "?taken=" + std::to_string(port);
    co_await ask_gateway(std::move(report));
    co_return reply(dns::answer(query, dns::Status::no_such_name), client);
  }
  reply(dns::answer(query, dns::Status::found, address), client);
}

bool DirectNetwork::ensure_listener(const Endpoint& endpoint) {
  if (std::ranges::any_of(listeners_, [&](const auto& one) { return one.first == endpoint; })) return true;
  if (listeners_.size() == max_listeners) {
    listeners_.front().second->close();
    listeners_.pop_front();
  }
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(endpoint.second), .sin_addr = {.s_addr = htonl(endpoint.first)}};
  const auto listener = std::make_shared<Descriptor>(listen_at(loop_.get_executor(), address));
  if (!listener->is_open()) return false;
  listeners_.emplace_back(endpoint, listener);
  relay_.accept(listener, std::bind_front(&DirectNetwork::carry, this));
  return true;
}

// The kernel has accepted the connection already, so a reset is the nearest that there is to refusing it.
Task<> DirectNetwork::carry(Descriptor client, SpliceToken place) {
  const ScopeGuard unless_spliced([&client] { reset(client); });
  sockaddr_in wanted{};
  socklen_t length = sizeof wanted;
  ::getsockname(client.native_handle(), reinterpret_cast<sockaddr*>(&wanted), &length);
  const std::optional<std::string> name = names_.name_at(ntohl(wanted.sin_addr.s_addr));
  if (!name) co_return;

  std::string request = "CONNECT " + *name + ":" + std::to_string(ntohs(wanted.sin_port)) + " HTTP/1.1\r\n\r\n";
  Descriptor gateway = co_await relay_.connect(std::move(request));
  const auto entry = unanswered_.insert(unanswered_.end(), {client, gateway, std::chrono::steady_clock::now()});
  if (!std::exchange(watching_, true)) asio::co_spawn(loop_, drop_abandoned(), asio::detached);
  std::string answer;
  const auto [failed, head] =
      co_await asio::async_read_until(gateway, asio::dynamic_buffer(answer, max_gateway_answer), end_of_head, outcome);
  unanswered_.erase(entry);
  if (failed || !gateway.is_open()) co_return;
  if (!has_status(answer, "200")) {
    const bool understands = co_await speaks_http(&client);
    if (understands) co_await pass_refusal(std::move(client), std::move(gateway), std::move(answer));
    co_return;
  }
  answer.erase(0, head);  // What is left is the server's, if it spoke first.
  if (!answer.empty()) co_await asio::async_write(client, asio::buffer(answer), asio::use_awaitable);
  splice(std::move(client), std::move(gateway), place);
}

// The request of a client that has given up must not be delivered when its host is approved. A client that has only
// closed its sending half looks the same, so it gets some time first.
Task<> DirectNetwork::drop_abandoned() {
  Condition pause;
  while (!unanswered_.empty()) {
    co_await pause.wait(std::chrono::milliseconds(100));
    const auto long_ago = std::chrono::steady_clock::now() - half_close_grace;
    for (const Unanswered& one : unanswered_) {
      if (one.since < long_ago && wait_for(one.client.native_handle(), POLLRDHUP, 0)) one.gateway.close();
    }
  }
  watching_ = false;
}

}  // namespace sandmoat::guest
