// What follows a CONNECT. A tunnel carries TLS for the host that it names, or plain HTTP, which is judged like any
// other. It carries anything else only for a `tcp://` entry.
#include "connection.hpp"
#include "judge/hello.hpp"
#include "judge/reasons.hpp"

namespace sandmoat::egress {
namespace {

constexpr std::string_view tunnel_is_open = "HTTP/1.1 200 Connection established\r\n\r\n";

bool is_web_port(const HostPort& to) { return to.port == 80 || to.port == 443; }

Error needs_tcp_entry(const HostPort& to) {
  return {code::invalid, "what is spoken with " + to.text() + " is neither TLS nor HTTP, so it needs the entry " +
                             entry_text({.host = to.host, .port = to.port, .tcp = true})};
}

// Both directions of a `tcp://` connection.
struct TcpFlow {
  Connection& connection;
  bool server_is_gone = false;  // A write has found that out, and a read would now see an ordinary end.

  Task<> to_server() {
    try {
      co_await connection.client.pour(connection.upstream.get(), UINT64_MAX);
      connection.upstream->finish();
    } catch (const Error& error) {
      if (error.code() != reason::bad_gateway) throw;
      server_is_gone = true;
      connection.limit_client(std::chrono::seconds(2));  // To take what the server sent before.
    }
  }

  Task<> to_client() {
    co_await connection.upstream->pour(&connection.client, UINT64_MAX);
    if (!server_is_gone) connection.client.finish();
  }
};

}  // namespace

Task<> Connection::open_tunnel(Exchange* exchange) {
  const HostPort to = exchange->target.to;
  scrutiny_ = judge_tunnel(shared.matcher(), tenant->identity.grants, to);
  if (scrutiny_ == Scrutiny::none) co_return co_await carry_tcp(exchange);
  const bool opaque = scrutiny_ == Scrutiny::server_name;
  // The web's own ports can be taken to carry the web, so such a tunnel is recorded while a failure can still be
  // answered. On any other port, the first bytes decide.
  const Destination destination{.to = to, .raw = true, .tcp = !is_web_port(to)};
  // A corporate proxy that relays plain HTTP often refuses a CONNECT to port 80, so that is dialled only for TLS.
  const bool dial_later = to.port == 80 && way_to(shared.matcher(), {.to = to}, shared.setup.network).relayed;
  if (opaque && !dial_later) co_await dial(this, destination, false);
  tunnel_ = std::make_unique<Target>(exchange->target);
  if (opaque && is_web_port(to)) co_await record_allowed(exchange);
  exchange->answered = exchange->keep_alive = true;
  co_await client.write(tunnel_is_open);

  limit_client(head_limit);
  const std::optional<std::string> name = co_await read_opening(exchange);
  if (name && name != to.host && !(name->empty() && (is_address(to.host) || !opaque))) {
    throw Error(reason::host_mismatch, "a tunnel to " + to.text() + " must carry that server name");
  }
  if (opaque) co_await record_allowed(exchange);
  if (!name) {
    scrutiny_ = Scrutiny::every_request;
    if (upstream) tenant->keep_spare(upstream_key, std::move(upstream));
  } else if (opaque) {
    if (dial_later) co_await dial(this, destination, false);
    co_await pipe();
  } else {
    tunnel_->tls = true;
    const TlsContext context = co_await tenant->certificate_for(to.host);
    co_await client.handshake(accept_tls(context));
  }
}

Task<std::optional<std::string>> Connection::read_opening(Exchange* exchange) {
  const HostPort& to = exchange->target.to;
  waits_for_ = Wait::opening;
  const ScopeGuard on_leaving([this] { waits_for_ = Wait::nothing; });
  while (true) {
    if (client.pending().starts_with(tls_handshake)) {
      if (auto name = read_server_name(shared.matcher(), client.pending())) co_return name;
    } else if (const std::optional<bool> is_http = starts_like_http(client.pending())) {
      if (*is_http) co_return std::nullopt;
      // On the web's ports this is answered as a web server would. Elsewhere, HTTP would only confuse the client.
      exchange->answered = !is_web_port(to);
      client.reset_on_close(exchange->answered);
      throw needs_tcp_entry(to);
    }
    try {
      const bool more = co_await client.fill();
      if (!more) throw Error(reason::disconnected, "the tunnel was closed before it was used");
    } catch (const Error&) {
      if (!server_spoke_first_) throw;
      client.reset_on_close(true);
      throw needs_tcp_entry(to);
    }
  }
}

// Nothing marks the end of such a stream but how it is closed. So unless both sides end it themselves, both are reset.
Task<> Connection::carry_tcp(Exchange* exchange) {
  const Destination destination{.to = exchange->target.to, .raw = true, .tcp = true};
  co_await dial(this, destination, false);
  co_await record_allowed(exchange);
  exchange->answered = true;
  co_await client.write(tunnel_is_open);
  for (Channel* side : {&client, upstream.get()}) side->reset_on_close(true);
  piped_ = true;
  TcpFlow flow{*this};
  co_await shared.io.together(flow.to_server(), flow.to_client(), [this] { close(); });
  for (Channel* side : {&client, upstream.get()}) side->reset_on_close(flow.server_is_gone);
}

}  // namespace sandmoat::egress
