#include "host/sandbox/proof.hpp"

#include <thread>

namespace sandmoat::host {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto gateway_limit = 15s;
// A network plugin may learn of a new Pod some moments after it has started.
constexpr auto policy_limit = 5s;
constexpr auto retry_interval = 20ms;

}  // namespace

bool prove_confined(GuestClient& guest, const Sandbox& sandbox, const Host& host, const std::stop_token& stop) {
  const auto began = steady_clock::now();
  while (true) {
    const wire::Reach reach = guest.probe({sandbox.gateway, sandbox.canary}, stop);
    if (reach.gateway && !reach.canary) return true;
    if (reach.gateway && host.accepted(unenforced_network)) return false;
    if (steady_clock::now() < began + (reach.gateway ? policy_limit : gateway_limit)) {
      std::this_thread::sleep_for(retry_interval);
      continue;
    }
    if (!reach.gateway) throw Error(code::sandbox_failed, "the sandbox cannot reach the gateway at " + sandbox.gateway);
    throw StartFailure(
        "network_unenforced",
        {code::unsupported, "the network policy is not enforced: after 5 seconds the sandbox could still reach " +
                                sandbox.canary +
                                ", which it forbids. Use a network plugin that enforces NetworkPolicy. To let "
                                "sandboxes reach all that the "
                                "network does, the operator can set `accept = [\"" +
                                unenforced_network + "\"]`"});
  }
}

}  // namespace sandmoat::host
