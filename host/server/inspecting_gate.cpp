#include "host/server/inspecting_gate.hpp"

#include <sandmoat/grants.hpp>

#include "core/rules.hpp"
#include "host/input/grants.hpp"
#include "host/input/quantity.hpp"

namespace sandmoat::host {
namespace {

// The granted upstreams on inspected hosts that a request for `path` may lead to. Only for connectors does the path say
// which one it is.
std::vector<Url> inspected_upstreams(const Identity& caller, const std::string& path, const core::Policy& policy) {
  const std::string route = core::route_at(path, policy);
  const ServiceGrant* grant = find_grant(caller.grants.services, route);
  if (grant == nullptr) return {};
  std::vector<Url> urls;
  for (const Upstream& granted : grant->upstreams) {
    const Upstream* upstream = core::find_upstream(policy, route, granted.name);
    const bool is_inspected_host =
        upstream != nullptr && is_inspected(core::matcher(), policy.inspected, upstream->url.server);
    if (route == connectors_route && path == std::string("/").append(route).append("/").append(granted.name)) {
      return is_inspected_host ? std::vector{upstream->url} : std::vector<Url>();
    }
    if (is_inspected_host) urls.push_back(upstream->url);
  }
  return urls;
}

}  // namespace

std::optional<std::string> InspectingGate::inspect(const Identity& caller, const OutgoingRequest& request,
                                                   const std::stop_token& stop) {
  const auto record = store_.runs().find(caller.run);
  if (!record) throw core::no_such_run(caller.run);
  return policies_.inspect(core::from_record(*record), request, stop);
}

HttpResponse InspectingGate::serve(const Identity& caller, const HttpRequest& request, const Recorder& record) {
  if (caller.grants.inspected.empty()) return Gate::serve(caller, request, record);
  const auto policy = policy_.get();
  const std::vector<Url> urls = inspected_upstreams(caller, path_in(request.target), *policy);
  if (urls.empty()) return Gate::serve(caller, request, record);

  std::string body;
  const auto take = [&](std::string_view piece) {
    if (std::ssize(body.append(piece)) <= policy->max_inspected_body) return;
    throw Error(code::too_large,
                "a policy reads this request, so its body can have at most " + format_size(policy->max_inspected_body));
  };
  if (request.body != nullptr) for_each_piece(*request.body, take);
  for (Url url : urls) {
    url.query.clear();  // The operator may have put a key there.
    if (const auto refusal = inspect(caller, {request.method, url, request.headers, body}, request.stop)) {
      throw Error(refused_by_policy, *refusal);
    }
  }
  StringReader again(std::move(body));
  HttpRequest passed = request;
  if (request.body != nullptr) passed.body = &again;
  return Gate::serve(caller, passed, record);
}

}  // namespace sandmoat::host
