#include "machine.hpp"

#include <pwd.h>
#include <sys/prctl.h>

#include "holder/plan.hpp"
#include "spawn.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

using Verdict = Finding::Verdict;

// Above what useradd and systemd hand out, and below 2^31, which some programs read as negative.
constexpr std::int64_t default_first_id = 2'000'000'000;

std::optional<std::string> account_of(std::int64_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  ::getpwuid_r(static_cast<uid_t>(uid), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? std::optional<std::string>(entry.pw_name) : std::nullopt;
}

std::optional<std::int64_t> subordinate_id(const std::string& path, const std::string& user) {
  for (const auto& line : fields(contents(path), "\n")) {
    const auto parts = fields(line, ":");
    if (parts.size() == 3 && (parts[0] == user || parts[0] == std::to_string(::geteuid())) &&
        number(parts[2]) >= id_count) {
      return number(parts[1]);
    }
  }
  return std::nullopt;
}

bool mapped_here(std::int64_t first) {
  return std::ranges::any_of(fields(contents("/proc/self/uid_map"), "\n"), [&](const std::string& line) {
    const auto range = fields(line, " ");
    return range.size() == 3 && first >= number(range[0]) && first + id_count <= number(range[0]) + number(range[2]);
  });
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

  void use_ids(HostIds ids) {
    machine_.ids = ids;
    report("user ids", Verdict::ok, "sandboxes run as host uid " + std::to_string(ids.uid));
  }

  void check_root_ids() {
    const std::int64_t first = settings_.get<std::int64_t>("first_id").value_or(default_first_id);
    bool usable = first >= 1000 && mapped_here(first);
    for (int i = 0; i < id_count && first != default_first_id; ++i) usable = usable && !account_of(first + i);
    if (usable) {
      use_ids({first, first});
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
    const std::string user = account_of(::geteuid()).value_or(std::to_string(::geteuid()));
    const auto uid = subordinate_id("/etc/subuid", user);
    const auto gid = subordinate_id("/etc/subgid", user);
    machine_.newuidmap = system_program("newuidmap");
    machine_.newgidmap = system_program("newgidmap");
    const std::string consequence =
        "the sandbox then has your own host uid, so only its mounts keep it from your files.";
    if (!uid || !gid) {
      lacks("user ids",
            user + " has no range in /etc/subuid and /etc/subgid. Add an unused one with `sudo usermod " +
                "--add-subuids FIRST-LAST --add-subgids FIRST-LAST " + user + "`, as scripts/run does.",
            shared_uid, consequence);
    } else if (machine_.newuidmap.empty() || machine_.newgidmap.empty()) {
      lacks("user ids", "newuidmap is not installed. Install the package uidmap.", shared_uid, consequence);
    } else if (::prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
      lacks("user ids", "newuidmap cannot work under no_new_privs. Start sandmoat without that flag.", shared_uid,
            consequence);
    } else {
      use_ids({*uid, *gid});
    }
  }

  void check_cgroups() {
    try {
      const CgroupPaths parent = prepare_parent();
      report("cgroups", Verdict::ok, (parent.unified ? "v2, beneath " : "v1, beneath ") + parent.memory);
      machine_.cgroup = parent;
    } catch (const Error& error) {
      const std::string user = ::geteuid() == 0 ? "" : "--user ";
      lacks("cgroups",
            std::string("CPU, memory and process limits need a cgroup, but ") + error.what() +
                ". scripts/run and scripts/sandmoat set one up; with cgroup v2, so does `systemd-run " + user +
                "--scope -p Delegate=yes sandmoat ...`.",
            no_cgroup, "memory is then limited for each process alone, and CPU not at all.");
    }
  }

  const Host& host_;
  const Settings& settings_;
  Machine machine_;
};

}  // namespace

void Machine::require() const {
  std::string problems;
  for (const Finding& finding : findings) {
    if (finding.verdict == Verdict::failed) problems += (problems.empty() ? "" : "\n") + finding.detail;
  }
  if (!problems.empty()) throw Error(code::unsupported, problems);
}

Machine inspect_machine(const Host& host, const Settings& settings) { return Inspector(host, settings).inspect(); }

std::string namespace_advice(const Host& host) {
  if (contents("/proc/sys/user/max_user_namespaces") == "0\n") {
    return "User namespaces are off: raise the sysctl user.max_user_namespaces.";
  }
  if (::geteuid() != 0 && contents("/proc/sys/kernel/unprivileged_userns_clone") == "0\n") {
    return "User namespaces are off for ordinary users: set the sysctl kernel.unprivileged_userns_clone to 1.";
  }
  if (::geteuid() != 0 && contents("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1\n") {
    return "AppArmor restricts user namespaces: give " + host.helper_dir() +
           "/sandmoat-holder a profile with the rule `userns,`.";
  }
  return "sandmoat needs Linux 5.12 or later, with user namespaces. Inside a container, the outer container must allow "
         "them, with seccomp and AppArmor unconfined and /proc unmasked. A chroot cannot have them.";
}

}  // namespace sandmoat::local
