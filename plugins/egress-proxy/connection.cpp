#include "connection.hpp"

#include <sandmoat/scope_guard.hpp>

#include "judge/model_request.hpp"
#include "judge/reasons.hpp"

namespace sandmoat::egress {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_head_limit = 15s;  // For the first request's head.
// Many clients read no answer until they have sent their whole request.
constexpr Duration linger_limit = 30s;
constexpr Duration refusal_limit = 2s;  // For a connection that has no identity, or is one too many.

constexpr Duration last_answer_limit = 3s;
constexpr Duration probe_interval = 1s;
constexpr Duration approval_poll = 50ms;
// The run's driver declines a host when its time is up, and this is how long that news may take.
constexpr Duration approval_slack = 3s;
constexpr std::string_view ports_route = "/ports/";
constexpr std::size_t max_preamble = 256;
constexpr std::size_t max_recorded_path = 256;

Task<> send_up(Channel* client, Channel* upstream) {
  try {
    co_await client->pour(upstream, UINT64_MAX);
    upstream->finish();
    co_return;
  } catch (const Error& error) {
    if (error.code() != reason::bad_gateway) throw;
  }
  // To close now would reset the connection, and lose what the server sent before it stopped reading.
  co_await client->discard();
}

Task<> send_down(Channel* upstream, Channel* client, MaskedFrames* frames) {
  if (frames == nullptr) co_await upstream->pour(client, UINT64_MAX);
  for (bool more = frames != nullptr; more;) {
    {
      const std::string out = frames->feed(upstream->pending());
      upstream->consume(upstream->pending().size());
      co_await client->write(out);
    }
    more = co_await upstream->fill();
  }
  client->finish();
}

}  // namespace

Connection::Connection(Shared& parts, Source& source, Fd socket, Admission admission, std::optional<ScopeGuard> share)
    : shared(parts),
      client(parts.io, source.queue(), std::move(socket), ""),
      source_(source),
      admission_(admission),
      share_(std::move(share)),
      last_active_(parts.now()) {}

Task<> Connection::serve() {
  limit_client(is_admitted() ? first_head_limit : refusal_limit);
  co_await read_preamble();
  while (true) {
    Exchange exchange;
    const ScopeGuard on_leaving([this] { judged_ = nullptr; });
    std::unique_ptr<Error> failure;
    try {
      const bool asked = co_await read_head(&client, &exchange.request, shared.setup.limits.header);
      if (!asked) co_return;
      limit_client(std::nullopt);
      co_await handle(&exchange);
    } catch (const Error& error) {
      failure = std::make_unique<Error>(error);
    }
    upstream.reset();
    if (failure) co_await refuse(&exchange, *failure);
    if (piped_) co_return;
    if (!exchange.keep_alive) {
      judged_ = nullptr;
      client.finish();
      if (exchange.request.done() && client.pending().empty()) co_return;
      break;
    }
    limit_client(head_limit);
    // A pipelined request needs no read, so without this wait one sandbox could keep the thread.
    if (source_.queue().must_wait()) co_await source_.queue().wait();
  }
  // To close with bytes unread would reset the connection, and the answer could be lost.
  linger();
  co_await client.discard();
}

Task<> Connection::read_preamble() {
  while (key_preamble.starts_with(client.pending().substr(0, key_preamble.size()))) {
    const std::string_view pending = client.pending();
    if (const std::size_t end = pending.substr(0, max_preamble).find("\r\n"); end != std::string_view::npos) {
      key_ = pending.substr(key_preamble.size(), end - key_preamble.size());
      client.consume(end + 2);
      co_return;
    }
    if (pending.size() >= max_preamble) co_return;
    const bool more = co_await client.fill();
    if (!more) co_return;
  }
}

Task<> Connection::identify(const Message* request) {
  // A tool that connects directly, and not through the guest's relay, may send the run's key in a header.
  const std::string_view shown =
      request->value(request->target.starts_with('/') ? "authorization" : "proxy-authorization");
  if (!tenant && key_.empty() && shown.starts_with("Bearer ")) key_ = shown.substr(7, max_preamble);
  auto caller = co_await source_.identify(key_);
  client.require_open();
  if (!caller || (tenant && caller != tenant)) throw Error(code::forbidden, "this sandbox has no live identity");
  if (!tenant && share_) {
    // The share was taken before the project was known for sure, so it is now charged to the right one.
    share_.reset();
    share_ = shared.resources.connections.try_take(caller->identity.project, 1);
    if (!share_) admission_ = Admission::over_project_share;
  }
  tenant = std::move(caller);
}

void Connection::require_admitted() const {
  if (admission_ == Admission::over_sandbox_limit) {
    throw Error(code::limit_reached, "this sandbox has " + std::to_string(shared.setup.limits.connections) +
                                         " connections open, which is all that `max_connections` permits");
  }
  if (admission_ == Admission::over_project_share) {
    throw Error(code::limit_reached, "this project is using its whole share of the gateway's `shared_connections`");
  }
}

