#include "host/rest/peers.hpp"

#include <thread>

#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {
namespace {

using namespace std::chrono_literals;

constexpr auto takeover_limit = 45s;

// The caller's own key goes along, so a peer trusts this host with nothing.
HttpResponse pass(const Call& call, const std::string& host, const std::string& address) {
  HttpRequest request = call.request;
  const bool has_body = request.headers.contains("content-length") || request.headers.contains("transfer-encoding");
  if (!has_body) request.body = nullptr;
  for (const char* name : {"host", "connection", "transfer-encoding", "expect"}) request.headers.erase(name);
  const Trust trust{call.engine.policy()->trust, peer_name(host)};
  HttpResponse response = load_module<HttpModule>().connect("https://" + address, "", trust)(request);
  if (const auto length = response.headers.extract("content-length")) response.length = whole_number(length.mapped());
  if (response.status != 101 && !response.length && !response.headers.contains("transfer-encoding"))
    response.body.reset();
  for (const char* name : {"connection", "transfer-encoding", "date"}) response.headers.erase(name);
  return response;
}

}  // namespace

std::string peer_name(const std::string& host) { return host + ".peer.sandmoat.internal"; }

std::optional<HttpResponse> reach_driver(const Call& call, bool wait, bool may_pass) {
  RunStore& store = call.engine.store().runs();
  for (const auto end = std::chrono::steady_clock::now() + takeover_limit;; std::this_thread::sleep_for(100ms)) {
    if (call.engine.runs().drives(call.run_id())) return std::nullopt;
    const core::Run run = call.run();
    if (run.state == core::State::deleted) return std::nullopt;
    std::string trouble = "it is being taken over";
    if (run.host != call.engine.id() && store.is_alive(run.host)) {
      const std::string address = store.address_of(run.host);
      if (address.empty() || !may_pass) return std::nullopt;
      try {
        return pass(call, run.host, address);
      } catch (const Unsent& error) {
        trouble = error.what();
      }
    }
    if (!wait) return std::nullopt;
    if (call.request.stop.stop_requested() || std::chrono::steady_clock::now() >= end) {
      throw Error(code::unavailable, "the host of the run " + run.id + " is out of reach: " + trouble);
    }
  }
}

}  // namespace sandmoat::host
