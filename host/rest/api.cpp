#include "host/rest/api.hpp"

#include <sys/resource.h>

#include "host/input/text.hpp"
#include "host/rest/call_guard.hpp"
#include "host/rest/peers.hpp"

namespace sandmoat::host {
namespace {

// Everybody whose key is not known yet has one share together. No project can have this name.
constexpr const char* strangers = "?";
// After a wait of this length, the caller's key is checked again.
constexpr std::chrono::milliseconds noticeable_wait{20};

std::int64_t sixteenths_of_descriptors(std::int64_t count) {
  constexpr rlim_t most = 200'000;
  rlimit files{};
  checked(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  return static_cast<std::int64_t>(std::min(files.rlim_cur, most)) * count / 16;
}

std::string bearer_key(const Request& request) {
  constexpr std::string_view scheme = "bearer ";
  const std::string header = value_of(request.headers, "authorization");
  if (lower(header.substr(0, scheme.size())) != scheme) {
    throw Error(code::unauthorized, "this call needs the header `Authorization: Bearer KEY`");
  }
  return std::string(trim(std::string_view(header).substr(scheme.size())));
}

Pool pool_for(const Route* route) {
  if (route == nullptr) return Pool::reads;
  if (route->traits.urgent) return Pool::urgent;
  if (route->traits.blocks) return Pool::transfers;
  return route->method == "GET" ? Pool::reads : Pool::writes;
}

Response wrong_method(const std::vector<std::string>& methods) {
  Response response = problem_response({code::method_not_allowed, "this route takes " + join(methods, ", ")});
  response.headers["allow"] = join(methods, ", ");
  return response;
}

// A browser must never take a sandbox's bytes for a page of this origin.
void add_safety_headers(Response& response, const Route* route) {
  response.headers["x-content-type-options"] = "nosniff";
  if (route == nullptr || !route->traits.is_page || response.status != 200) {
    response.headers["content-security-policy"] = "default-src 'none'; sandbox";
  }
  response.headers["cache-control"] = "no-store";
}

Task<> read_whole_body(Call* call, MemoryBudget::Claim* memory) {
  const auto require_room = [](std::int64_t size) {
    if (size > Call::max_body_bytes) throw Error(code::too_large, "the body is larger than 8MiB");
  };
  require_room(whole_number(call->header("content-length")).value_or(0));
  while (call->request.body != nullptr) {
    const std::string piece = co_await call->request.body->next();
    if (piece.empty()) break;
    require_room(std::ssize(call->body_text.append(piece)));
    co_await memory->grow_to(call->body_text.size(), call->request.stop);
  }
}

Task<Response> call_handler(const Route* route, const Call* call) {
  if (const auto* quick = std::get_if<0>(&route->handler)) co_return (*quick)(*call);
  co_return co_await std::get<1>(route->handler)(call);
}

// A call that broke because its run ended says why the run did.
Task<Response> invoke(const Route* route, const Call* call) {
  std::optional<Error> failure;
  bool midway = false;
  try {
    co_return co_await call_handler(route, call);
  } catch (const Error& error) {
    if (!call->run_handle) throw;
    failure = error;
    midway = dynamic_cast<const FailedMidway*>(&error) != nullptr;
  }
  const Error cause = co_await call->run().explain(*failure);
  if (midway) throw FailedMidway(cause);
  throw Error(cause);
}

}  // namespace

struct Api::Exchange {
  explicit Exchange(const ApiParts& parts) : call(parts) {}

