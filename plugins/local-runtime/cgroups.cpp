#include "cgroups.hpp"

#include <sys/eventfd.h>
#include <sys/stat.h>

#include <chrono>
#include <thread>

#include <sandmoat/spawn.hpp>

#include "text.hpp"

namespace sandmoat::local {
namespace {

constexpr std::int64_t cpu_period_us = 100'000;

bool writable(const std::string& path) { return ::access(path.c_str(), W_OK) == 0; }

// The parent cgroup of all of one user's sandboxes, whichever server made them. Its limit stops them from taking,
// between them, the memory that the server needs.
constexpr std::string_view shared_prefix = "/sandmoat-sandboxes-";

std::string parent_of(const std::string& cgroup) { return cgroup.substr(0, cgroup.rfind('/')); }

// Another host removes the shared parent whenever it finds it empty, so that may have to be made again.
void make_within_shared(const std::string& path) {
  const std::string shared = parent_of(path);
  for (int tries = 0;; ++tries) {
    if (::mkdir(shared.c_str(), 0755) < 0 && errno != EEXIST) checked(-1, "cannot make the cgroup " + shared);
    if (::mkdir(path.c_str(), 0755) == 0) return;
    const int failure = errno;
    if ((failure != ENOENT && failure != ENODEV) || tries == 100) {
      throw file_error("cannot make the cgroup " + path, failure);
    }
  }
}

// The folder of the cgroup `path` in the hierarchy of `controller`, which is empty for v2.
std::string mounted_at(std::string_view mounts, const std::string& controller, const std::string& path) {
  for (const auto& line : fields(mounts, "\n")) {
    const auto words = fields(line, " ");
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 6 || words.end() - dash < 4) continue;
    const bool matches =
        controller.empty() ? dash[1] == "cgroup2" : dash[1] == "cgroup" && contains(fields(dash[3], ","), controller);
    const std::string root = words[3] == "/" ? "" : words[3];
    if (!matches || !(path + "/").starts_with(root + "/")) continue;
    return words[4] + (path == "/" ? "" : path.substr(root.size()));
  }
  return "";
}

std::string own_cgroup(std::string_view memberships, std::string_view mounts, const std::string& controller) {
  for (const auto& line : fields(memberships, "\n")) {
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const auto controllers = fields(line.substr(first + 1, second - first - 1), ",");
    if (controller.empty() ? controllers.empty() : contains(controllers, controller)) {
      return mounted_at(mounts, controller, line.substr(second + 1));
    }
  }
  return "";
}

// v1 has no delegation of its own. Root makes `sandmoat-UID` beneath the user's cgroup and gives it to them.
std::string usable_v1(const std::string& own) {
  if (own.empty() || writable(own)) return own;
  const std::string delegated = users_cgroup(own, ::geteuid());
  return writable(delegated) ? delegated : "";
}

CgroupPaths prepare_v1(const CgroupPaths& own) {
  const auto require = [](const std::string& controller, const std::string& path) {
    if (path.empty()) throw Error(code::unsupported, "the cgroup controller '" + controller + "' is not mounted");
    std::string usable = usable_v1(path);
    if (usable.empty()) throw Error(code::unsupported, "this user cannot make a cgroup in " + path);
    return usable;
  };
  CgroupPaths parent = own;
  parent.memory = require("memory", own.memory);
  parent.pids = require("pids", own.pids);
  parent.cpu = require("cpu", own.cpu);
  parent.accounting = usable_v1(own.accounting);
  if (parent.accounting.empty() && !own.accounting.empty()) parent.inherited["cpuacct"] = own.accounting;
  return parent;
}

CgroupPaths prepare_v2(const CgroupPaths& current) {
  const std::string own = without_host_leaf(current.memory);
  const std::string control = own + "/cgroup.subtree_control";
  if (!writable(own) || !writable(control) || !writable(own + "/cgroup.procs")) {
    throw Error(code::unsupported, "the cgroup " + own + " is not delegated to this user");
  }
  if (const std::string missing = missing_controller(own + "/cgroup.controllers"); !missing.empty()) {
    throw Error(code::unsupported, "the cgroup " + own + " was not given the controller '" + missing + "'");
  }
  const bool ready = missing_controller(control).empty();
  if (!ready && !is_root_cgroup(own)) {
    const std::string self = std::to_string(::getpid());
    if (std::ranges::any_of(fields(contents(own + "/cgroup.procs"), "\n"), [&](auto& pid) { return pid != self; })) {
      throw Error(code::unsupported, "the cgroup " + own + " is shared with other processes");
    }
    const std::string leaf = own + std::string(host_leaf);
    ::mkdir(leaf.c_str(), 0755);
    must_write(leaf + "/cgroup.procs", self);
  }
  if (!ready) enable_controllers(own);
  return {.unified = true, .memory = own, .pids = own, .cpu = own, .accounting = own};
}

}  // namespace

