#include "host/rest/peers.hpp"

#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {
namespace {

constexpr std::chrono::seconds takeover_limit{45};

// The caller's own key goes along, so a peer trusts this host with nothing.
Task<Response> pass_to(const Driver& peer, const Request& request) {
  return load_module<HttpModule>().pass(peer.address, {peer.authority, peer_name(peer.host)}, request);
}

}  // namespace

std::string peer_name(const std::string& host) { return host + ".peer.sandmoat.internal"; }

Task<std::optional<Response>> ask_driver(const Call* call, bool wait, bool may_pass) {
  const auto give_up_at = std::chrono::steady_clock::now() + takeover_limit;
  while (true) {
    const Driver driver = call->run().driver();
    if (driver.place == Driver::Place::here) co_return std::nullopt;
    std::string trouble = "it is being taken over";
    if (driver.place == Driver::Place::peer) {
      if (!may_pass) co_return std::nullopt;
      try {
        Response answer = co_await pass_to(driver, call->request);
        co_return answer;
      } catch (const Unsent& error) {
        trouble = error.what();
      }
    }
    if (!wait) co_return std::nullopt;
    const bool wanted = co_await sleep_for(std::chrono::milliseconds(100), call->request.stop);
    if (!wanted || std::chrono::steady_clock::now() >= give_up_at) {
      throw Error(code::unavailable, "the host of the run " + call->run().id() + " is out of reach: " + trouble);
    }
  }
}

}  // namespace sandmoat::host