  Origin origin = Origin::network;
  RouteMatch match;
  std::optional<std::string> secret;  // The key that it shows, if it needs one.
  std::shared_ptr<Keys::InUse> key;
  ScopeGuard place;
  Call call;
};

Api::Api(const ApiParts& parts, bool has_peers)
    : parts_(parts),
      has_peers_(has_peers),
      waiting_calls_(sixteenths_of_descriptors(12)),
      quick_calls_(sixteenths_of_descriptors(1)),
      urgent_calls_(sixteenths_of_descriptors(1)) {}

Task<Response> Api::handle(Request request) { return answer(std::move(request), Origin::network, {}); }
Task<Response> Api::handle_from_peer(Request request) { return answer(std::move(request), Origin::peer, {}); }
Task<Response> Api::handle_as(Caller caller, Request request) {
  return answer(std::move(request), Origin::this_process, std::move(caller));
}

// Finds the route, and turns every failure into a problem document.
Task<Response> Api::answer(Request request, Origin origin, Caller caller) {
  Exchange exchange(parts_);
  exchange.origin = origin;
  exchange.match = find_route(request.method, request.target);
  exchange.call.request = std::move(request);
  exchange.call.caller = std::move(caller);
  const Route* route = exchange.match.route;
  const std::string name = route == nullptr ? "none" : route->name();
  exchange.call.facts = {name, exchange.call.request.source};
  Response response;
  try {
    response = co_await schedule(&exchange);
  } catch (const Error& error) {
    if (exchange.match.needs_key) parts_.control.note_failure(exchange.call.caller, exchange.call.facts, error);
    response = problem_response(error);
  } catch (const std::exception& error) {
    parts_.operations.log(LogLevel::error, name + ": " + error.what());
    response = problem_response({code::internal, std::string("an unexpected failure: ") + error.what()});
  } catch (...) {
    response = problem_response(core::unknown_exception());
  }
  add_safety_headers(response, route);
  if (origin == Origin::network) parts_.operations.count_request(name, response.status);
  co_return response;
}

// The call of someone who has several projects takes the share of the one that it is about, where that is known without
// the store. Otherwise it takes the host's own share if they are an administrator, and their own if not.
std::string Api::share_of(const Caller& caller, const RouteMatch& match) const {
  if (std::string only = caller.only_project(); !only.empty()) return only;
  std::string project = value_of(match.params, "project");
  if (const auto asked = match.query.find("project"); asked != match.query.end()) project = asked->second;
  if (match.params.contains("run")) project = parts_.control.project_of_driven(match.params.at("run"));
  const bool is_own = !project.empty() && std::ranges::count(caller.named_projects(), project) > 0;
  return caller.is_admin() || is_own ? project : caller.actor;
}

// A call has its place from before it queues for a thread, so no project can fill the server with its connections.
ScopeGuard Api::take_place(const Route* route, const std::string& share) {
  const RouteTraits traits = route != nullptr ? route->traits : RouteTraits();
  if (traits.descriptors > 0) {
    if (auto place = waiting_calls_.try_take(share, traits.descriptors)) return std::move(*place);
    throw Error(code::limit_reached, "the project has its share of the server's streams and waiting requests");
  }
  if (auto place = (traits.urgent ? urgent_calls_ : quick_calls_).try_take(share, 1)) return std::move(*place);
  throw Error(code::limit_reached, "the server has too many requests under way; try again");
}

Lane Api::lane_for(const RouteMatch& match, const std::string& share) const {
  const Pool pool = pool_for(match.route);
  if (match.route == nullptr || !match.params.contains("run") || pool == Pool::transfers)
    return parts_.workers.lane(pool, share);
  // Ending a run must not queue behind signals that its guest does not answer.
  const std::string kind = pool == Pool::urgent ? match.route->name() : "";
  return parts_.workers.throttled_lane(pool, share, kind + match.params.at("run").substr(0, 64));
}

// This is the last step on the server's event loop, where nothing may block.
Task<Response> Api::schedule(Exchange* exchange) {
  std::optional<Caller> likely;
  if (exchange->origin == Origin::this_process) {
    likely = exchange->call.caller;
  } else if (exchange->match.needs_key) {
    exchange->secret = bearer_key(exchange->call.request);
    likely = parts_.keys.last_holder(*exchange->secret);
  }
  if (exchange->secret && !likely) {
    // Strangers wait for the store apart from everyone else, and from the probes of the server's health.
    const ScopeGuard place = take_place(nullptr, strangers);
    Lane checking = parts_.workers.lane(Pool::reads, strangers);
    const auto authenticate = [this, exchange] {
      if (exchange->call.request.stop.stop_requested()) throw Error(code::unavailable, "the request was cancelled");
      return parts_.keys.authenticate(*exchange->secret, exchange->call.facts);
    };
    exchange->key = co_await offload(&checking, as_task(authenticate));
    likely = exchange->key->caller();
  }
  exchange->call.share = likely ? share_of(*likely, exchange->match) : strangers;
  if (likely) exchange->place = take_place(exchange->match.route, exchange->call.share);
  Lane lane = lane_for(exchange->match, exchange->call.share);
  co_return co_await offload(&lane, admit(exchange));
}

// Checks the key, and that its holder may use what the path names. Handlers could not get past those checks in any
// case, but making them first gives a caller the same refusal whatever else is wrong with the request.
Task<Response> Api::admit(Exchange* exchange) {
  Call& call = exchange->call;
  RouteMatch& match = exchange->match;
  if (exchange->secret && !exchange->key)
    exchange->key = parts_.keys.authenticate(*exchange->secret, exchange->call.facts);
  if (exchange->key) call.caller = exchange->key->caller();
  if (!match.needs_key) call.caller = {.actor = unknown_actor};
  if (match.failure) throw Error(*match.failure);
  if (match.route == nullptr) co_return wrong_method(match.methods);
  call.params = std::move(match.params);
  call.query = std::move(match.query);
  call.facts.project = value_of(call.params, "project");
  if (match.route->traits.access == Access::admin_key) static_cast<void>(call.admin());
  const bool only_reads = match.route->method == "GET";
  if (call.params.contains("run")) {
    call.facts.run = call.run_handle.emplace(call.control().run(call.caller, call.params.at("run"))).id();
    if (!only_reads) call.run().require_to_work();
  }
  if (call.params.contains("project")) {
    const ProjectHandle project = call.project();
    if (!only_reads) project.require_to_work();
  }
  co_return co_await guard(exchange);
}

// Keeps the call and the bodies of its request and its answer from outlasting the key.
Task<Response> Api::guard(Exchange* exchange) {
  Call& call = exchange->call;
  const Route& route = *exchange->match.route;
  const auto guard =
      std::make_shared<CallGuard>(parts_, call.share, exchange->key, call.request.stop, std::move(exchange->place));
  const auto upload = call.request.body != nullptr ? guard->watch(borrowed(*call.request.body)) : nullptr;
  call.request.body = upload.get();
  call.request.stop = guard->stop();

  const auto began = std::chrono::steady_clock::now();
  Response response;
  try {
    response = co_await perform(exchange);
  } catch (const Error&) {
    if (guard->is_refused()) throw Keys::refusal();
    throw;
  }
  if (response.text.size() > max_unaccounted_bytes) {
    auto memory = parts_.claim_memory(call.share);
    // Waiting would keep the text in memory, so a call that only read is refused instead.
    if (route.method == "GET" && !memory->try_grow_to(response.text.size())) {
      throw Error(code::limit_reached, "the project has too many large answers that nobody has read yet");
    }
    co_await memory->grow_to(response.text.size(), call.request.stop);
    response = accounted(std::move(response), std::move(memory));
  }
  if (route.traits.descriptors > 0 && std::chrono::steady_clock::now() - began > noticeable_wait) {
    co_await guard->confirm_key();
  }
  if (response.body) response.body = guard->watch(std::move(response.body));
  co_return response;
}

// Passes the call to the replica that drives its run, or else has its handler answer, once for each idempotency key.
Task<Response> Api::perform(Exchange* exchange) {
  Call& call = exchange->call;
  const Route* route = exchange->match.route;
  const ServedBy served_by = route->traits.served_by;
  if (has_peers_ && call.run_handle && served_by != ServedBy::any_host) {
    auto passed = co_await ask_driver(&call, served_by == ServedBy::driver, exchange->origin != Origin::peer);
    if (passed) co_return std::move(*passed);
  }
  const bool only_once =
      route->method == "POST" && !route->traits.never_stored && call.request.headers.contains("idempotency-key");
  const bool takes_json = (route->method == "POST" || route->method == "PATCH") && !route->traits.streams_body;
  MemoryBudget::Claim memory(request_bodies_, call.share);
  if (only_once || takes_json) co_await read_whole_body(&call, &memory);
  try {
    if (only_once) co_return co_await invoke_once(route, &call);
    co_return co_await invoke(route, &call);
  } catch (const core::RefusedWhileDraining&) {
    if (!route->traits.creates_run) throw;
  }
  co_return co_await make_run_elsewhere(&call, has_peers_ && exchange->origin != Origin::peer);
}

Task<Response> Api::invoke_once(const Route* route, Call* call) {
  // The body has been read for its fingerprint, so a handler that streams it gets it from memory.
  const auto buffered = body_of(std::make_shared<StringReader>(route->traits.streams_body ? call->body_text : ""));
  call->request.body = buffered.get();
  const Idempotency::Perform first_time = [route, call](const std::string& new_run) {
    call->new_run = new_run;
    return invoke(route, call);
  };
  co_return co_await idempotency_.once(route, call, first_time);
}

}  // namespace sandmoat::host