std::vector<std::string> CgroupPaths::distinct() const {
  std::vector<std::string> paths;
  for (const std::string& path : {memory, pids, cpu, accounting}) {
    if (!path.empty() && !contains(paths, path)) paths.push_back(path);
  }
  return paths;
}

Files CgroupPaths::by_name() const {
  if (unified) return {{"", memory}};
  Files paths{{"memory", memory}, {"pids", pids}, {"cpu", cpu}};
  if (!accounting.empty()) paths["cpuacct"] = accounting;
  return paths;
}

CgroupPaths CgroupPaths::of_sandbox(const std::string& name) const {
  const auto beneath = [&](const std::string& path) {
    if (path.empty()) return path;
    return path + (path == memory ? std::string(shared_prefix) + std::to_string(::geteuid()) : "") + "/" + name;
  };
  return {unified, beneath(memory), beneath(pids), beneath(cpu), beneath(accounting), inherited};
}

CgroupPaths own_cgroups(std::string_view memberships, std::string_view mounts) {
  const auto find = [&](const std::string& controller) { return own_cgroup(memberships, mounts, controller); };
  if (std::string memory = find("memory"); !memory.empty()) {
    CgroupPaths own{
        .memory = std::move(memory), .pids = find("pids"), .cpu = find("cpu"), .accounting = find("cpuacct")};
    if (const std::string cpuset = find("cpuset"); !cpuset.empty()) own.inherited["cpuset"] = cpuset;
    return own;
  }
  const std::string path = find("");
  return {.unified = true, .memory = path, .pids = path, .cpu = path, .accounting = path};
}

CgroupPaths cgroups_of(const std::string& process) {
  return own_cgroups(contents("/proc/" + process + "/cgroup"), contents("/proc/self/mountinfo"));
}

std::string without_host_leaf(std::string cgroup) {
  if (cgroup.ends_with(host_leaf)) cgroup.resize(cgroup.size() - host_leaf.size());
  return cgroup;
}

std::string users_cgroup(const std::string& parent, uid_t uid) { return parent + "/sandmoat-" + std::to_string(uid); }

bool is_root_cgroup(const std::string& cgroup) { return ::access((cgroup + "/cgroup.type").c_str(), F_OK) != 0; }

std::string missing_controller(const std::string& file) {
  const auto listed = fields(contents(file), " \n");
  for (const char* controller : {"cpu", "memory", "pids"}) {
    if (!contains(listed, controller)) return controller;
  }
  return "";
}

void enable_controllers(const std::string& cgroup) {
  must_write(cgroup + "/cgroup.subtree_control", "+cpu +memory +pids");
}

bool booted_with_systemd() { return ::access("/run/systemd/system", F_OK) == 0; }

void move_to_new_scope(const std::string& scope_program, pid_t pid) {
  const Finished request = run_to_end({scope_program, std::to_string(pid)});
  if (request.status == 0) return;
  throw Error(code::unsupported, request.output.empty() ? "systemd did not answer" : request.output);
}

