#include "machine.hpp"

#include <sys/prctl.h>

#include <sandmoat/spawn.hpp>

#include "accounts.hpp"
#include "holder/plan.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

using Verdict = Finding::Verdict;

// Above what useradd and systemd hand out, and below 2^31, which some programs read as negative.
constexpr std::int64_t default_first_id = 2'000'000'000;
// A container often has only the first 65536 ids. useradd stops below this one, and systemd leaves it unused.
constexpr std::int64_t containers_first_id = 61'000;

constexpr std::int64_t most_builder_ids = 65'534;  // With root, they are the ids from 0 to `nobody`.
constexpr std::int64_t least_builder_ids = 2'000;

bool mapped_here(std::int64_t first, std::int64_t count = id_count) {
  return std::ranges::any_of(fields(contents("/proc/self/uid_map"), "\n"), [&](const std::string& line) {
    const auto range = fields(line, " ");
    return range.size() == 3 && first >= number(range[0]) && first + count <= number(range[0]) + number(range[2]);
  });
}

// Version 0.8 brought --disable-userns, which keeps a sandbox from making namespaces of its own.
Finding check_version(const std::string& bubblewrap) {
  constexpr std::pair<std::int64_t, std::int64_t> oldest{0, 8};
  const auto words = fields(run_to_end({bubblewrap, "--version"}).output, " \n");
  const auto version =
      words.size() >= 2 && words[0] == "bubblewrap" ? fields(words[1], ".") : std::vector<std::string>();
  // A wrapper script may hide the version. Accepting it is safe, since an old bubblewrap refuses to start a sandbox.
  if (version.size() < 2) return {"bubblewrap", Verdict::ok, bubblewrap + ", which does not say its version"};
  if (std::pair{number(version[0]), number(version[1])} < oldest) {
    return {"bubblewrap", Verdict::failed,
            bubblewrap + " is version " + words[1] + ", which is too old. Install bubblewrap 0.8 or later."};
  }
  return {"bubblewrap", Verdict::ok, bubblewrap + ", version " + words[1]};
}

std::optional<std::int64_t> reserved_memory(const Settings& settings) {
  return settings.get<std::int64_t>("reserved_memory");
}

class Inspector {
 public:
  Inspector(const Host& host, const Settings& settings) : host_(host), settings_(settings) {}

  Machine inspect() {
    check_programs();
    if (::geteuid() == 0) {
      check_root_ids();
    } else {
      check_user_ids();
    }
    check_cgroups();
    machine_.memory = machine_.cgroup ? memory_budget(*machine_.cgroup, reserved_memory(settings_))
                                      : current_memory_budget(settings_);
    return std::move(machine_);
  }

 private:
  void report(const char* subject, Verdict verdict, std::string detail) {
    machine_.findings.push_back({subject, verdict, std::move(detail)});
  }

  void lacks(const char* subject, const std::string& problem, const char* mode, const std::string& consequence) {
    if (host_.accepted(mode)) {
      machine_.degraded.emplace_back(mode);
      report(subject, Verdict::degraded, problem + " Accepted as `" + mode + "`: " + consequence);
    } else {
      report(subject, Verdict::failed, problem + " Or pass `--accept " + mode + "`: " + consequence);
    }
  }

  void check_programs() {
    machine_.bubblewrap = settings_.get<std::string>("bubblewrap").value_or(system_program("bwrap"));
    if (machine_.bubblewrap.empty()) {
      report("bubblewrap", Verdict::failed, "bwrap is not installed. Install the package bubblewrap, 0.8 or later.");
    } else if (::access(machine_.bubblewrap.c_str(), X_OK) < 0) {
      report("bubblewrap", Verdict::failed, machine_.bubblewrap + " cannot be run. Correct the `bubblewrap` setting.");
    } else {
      report("bubblewrap", Verdict::ok, machine_.bubblewrap);
    }
  }

  void use_ids(MachineIds ids) {
    machine_.ids = ids;
    report("user ids", Verdict::ok, "sandboxes run as host uid " + std::to_string(ids.uid));
  }

  void check_root_ids() {
    const std::int64_t first = settings_.get<std::int64_t>("first_id")
                                   .value_or(mapped_here(default_first_id) ? default_first_id : containers_first_id);
    bool usable = first >= 1000 && mapped_here(first);
    for (int i = 0; i < id_count && first != default_first_id; ++i) usable = usable && !account_of(first + i);
    if (usable) {
      // An operator who names the first id vouches for no more than a sandbox needs.
      const bool has_more = first == default_first_id && mapped_here(first, id_count + most_builder_ids);
      use_ids({first, first, has_more ? most_builder_ids : 0});
    } else {
      report("user ids", Verdict::failed,
             "uid " + std::to_string(first) + " cannot be used here. Set `first_id` in [plugin.local-runtime] to the " +
                 "first of " + std::to_string(id_count) + " unused ids, from 1000 up, within /proc/self/uid_map.");
    }
  }

