#include <sstream>

#include "sandboxes.hpp"

namespace sandmoat::conformance {
namespace {

constexpr const char* take_300_mib = "dd if=/dev/zero of=/dev/null bs=300M count=1";

bool is_listed(Runtime& runtime, const std::string& name) { return std::ranges::count(runtime.list(), name) == 1; }

// A platform may refuse what passes a limit, or end the whole sandbox for it a little later.
void require_stopped(Platform& platform, const Box& box, const std::string& script, const std::string& otherwise) {
  require(box.sh("dd if=/dev/zero of=small bs=1M count=1").status == 0, "`dd` does not work within the limits");
  int status = 1;
  failure_of([&] { status = box.sh(script).status; });
  const Duration timeout = can(platform.examiner.descriptor(), "remote") ? 90s : 3s;
  require(status != 0 || eventually([&] { return platform.was_lost(box.sandbox.name); }, timeout), otherwise);
}

void examine_records(Examiner& examiner, Platform& platform, const Box& box, const SandboxSpec& spec) {
  Runtime& runtime = *platform.runtime;
  examiner.promise("`list` and `inspect` show a sandbox as it was made, to many callers at once", [&] {
    at_once(crowd, [&](int) {
      const Sandbox seen = present(runtime.inspect(spec.name), "the sandbox");
      const Pedigree expected = runtime.pedigree(spec.project, spec.name);
      require(is_listed(runtime, spec.name), "`list` does not have it once");
      require(seen.name == spec.name && !seen.uid.empty() && seen.uid == box.sandbox.uid, "its name or uid differs");
      require(!seen.address.empty() && seen.address == box.sandbox.address, "its address differs");
      require(seen.running && !seen.deleting && !seen.host_network && !seen.has_sidecar, "its state is wrong");
      require(seen.pedigree.owner == expected.owner && seen.pedigree.service_account == expected.service_account,
              "its pedigree is not the one that `pedigree` gives");
      return true;
    });
  });
  examiner.promise("a sandbox runs under no weaker mode but those that were accepted", [&] {
    for (const auto& mode : box.sandbox.degraded) require(examiner.host().accepted(mode), "it runs under " + mode);
  });
  examiner.promise("`assign` changes the labels", [&] {
    // Unlike a pooled one, this sandbox has a hard deadline already, and a platform may only bring that forward.
    const Time sooner = present(spec.hard_deadline, "the hard deadline") - 1min;
    runtime.assign(spec.name, {{"template", "default"}, {"run", "run-check"}}, sooner);
    require(value_of(present(runtime.inspect(spec.name), "the sandbox").labels, "run") == "run-check",
            "`inspect` does not show the new label");
  });
  examiner.promise("`review` vouches for no token that the platform did not issue", [&] {
    for (const std::string& token : {std::string("nonsense"), spec.name, box.sandbox.uid}) {
      require(!runtime.review(token), "it accepted '" + token + "'");
    }
  });
}

void examine_boundaries(Examiner& examiner, Platform& platform, const Box& box) {
  examiner.promise("code runs as uid 1000 under the guest, with no privilege and under seccomp", [&] {
    const std::string status = box.sh("cat /proc/self/status /proc/1/cmdline").output;
    for (const std::string line :
         {"Uid:\t1000\t", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "/.sandmoat/guest"}) {
      require(status.find(line) != std::string::npos, "/proc does not show '" + line + "'");
    }
  });
  examiner.promise("the volumes are writable, the system is read-only, and the host's files are out of sight", [&] {
    require(box.sh("touch /workspace/mine /tmp/mine /home/agent/mine").status == 0, "a volume is not writable");
    const auto is_read_only_mount = [&](const std::string& path) {
      return box.sh("grep -E '^[^ ]+ " + path + " [^ ]+ ro[, ]' /proc/mounts").status == 0;
    };
    // The root may be the volume's own mount, so that hard links work. It must then be another user's, and the system
    // must be mounted on it.
    const bool system_is_apart = box.sh("! test -O / && ! test -w /").status == 0 &&
                                 std::ranges::all_of(std::array{"/usr", "/etc", files_folder}, is_read_only_mount);
    require(is_read_only_mount("/") || system_is_apart, "the system is not mounted read-only");
    require(box.sh(std::string("test -r ") + files_folder + "/" + ca_bundle).status == 0,
            "the spec's files are missing");
    const ProcessId look = box.visit.guest->start({.argv = {"test", "-e", examiner.host().state_dir()}});
    require(box.visit.guest->wait(look, {}).exit_code == 1, "the host's state folder is there");
  });
  examiner.promise("a sandbox does not share the host's network", [&] {
    const Listener on_host;
    failure_of([&] { box.visit.guest->dial(on_host.port, {}); });
    require(!wait_for(on_host.socket.get(), POLLIN, 100), "it reached a port on the host's loopback address");
  });
  examiner.promise("sandboxes that are made at once share no uid, address or file, and each is known at the exit", [&] {
    std::array<std::unique_ptr<Box>, 2> others;
    at_once(2, [&](int i) {
      return bool(others.at(std::size_t(i)) = std::make_unique<Box>(platform, platform.spec(small_sandbox)));
    });
    std::vector<Sandbox> seen{box.sandbox};
    for (const auto& other : others) {
      for (const Sandbox& earlier : seen) {
        require(earlier.uid != other->sandbox.uid && earlier.address != other->sandbox.address, "two are alike");
      }
      seen.push_back(other->sandbox);
      require(other->sh("ls /workspace/mine || ls /tmp/mine || ls /home/agent/mine").status != 0, "a volume is shared");
      platform.take_callers(Exit::gateway);
      const auto relay = examiner.host().matcher().parse_host_port(
          other->visit.env.at("SANDMOAT_GATEWAY").substr(std::strlen("http://")));
      const auto connection = other->visit.guest->dial(present(relay, "the relay").port, {});
      std::vector<std::string> callers;
      require(eventually([&] { return !(callers = platform.take_callers(Exit::gateway)).empty(); }),
              "no connection arrived");
      require(callers == std::vector{other->sandbox.address}, "a connection came under another address");
    }
  });
}

void examine_limits(Examiner& examiner, Platform& platform, const Box& box) {
  Runtime& runtime = *platform.runtime;
  examiner.promise("the memory limit holds", [&] {
    const Box own(platform, platform.spec(small_sandbox));
    require_stopped(platform, own, take_300_mib, "a process took 300MiB under a limit of 128MiB");
  });
  examiner.promise("the disk limit holds", [&] {
    const Box own(platform, platform.spec(small_sandbox));
    require_stopped(platform, own, "dd if=/dev/zero of=big bs=1M count=40", "40MiB fitted on a disk of 16MiB");
  });
  examiner.promise("the process limit holds, unless `settle` refuses it", [&] {
    Resources few = small_sandbox;
    few.pids = 16;
    if (failure_of([&] { static_cast<void>(runtime.settle(few)); }) == code::unsupported) return;
    const Box own(platform, platform.spec(few));
    require_stopped(platform, own, "i=0; while [ $i -lt 100 ]; do sleep 60 >/dev/null 2>&1 & i=$((i + 1)); done",
                    "100 processes ran under a limit of 16");
  });
  examiner.promise("the CPU limit holds, unless the sandbox is degraded", [&] {
    if (!box.sandbox.degraded.empty()) return;
    // Hundredths of a second: the time before, the loop's own, and the time after.
    std::istringstream figures(box.sh("now() { cut -d' ' -f1 /proc/uptime | tr -d .; }; now; (while :; do :; done) & "
                                      "sleep 2; cut -d' ' -f14 /proc/$!/stat; kill $!; now")
                                   .output);
    std::int64_t before = 0;
    std::int64_t used = 0;
    std::int64_t after = 0;
    require(bool(figures >> before >> used >> after), "the time could not be read from /proc");
    require(used * 5 <= (after - before) * 2, "a loop had over 0.4 of a core under a limit of 0.2");
  });
  examiner.promise("`resize` changes the memory limit or throws `unsupported`, and may be repeated", [&] {
    Resources more = runtime.settle(small_sandbox);
    more.memory = 512 * MiB;
    const std::string failure = failure_of([&] { runtime.resize(box.sandbox.name, more); });
    if (failure == code::unsupported) return;
    require(failure.empty(), "it threw " + failure);
    runtime.resize(box.sandbox.name, more);
    require(box.sh(take_300_mib).status == 0, "a process could not take 300MiB of the new 512MiB");
  });
}

}  // namespace

void examine_runtime(Examiner& examiner) {
  std::unique_ptr<Platform> platform;
  std::unique_ptr<Box> box;
  SandboxSpec spec;
  const bool started = examiner.promise("it starts, finds the platform sound, and makes a sandbox", [&] {
    platform = std::make_unique<Platform>(examiner);
    for (const Finding& finding : platform->runtime->diagnose()) {
      require(finding.verdict != Finding::Verdict::failed, finding.detail);
    }
    spec = platform->spec(small_sandbox);
    box = std::make_unique<Box>(*platform, spec);
    require(box->sh("echo hello").output == "hello\n", "a command did not run");
  });
  if (!started) return;
  Runtime& runtime = *platform->runtime;
  examiner.promise("`settle` keeps what was asked for, fills in the disk, and changes nothing a second time", [&] {
    const Resources once = runtime.settle({.cpu_millis = 500, .memory = 256 * MiB});
    require(once.cpu_millis == 500 && once.memory == 256 * MiB, "it changed the CPU or the memory");
    require(once.disk > 0, "the disk has no limit");
    require(runtime.settle(once) == once && runtime.settle(small_sandbox).disk == small_sandbox.disk,
            "it changed a given limit");
  });
  examine_records(examiner, *platform, *box, spec);
  examine_boundaries(examiner, *platform, *box);
  examine_limits(examiner, *platform, *box);
  examiner.promise("a sandbox whose guest dies is reported as lost, once, and no other is", [&] {
    const Box own(*platform, platform->spec(small_sandbox));
    own.visit.end_guest();
    platform->require_lost(own.sandbox.name);
    require(!platform->was_lost(spec.name) && box->sh("true").status == 0, "another sandbox was lost with it");
  });
  if (can(examiner.descriptor(), "identity")) examine_attestation(*platform);
  examiner.promise("`remove` leaves nothing, is no loss, and may be repeated or name what never was", [&] {
    runtime.remove(spec.name);
    require(!runtime.inspect(spec.name) && !is_listed(runtime, spec.name), "the sandbox is still there");
    require(!failure_of([&] { static_cast<void>(box->sh("true")); }).empty(), "its guest still runs commands");
    at_once(4, [&](int i) { return runtime.remove(i % 2 == 0 ? spec.name : unique("check")), true; });
    require(!platform->was_lost(spec.name), "it was reported as lost");
  });
}

}  // namespace sandmoat::conformance