CgroupPaths prepare_parent(const std::string& scope_program) {
  const CgroupPaths own = cgroups_of("self");
  if (!own.unified) return prepare_v1(own);
  if (own.memory.empty()) throw Error(code::unsupported, "no cgroup file system is mounted");
  std::string unusable;
  try {
    return prepare_v2(own);
  } catch (const Error& error) {
    if (!booted_with_systemd()) throw;
    unusable = error.what();
  }
  try {
    move_to_new_scope(scope_program, ::getpid());
  } catch (const Error& error) {
    throw Error(code::unsupported, unusable + ", and " + error.what());
  }
  return prepare_v2(cgroups_of("self"));
}

ShortageCounter::ShortageCounter(const std::string& cgroup) : events_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  const Fd subject(::open((cgroup + "/memory.oom_control").c_str(), O_RDONLY | O_CLOEXEC));
  const std::string request = std::to_string(events_.get()) + " " + std::to_string(subject.get());
  if (try_write(cgroup + "/cgroup.event_control", request) != 0) events_.reset();
}

std::optional<std::int64_t> ShortageCounter::count() {
  if (!events_) return std::nullopt;
  if (eventfd_t more = 0; ::eventfd_read(events_.get(), &more) == 0) count_ += static_cast<std::int64_t>(more);
  return count_;
}

void Cgroup::create(const Resources& resources, std::int64_t shared_memory) {
  make_within_shared(paths_.memory);
  for (const auto& path : paths_.distinct()) {
    const std::string what = "cannot make the cgroup " + path;
    if (path != paths_.memory) checked(::mkdir(path.c_str(), 0755), what);
    checked(::chmod(path.c_str(), 0755), what);  // The sandbox reads its limits here, whatever our umask is.
  }
  // The parent may be new, whoever made it. It is set up only now, when this child keeps it from being removed. It
  // never holds a process, so v2 lets it pass controllers on.
  const std::string shared = parent_of(paths_.memory);
  must_write(shared + (paths_.unified ? "/memory.max" : "/memory.limit_in_bytes"), std::to_string(shared_memory));
  if (paths_.unified) {
    enable_controllers(shared);
  } else {
    shortages_above_ = ShortageCounter(shared);
    shortages_ = ShortageCounter(paths_.memory);
  }
  // Swap would stretch the memory limit, and would put the volumes on a disk.
  const std::string swap = paths_.memory + (paths_.unified ? "/memory.swap.max" : "/memory.swappiness");
  if (writable(swap)) must_write(swap, "0");
  limit_memory(resources.memory, false);
  limit_cpu(resources.cpu_millis);
  must_write(paths_.pids + "/pids.max", std::to_string(resources.pids.value_or(0) + pids_headroom(sidecar_)));
}

void Cgroup::resize(const Resources& from, const Resources& to) const {
  limit_cpu(to.cpu_millis);
  if (to.memory == from.memory) return;
  try {
    // v2 would kill processes to fit the new limit, where v1 refuses it.
    const std::string used = paths_.memory + (paths_.unified ? "/memory.current" : "/memory.usage_in_bytes");
    const std::string statistics = paths_.memory + "/memory.stat";
    const std::int64_t cache = counter(statistics, "inactive_file") + counter(statistics, "active_file");
    if (number(contents(used)) - cache > to.memory + memory_headroom(sidecar_)) {
      throw Error(code::conflict, "the run is using more memory than the new limit");
    }
    limit_memory(to.memory, to.memory > from.memory);
  } catch (const Error&) {
    limit_cpu(from.cpu_millis);
    throw;
  }
}

void Cgroup::set_background(bool background) const {
  const int usual = paths_.unified ? 100 : 1024;
  const std::string weight = paths_.cpu + (paths_.unified ? "/cpu.weight" : "/cpu.shares");
  if (writable(weight)) must_write(weight, std::to_string(background ? usual / 8 : usual));
}

