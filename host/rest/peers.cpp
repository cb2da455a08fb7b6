#include "host/rest/peers.hpp"

#include <random>

#include <sandmoat/streams.hpp>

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

Task<Response> make_run_elsewhere(const Call* call, bool may_pass) {
  std::vector<Driver> peers;
  if (may_pass) peers = call->control().peers();
  std::ranges::shuffle(peers, std::random_device());
  for (const Driver& peer : peers) {
    const auto body = body_of(std::make_shared<StringReader>(call->body_text));
    Request request = call->request;
    request.body = body.get();
    try {
      Response answer = co_await pass_to(peer, request);
      // Of the answers with status 503, only the refusal below has this header. After any other the run may exist.
      if (answer.status != 503 || !answer.headers.contains("retry-after")) co_return answer;
    } catch (const Unsent& error) {
      call->parts.operations.log(LogLevel::debug, error.what());
    }
  }
  Response refusal = problem_response(core::RefusedWhileDraining());
  refusal.headers["retry-after"] = "1";
  co_return refusal;
}

}  // namespace sandmoat::host