  void check_user_ids() {
    if (settings_.get<std::int64_t>("first_id")) {
      report("user ids", Verdict::failed, "`first_id` is for root. An ordinary user's ids come from /etc/subuid.");
      return;
    }
    const auto uid = subordinate_id(subordinate_uids, ::geteuid());
    const auto gid = subordinate_id(subordinate_gids, ::geteuid());
    machine_.newuidmap = system_program("newuidmap");
    machine_.newgidmap = system_program("newgidmap");
    const std::string consequence =
        "the sandbox then has your own host uid, so only its mounts keep it from your files.";
    if (!uid || !gid) {
      lacks("user ids",
            user_name(::geteuid()) + " has no range in /etc/subuid and /etc/subgid. `sandmoat setup` adds one.",
            shared_uid, consequence);
    } else if (machine_.newuidmap.empty() || machine_.newgidmap.empty()) {
      lacks("user ids", "newuidmap is not installed. Install the package uidmap.", shared_uid, consequence);
    } else if (::prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
      lacks("user ids", "newuidmap cannot work under no_new_privs. Start sandmoat without that flag.", shared_uid,
            consequence);
    } else {
      use_ids({uid->first, gid->first, std::min({uid->count - id_count, gid->count - id_count, most_builder_ids})});
    }
  }

  void check_cgroups() {
    // A part that fails its checksum is an error, and no reason to go on without a cgroup.
    const std::string scope_program = host_.part("sandmoat-scope");
    try {
      const CgroupPaths parent = prepare_parent(scope_program);
      report("cgroups", Verdict::ok, (parent.unified ? "v2, beneath " : "v1, beneath ") + parent.memory);
      machine_.cgroup = parent;
    } catch (const Error& error) {
      lacks("cgroups",
            std::string("CPU, memory and process limits need a cgroup, but ") + error.what() +
                ". Run `sandmoat setup`, as scripts/run does. A container must have /sys/fs/cgroup writable.",
            no_cgroup, "memory is then limited for each process alone, and CPU not at all.");
    }
  }

  const Host& host_;
  const Settings& settings_;
  Machine machine_;
};

}  // namespace

void require_none_failed(const std::vector<Finding>& findings) {
  std::string problems;
  for (const Finding& finding : findings) {
    if (finding.verdict == Verdict::failed) problems += (problems.empty() ? "" : "\n") + finding.detail;
  }
  if (!problems.empty()) throw Error(code::unsupported, problems);
}

void require_builder(const Machine& machine) {
  require_none_failed(machine.findings);
  for (const std::string program : {"buildah", "skopeo", "umoci"}) {
    if (!system_program(program).empty()) continue;
    throw Error(code::unsupported, "a Containerfile needs buildah, skopeo and umoci; install " + program);
  }
  if (machine.ids && machine.ids->for_builders >= least_builder_ids) return;
  const std::string remedy = ::geteuid() == 0
                                 ? "Root has them from 2000000000, unless `first_id` is set or its container lacks them"
                                 : "An ordinary user has them in /etc/subuid and /etc/subgid, as `sandmoat setup` adds";
  throw Error(code::unsupported, "a Containerfile needs a range of spare user ids, for the users within its image. " +
                                     remedy + ". Or build the image elsewhere, and name it");
}

std::vector<Finding> Machine::diagnose() const {
  std::vector<Finding> all = findings;
  for (Finding& finding : all) {
    if (finding.subject == "bubblewrap" && finding.verdict == Verdict::ok) finding = check_version(bubblewrap);
  }
  return all;
}

MemoryBudget current_memory_budget(const Settings& settings) {
  CgroupPaths own = cgroups_of("self");
  own.memory = without_host_leaf(own.memory);
  return memory_budget(own, reserved_memory(settings));
}

Machine inspect_machine(const Host& host, const Settings& settings) { return Inspector(host, settings).inspect(); }

std::string apparmor_advice(const Host& host) {
  return "AppArmor restricts user namespaces here: `sandmoat setup` gives " + host.helper_dir() +
         "/sandmoat-holder a profile that allows them.";
}

std::string namespace_advice(const Host& host) {
  if (contents("/proc/sys/user/max_user_namespaces") == "0\n") {
    return "User namespaces are off: raise the sysctl user.max_user_namespaces.";
  }
  if (::geteuid() != 0 && contents("/proc/sys/kernel/unprivileged_userns_clone") == "0\n") {
    return "User namespaces are off for ordinary users: set the sysctl kernel.unprivileged_userns_clone to 1.";
  }
  if (apparmor_restricts_namespaces()) return apparmor_advice(host);
  return "sandmoat needs Linux 5.12 or later, with user namespaces. Inside a container, the outer container must allow "
         "them, with seccomp and AppArmor unconfined and /proc unmasked. A chroot cannot have them.";
}

}  // namespace sandmoat::local
