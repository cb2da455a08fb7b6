#include "sandboxes.hpp"

namespace sandmoat::conformance {
namespace {

constexpr const char* unknown_bootstrap = "smb_unknown";

// Prints what the agent's code can read in the places where a sidecar's secrets would most likely be.
constexpr const char* read_likely_secrets =
    "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null; "
    "find / /proc/[0-9]*/root/ -maxdepth 7 \\( -name proc -o -name sys -o -name usr \\) -prune -o "
    "-type f \\( -name token -o -name bootstrap \\) -exec cat {} + 2>/dev/null";

SandboxSpec on_demand_spec(Platform& platform) {
  SandboxSpec spec = platform.spec(small_sandbox);
  spec.sidecar = SidecarSpec{platform.broker().open(spec)};
  return spec;
}

SandboxSpec pooled_spec(Platform& platform) {
  platform.broker();  // A pooled sidecar greets the broker as it starts.
  platform.take_callers(Exit::broker);
  SandboxSpec spec = platform.spec(small_sandbox);
  spec.sidecar.emplace();
  spec.hard_deadline.reset();
  return spec;
}

// Across a network, `create` waits only for the agent's container. A sidecar listens before it greets the broker.
void await_sidecar(Platform& platform, const Box& box) {
  if (!can(platform.examiner.descriptor(), "remote")) return;
  const auto has_greeted = [&] {
    return std::ranges::count(platform.take_callers(Exit::broker), box.sandbox.address) > 0;
  };
  require(eventually(has_greeted), "its sidecar did not reach the broker");
}

// As in a server, only the broker's record is believed.
void require_attested(Platform& platform, const Box& box, const std::string& bootstrap) {
  const Sandbox& sandbox = box.sandbox;
  const Epoch epoch = present(platform.broker().epoch(bootstrap), "its epoch");
  require(epoch.state == Epoch::State::live, "the broker has not attested it");
  require(epoch.uid == sandbox.uid && epoch.address == sandbox.address, "its epoch has another uid or address");
  require(sandbox.has_sidecar && present(platform.runtime->inspect(sandbox.name), "the sandbox").has_sidecar,
          "`has_sidecar` is false");

  std::string token = platform.broker().token_of(sandbox.name);
  require(!token.empty(), "its platform token is empty");
  const std::string readable = box.sh(read_likely_secrets).output;
  require(readable.find(token) == std::string::npos, "the agent can read the platform token");
  require(readable.find(bootstrap) == std::string::npos, "the agent can read the bootstrap value");
  // The last few characters of a Base64 text may have bits that nothing reads.
  char& changed = token.at(token.size() - std::min<std::size_t>(token.size(), 5));
  changed = changed == '0' ? '1' : '0';
  require(!platform.runtime->review(token), "`review` accepted its token with one character changed");
}

}  // namespace

void examine_attestation(Platform& platform) {
  Examiner& examiner = platform.examiner;
  examiner.promise("an on-demand sandbox is attested, by secrets that its agent cannot read or guess", [&] {
    const SandboxSpec spec = on_demand_spec(platform);
    const Box box(platform, spec);
    require_attested(platform, box, present(spec.sidecar, "the sidecar").bootstrap);
  });
  examiner.promise("an on-demand sandbox that the broker refuses does not start", [&] {
    SandboxSpec spec = on_demand_spec(platform);
    spec.sidecar = SidecarSpec{unknown_bootstrap};
    require(!failure_of([&] { const Box box(platform, spec); }).empty(), "its agent's container started");
    require(!platform.broker().token_of(spec.name).empty(), "it failed before its sidecar asked the broker");
  });
  examiner.promise("a pooled sandbox is attested when it is claimed", [&] {
    const SandboxSpec spec = pooled_spec(platform);
    const Box box(platform, spec);
    await_sidecar(platform, box);
    platform.runtime->assign(spec.name, {{"template", "default"}, {"run", "run-check"}}, examiner.host().now() + 15min);
    const std::string bootstrap = platform.broker().open(spec);
    platform.broker().deliver(spec.name, bootstrap);
    require_attested(platform, box, bootstrap);
  });
  examiner.promise("a sandbox whose sidecar exits is reported as lost", [&] {
    const SandboxSpec spec = pooled_spec(platform);
    const Box box(platform, spec);
    await_sidecar(platform, box);
    // A sidecar exits when the broker refuses it.
    failure_of([&] { platform.broker().deliver(spec.name, unknown_bootstrap); });
    require(!platform.broker().token_of(spec.name).empty(), "its sidecar did not ask the broker");
    platform.require_lost(spec.name);
  });
}

}  // namespace sandmoat::conformance