Task<> Connection::handle(Exchange* exchange) {
  const Message& request = exchange->request;
  co_await identify(&request);
  if (tunnel_) exchange->decision.to = tunnel_->to;
  exchange->target = read_target(shared.matcher(), request, tunnel_.get());
  const Target& target = exchange->target;
  exchange->decision = {
      .to = target.to, .method = std::string(request.method), .path = target.path.substr(0, max_recorded_path)};
  require_admitted();
  exchange->keep_alive = request.keep_alive && !request.http10;
  judged_ = exchange;
  if (target.kind != Target::Kind::gateway && tenant->may_ask_about(target.to)) co_await await_approval(target.to);
  if (target.kind == Target::Kind::outside) {
    co_await forward(this, exchange);
  } else if (target.kind == Target::Kind::tunnel) {
    co_await open_tunnel(exchange);
  } else if (target.path.starts_with(models_route)) {
    co_await call_model(this, exchange);
  } else if (exchange->decision.service = shared.setup.gatekeeper.service_at(exchange->decision.path);
             !exchange->decision.service.empty()) {
    co_await call_service(this, exchange);
  } else if (target.path.starts_with(ports_route)) {
    co_await describe_ports(exchange);
  } else {
    co_await describe_run(exchange);
  }
}

Task<> Connection::describe_run(Exchange* exchange) {
  if (exchange->target.path != "/run") {
    throw Error(code::not_found,
                "the gateway's routes are /run, /ports/NAME, /models/NAME/, /drive/, /search, /connectors/NAME and "
                "/services/NAME");
  }
  if (exchange->request.method != "GET") throw Error(code::method_not_allowed, "/run takes GET");
  const Identity caller = tenant->identity;
  std::optional<std::int64_t> left;
  if (!caller.grants.models.empty())
    co_await tenant->use_store([&] { left = shared.setup.gatekeeper.tokens_left(caller); });
  ++shared.results["run"];
  Answer made = describe(caller, left);
  co_await answer(exchange, std::move(made));
}

// The guest's resolver asks this where it must open a listener for each port. If it cannot, it says so with `taken`.
Task<> Connection::describe_ports(Exchange* exchange) {
  if (exchange->request.method != "GET") throw Error(code::method_not_allowed, "/ports/NAME takes GET");
  const auto host = shared.matcher().canonical_host(std::string_view(exchange->target.path).substr(ports_route.size()));
  if (!host) throw Error(code::invalid, "the request names no valid host");
  exchange->decision = {.to = {*host}};
  const std::set<std::uint16_t> ports = ports_of(shared.matcher(), tenant->identity.grants, *host);
  for (const std::uint16_t port : ports) {
    if (exchange->target.query != "?taken=" + std::to_string(port)) continue;
    exchange->decision.to.port = port;
    throw Error(reason::port_taken, *host + " does not resolve, because a server in the sandbox listens on port " +
                                        std::to_string(port) + " of every address; bind that server to 127.0.0.1");
  }
  Answer made = list_ports(ports);
  co_await answer(exchange, std::move(made));
}

Task<> Connection::await_approval(HostPort to) {
  const Time give_up_at = shared.now() + tenant->identity.grants.approval_timeout.value_or(Duration()) + approval_slack;
  waits_for_ = Wait::approval;
  const ScopeGuard on_leaving([this] { waits_for_ = Wait::nothing; });
  const bool asked = co_await tenant->ask_about(to, give_up_at);
  // A client that gives up is judged all the same, so that it is on record as refused.
  while (asked && client.is_open() && tenant->may_ask_about(to) && shared.now() < give_up_at) {
    co_await shared.io.sleep(approval_poll);
  }
}

Task<> Connection::pipe(MaskedFrames* frames) {
  piped_ = true;
  limit_client(std::nullopt);
  co_await shared.io.together(send_up(&client, upstream.get()), send_down(upstream.get(), &client, frames),
                              [this] { close(); });
}

Task<> Connection::record_allowed(Exchange* exchange) {
  if (std::exchange(exchange->recorded, true)) co_return;
  exchange->decision.allowed = true;
  co_await tenant->record_before(exchange->decision);
  ++shared.results["allowed"];
}