void Cgroup::limit_cpu(std::int64_t millis) const {
  const std::string quota = std::to_string(millis * cpu_period_us / 1000);
  // A sandbox may save up one period's unused time, or a short piece of work on several threads would be stalled for
  // the rest of the period. Linux has that from 5.14 on, and refuses a quota that is below the savings.
  const std::string savings = paths_.cpu + (paths_.unified ? "/cpu.max.burst" : "/cpu.cfs_burst_us");
  const bool can_save = writable(savings);
  if (can_save) must_write(savings, "0");
  if (paths_.unified) {
    must_write(paths_.cpu + "/cpu.max", quota + " " + std::to_string(cpu_period_us));
  } else {
    must_write(paths_.cpu + "/cpu.cfs_quota_us", quota);  // A new cgroup's period is `cpu_period_us`.
  }
  if (can_save) must_write(savings, quota);
}

void Cgroup::limit_memory(std::int64_t bytes, bool raising) const {
  const std::string limit = std::to_string(bytes + memory_headroom(sidecar_));
  if (paths_.unified) {
    must_write(paths_.memory + "/memory.max", limit);
    return;
  }
  // v1 has separate limits for swap and TCP buffers, and refuses a memory-plus-swap limit below the memory limit.
  const auto optional = [&](const char* name) {
    if (writable(paths_.memory + name)) must_write(paths_.memory + name, limit);
  };
  if (raising) optional("/memory.memsw.limit_in_bytes");
  must_write(paths_.memory + "/memory.limit_in_bytes", limit);
  if (!raising) optional("/memory.memsw.limit_in_bytes");
  optional("/memory.kmem.tcp.limit_in_bytes");
}

// The kernel counts an OOM kill in the victim's cgroup, and an OOM event in the cgroup whose limit was reached.
std::vector<std::string> Cgroup::memory_limits_reached() {
  const std::string events = paths_.memory + (paths_.unified ? "/memory.events" : "/memory.oom_control");
  const std::int64_t kills = counter(events, "oom_kill");
  if (kills == 0) return {};
  std::int64_t own = kills;
  if (paths_.unified) {
    own = counter(events, "oom");
  } else {
    const std::scoped_lock lock(counting_);
    const auto above = shortages_above_.count();
    const auto all = shortages_.count();
    // v1 reports OOM events that overlap as one. So having more kills than events puts the blame on an outer limit only
    // if an outer cgroup had an event too.
    if (above && all && (*above > 0 || *all == 0)) own = *all - *above;
  }
  std::vector<std::string> reached;
  if (own > 0) reached.emplace_back("memory");
  if (kills > own) reached.emplace_back(machine_memory);
  return reached;
}

Usage Cgroup::usage() {
  using std::chrono::duration_cast;
  Usage usage;
  if (paths_.unified) {
    usage.cpu = duration_cast<Duration>(std::chrono::microseconds(counter(paths_.cpu + "/cpu.stat", "usage_usec")));
  } else if (!paths_.accounting.empty()) {
    usage.cpu =
        duration_cast<Duration>(std::chrono::nanoseconds(number(contents(paths_.accounting + "/cpuacct.usage"))));
  }
  usage.memory_peak =
      number(contents(paths_.memory + (paths_.unified ? "/memory.peak" : "/memory.max_usage_in_bytes")));
  usage.limits_reached = memory_limits_reached();
  if (counter(paths_.pids + "/pids.events", "max") > 0) usage.limits_reached.emplace_back("pids");
  return usage;
}

void remove_cgroup(const std::string& path) {
  for (int tries = 0; ::rmdir(path.c_str()) < 0 && errno != ENOENT; ++tries) {
    const int failure = errno;
    if (failure != EBUSY || tries == 1000) throw file_error("cannot remove the cgroup " + path, failure);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  // This fails while the shared parent has another sandbox in it.
  const std::string parent = parent_of(path);
  if (parent.substr(parent_of(parent).size()).starts_with(shared_prefix)) ::rmdir(parent.c_str());
}

}  // namespace sandmoat::local
