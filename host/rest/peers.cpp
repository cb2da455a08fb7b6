#include "host/rest/peers.hpp"

#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {
namespace {

constexpr std::chrono::seconds takeover_limit{45};

// The caller's own key goes along, so a peer trusts this host with nothing.
Task<Response> pass_to(const Driver& peer, const Request& request) {
  return as_task([peer, request] {
    const bool has_body = request.headers.contains("content-length") || request.headers.contains("transfer-encoding");
    const auto upload = has_body && request.body != nullptr ? blocking_reader(borrowed(*request.body)) : nullptr;
    HttpRequest passed{request.method, request.target, request.headers, upload.get(), request.stop};
    for (const char* name : {"host", "connection", "transfer-encoding", "expect"}) passed.headers.erase(name);
    const Trust trust{peer.authority, peer_name(peer.host)};
    HttpResponse answer = load_module<HttpModule>().connect("https://" + peer.address, "", trust)(passed);
    Response response{answer.status, std::move(answer.headers)};
    if (const auto length = response.headers.extract("content-length")) response.length = whole_number(length.mapped());
    if (response.status == 101 || response.length || response.headers.contains("transfer-encoding")) {
      response.body = body_of(std::move(answer.body));
    }
    for (const char* name : {"connection", "transfer-encoding", "date"}) response.headers.erase(name);
    return response;
  });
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
