#pragma once

#include <sandmoat/fair_share.hpp>

#include "host/rest/idempotency.hpp"

namespace sandmoat::host {

/// The HTTP API, apart from any socket. The server puts it on the network, and an embedded command calls it directly.
/// Each of the three ways in is a `RequestHandler`.
class Api {
 public:
  /// With `has_peers`, a call for another replica's run is passed on to that one.
  explicit Api(const ApiParts& parts, bool has_peers = false);

  /// Answers a request from the network, which must carry a key.
  Task<Response> handle(Request request);
  /// The same for one that another replica has passed on, which is not passed on again.
  Task<Response> handle_from_peer(Request request);
  /// Answers a request of this process's own.
  Task<Response> handle_as(Caller caller, Request request);

 private:
  enum class Origin : std::uint8_t { network, peer, this_process };
  struct Exchange;

  // A request passes through these in order.
  Task<Response> answer(Request request, Origin origin, Caller caller);
  Task<Response> schedule(Exchange* exchange);
  Task<Response> admit(Exchange* exchange);
  Task<Response> guard(Exchange* exchange);
  Task<Response> perform(Exchange* exchange);
  Task<Response> invoke_once(const Route* route, Call* call);

  [[nodiscard]] std::string share_of(const Caller& caller, const RouteMatch& match) const;
  [[nodiscard]] Lane lane_for(const RouteMatch& match, const std::string& share) const;
  ScopeGuard take_place(const Route* route, const std::string& share);

  ApiParts parts_;
  bool has_peers_;
  Idempotency idempotency_{parts_};
  // These divide the process's descriptors. The last eighth is for the store and the sandboxes.
  FairShare waiting_calls_;
  FairShare quick_calls_;
  FairShare urgent_calls_;
  MemoryBudget request_bodies_{256 * MiB};
};

}  // namespace sandmoat::host