Task<> Connection::refuse(Exchange* exchange, Error error) {
  const bool refused = is_refusal(error);
  const bool repeated = refused && exchange->refusal_recorded;
  if (error.code() != reason::disconnected && !repeated) ++shared.results[error.code()];
  if (error.code() == code::invalid || error.code() == code::forbidden) exchange->keep_alive = false;
  Decision& decision = exchange->decision;
  if (tunnel_) decision.to = tunnel_->to;
  try {
    if (!tenant && refused && error.code() != code::forbidden) co_await identify(&exchange->request);
    // A host that could not be reached was allowed all the same, and its name may have been looked up.
    if (tenant && !repeated &&
        (refused || (!exchange->recorded && !decision.to.host.empty() && error.code() != code::unavailable))) {
      decision.allowed = !refused;
      decision.reason = refused ? error.code() : "";
      decision.detail = error.what();
      co_await tenant->record_after(decision);
    }
  } catch (const Error&) {
    exchange->keep_alive = false;  // The caller is nobody, so there is no run to record it for.
  }
  if (exchange->answered && !refused && tenant && client.is_open() && error.code() != reason::disconnected) {
    // The sandbox sees only that its answer stops.
    shared.setup.host.log(error.code() == reason::bad_gateway ? LogLevel::info : LogLevel::warning,
                          "the gateway cut an answer to " + tenant->identity.run + " short: " + error.what());
  }
  if (exchange->answered || error.code() == reason::disconnected) throw error;
  if (exchange->target.kind == Target::Kind::tunnel) exchange->keep_alive = false;
  Answer made = exchange->model ? provider_error(error, exchange->model->api) : problem(error, decision.to);
  co_await answer(exchange, std::move(made));
}

void Connection::end_head(std::string& head, Exchange& exchange) {
  exchange.answered = true;
  exchange.keep_alive = exchange.keep_alive && exchange.request.done();
  head += exchange.keep_alive ? "\r\n" : "Connection: close\r\n\r\n";
}

void Connection::finish_head(std::string& head, Exchange& exchange, std::optional<std::uint64_t> length) {
  exchange.chunked = !length && !exchange.request.http10;
  if (length) append_field(head, "Content-Length", std::to_string(*length));
  if (exchange.chunked) head += "Transfer-Encoding: chunked\r\n";
  end_head(head, exchange);
}

Task<> Connection::answer(Exchange* exchange, Answer made) {
  finish_head(made.head, *exchange, made.body.size());
  if (exchange->request.method != "HEAD") made.head += made.body;
  co_await client.write(made.head);
}

Task<> Connection::invite_body(const Message* request) {
  if (!request->done() && !request->http10 && request->lists("expect", "100-continue")) {
    co_await client.write("HTTP/1.1 100 Continue\r\n\r\n");
  }
}

bool Connection::is_permitted() const {
  const Grants& grants = tenant->identity.grants;
  if (waits_for_ == Wait::approval) return true;
  try {
    if (tunnel_ && judge_tunnel(shared.matcher(), grants, tunnel_->to) > scrutiny_) return false;
    if (judged_ == nullptr) return true;
    const Target& target = judged_->target;
    if (target.kind == Target::Kind::tunnel && judge_tunnel(shared.matcher(), grants, target.to) > scrutiny_) {
      return false;
    }
    if (target.kind == Target::Kind::outside) {
      const auto granted = judge_request(shared.matcher(), grants, judged_->request, target);
      for (const auto& name : judged_->decision.credentials) {
        if (std::ranges::count(granted, name, &Credential::name) == 0) return false;
      }
    }
    if (judged_->model) find_model(grants, target.path);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Connection::limit_client(std::optional<Duration> limit) {
  client_deadline_ = limit ? shared.now() + *limit : Time::max();
}

void Connection::linger() { limit_client(tenant && is_admitted() ? linger_limit : refusal_limit); }

void Connection::limit_upstream(std::optional<Duration> limit) {
  upstream_deadline_ = limit ? shared.now() + *limit : Time::max();
}

Channel& Connection::attach(Fd socket, std::string peer, Duration limit) {
  client.require_open();
  upstream = std::make_unique<Channel>(shared.io, source_.queue(), std::move(socket), std::move(peer));
  limit_upstream(limit);
  return *upstream;
}

void Connection::sweep(Time now) {
  const bool upstream_moved = upstream && upstream->take_activity();
  if (client.take_activity() || upstream_moved) {
    last_active_ = now;
    next_probe_ = now + probe_interval;
  }
  if (waits_for_ == Wait::opening && upstream && upstream->peer_has_spoken()) {
    server_spoke_first_ = true;
    client.interrupt();  // It is closed once the refusal is on record.
  }
  // A pool's connection to a database may be silent for the whole of a run.
  const bool may_be_silent = scrutiny_ == Scrutiny::none || waits_for_ == Wait::approval;
  const bool idle = !may_be_silent && now >= last_active_ + shared.setup.limits.idle;
  if (upstream && (now >= upstream_deadline_ || idle)) upstream->close("it took too long");
  if (now >= client_deadline_ || idle) close();
  // Nothing reads from a client that is waiting for its answer, so nothing else would notice that it has gone.
  if (judged_ != nullptr && !piped_ && client.is_open() && now >= next_probe_ && judged_->request.done()) {
    next_probe_ = now + probe_interval;
    if (client.peer_has_closed()) close();
  }
}

void Connection::close() {
  client.close();
  closed.request_stop();
  if (upstream && !metering) upstream->close();
}

void Connection::stop() {
  close();
  limit_upstream(last_answer_limit);
}

}  // namespace sandmoat::egress
