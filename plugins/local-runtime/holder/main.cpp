// sandmoat-holder makes a sandbox's outer namespaces and stays in them as PID 1. When it exits, as it does once the
// host's socket closes, the kernel kills everything in the sandbox. So nothing outlives a host, however that dies.
// It also keeps the run's deadline, for the case that the host is suspended then.
// The same program guards a volume on disk, since AppArmor may let only this path make a user namespace.

#include <grp.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include <csignal>

#include "../text.hpp"
#include "builder.hpp"
#include "deadline.hpp"
#include "guard.hpp"
#include "network.hpp"
#include "stage.hpp"

namespace sandmoat::local {
namespace {

void print_error(const std::exception& error) { write_all(STDERR_FILENO, std::string(error.what()) + "\n"); }

int exit_status(pid_t pid) {
  int status = 0;
  checked(::waitpid(pid, &status, 0), "waitpid");
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// The words of a map of ids, in which the machine's start at `first`. Each three of them are one range.
std::vector<std::string> id_map(const Plan& plan, std::int64_t first) {
  std::vector<std::int64_t> numbers{agent_uid, first, id_count};
  if (plan.builder_ids > 0) numbers.insert(numbers.end(), {first_builder_id, first + id_count, plan.builder_ids});
  std::vector<std::string> words(numbers.size());
  std::ranges::transform(numbers, words.begin(), [](std::int64_t number) { return std::to_string(number); });
  return words;
}

void write_id_map(const std::string& path, const std::vector<std::string>& words) {
  std::string text;
  for (std::size_t index = 0; index < words.size(); ++index) text += words[index] + (index % 3 == 2 ? "\n" : " ");
  must_write(path, text);
}

void map_ids(const Plan& plan, pid_t holder) {
  const std::string proc = "/proc/" + std::to_string(holder);
  if (!plan.own_ids) {
    const std::string inside = std::to_string(agent_uid);
    must_write(proc + "/setgroups", "deny");
    write_id_map(proc + "/uid_map", {inside, std::to_string(::geteuid()), "1"});
    write_id_map(proc + "/gid_map", {inside, std::to_string(::getegid()), "1"});
  } else if (plan.newuidmap.empty()) {
    write_id_map(proc + "/uid_map", id_map(plan, plan.first_uid));
    write_id_map(proc + "/gid_map", id_map(plan, plan.first_gid));
  } else {
    const auto start = [&](const std::string& program, std::int64_t first) {
      std::vector<std::string> command = id_map(plan, first);
      command.insert(command.begin(), {program, std::to_string(holder)});
      pid_t pid = 0;
      const int failure = ::posix_spawn(&pid, program.c_str(), nullptr, nullptr, as_argv(command).data(), environ);
      if (failure != 0) throw file_error(program, failure);
      return pid;
    };
    for (const pid_t pid : {start(plan.newuidmap, plan.first_uid), start(plan.newgidmap, plan.first_gid)}) {
      if (exit_status(pid) != 0) throw Error(code::unsupported, "cannot map the sandbox's user ids");
    }
  }
}

// uid 0 is not mapped here, so the capabilities last until `drop_capabilities` or exec.
void switch_user(const Plan& plan, uid_t id) {
  constexpr std::string_view what = "cannot change the sandbox's user";
  if (!plan.own_ids) return;
  checked(::setgroups(0, nullptr), what);
  checked(::setresgid(id, id, id), what);
  checked(::setresuid(id, id, id), what);
}

void drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, 2> none{};
  checked(::syscall(SYS_capset, &header, none.data()), "cannot drop capabilities");
}

void lower_limit(int resource, rlim_t soft, rlim_t hard) {
  rlimit limit{};
  checked(::getrlimit(resource, &limit), "getrlimit");
  limit = {.rlim_cur = std::min(soft, limit.rlim_max), .rlim_max = std::min(hard, limit.rlim_max)};
  checked(::setrlimit(resource, &limit), "setrlimit");
}

// Forks, and becomes `command` as `uid`, with no other descriptors than `kept` and the filters.
pid_t start_container(const Plan& plan, uid_t uid, std::vector<std::string> command, const std::vector<Fd>& filters,
                      std::vector<int> kept) {
  const bool is_builder = plan.builds_image && uid == agent_uid;
  if (const pid_t child = checked(::fork(), "fork"); child != 0) {
    if (is_builder) map_builder_users(plan, child);
    return child;
  }
  // With a core limit of exactly 1, the kernel neither writes a core file nor starts the host's crash handler.
  lower_limit(RLIMIT_CORE, 1, 1);
  lower_limit(RLIMIT_NOFILE, 4096, 65536);
  lower_limit(RLIMIT_RTPRIO, 0, 0);
  lower_limit(RLIMIT_NICE, 0, 0);
  if (plan.cgroups.empty()) {
    const auto memory = static_cast<rlim_t>(plan.memory_rlimit);
    const auto processes = static_cast<rlim_t>(plan.process_rlimit);
    lower_limit(RLIMIT_DATA, memory, memory);
    lower_limit(RLIMIT_NPROC, processes, processes);
  }
  switch_user(plan, uid);
  if (is_builder) enter_builder_namespace();
  for (const Fd& filter : filters) kept.push_back(filter.get());
  for (const int fd : kept) checked(::fcntl(fd, F_SETFD, 0), "fcntl");
  ::execv(plan.bubblewrap.c_str(), as_argv(command).data());
  throw file_error(plan.bubblewrap, errno);
}

void send_to_server(const char* name, int fd) {
  if (const int failure = send_with_fd(control_fd, name, fd); failure != 0) {
    throw file_error("the host's socket", failure);
  }
}

// Makes a listener inside the sandbox's network, for the server to accept on. Each sandbox has its own listeners, which
// is how the server knows where a connection is from.
void open_exit(const char* name, std::uint16_t port) {
  send_to_server(name, launch::listen_on_loopback(name, port).get());
}

// bubblewrap reads each seccomp filter to its end, so each container needs descriptors of its own.
std::vector<Fd> open_filters(bool builds_image) {
  std::vector<Fd> filters;
  for (const char* name :
       {builds_image ? "seccomp-builder-calls.bpf" : launch::calls_filter, launch::arguments_filter}) {
    filters.emplace_back(checked(::open(name, O_RDONLY | O_CLOEXEC), name));
  }
  return filters;
}

// The place in `fds` of the first that is readable.
std::size_t first_ready(const std::vector<int>& fds) {
  std::vector<pollfd> events(fds.size());
  std::ranges::transform(fds, events.begin(), [](int fd) { return pollfd{.fd = fd, .events = POLLIN}; });
  while (::poll(events.data(), events.size(), -1) < 0 && errno == EINTR) {
  }
  return static_cast<std::size_t>(std::ranges::find_if(events, &pollfd::revents) - events.begin());
}

Fd open_process(pid_t pid) { return Fd(static_cast<int>(checked(::syscall(SYS_pidfd_open, pid, 0), "pidfd_open"))); }

pid_t start_agent(const Plan& plan, const std::vector<Fd>& filters) {
  const Fd redirected = launch::listen_on_loopback("the listener for outside hosts", redirect_port);
  std::vector<std::string> command = agent_command(plan, filters);
  command.push_back(std::to_string(redirected.get()));
  const pid_t agent = start_container(plan, agent_uid, command, filters, {host_socket_fd, redirected.get()});
  ::close(host_socket_fd);
  // This is done while bubblewrap works, so it adds nothing to a start.
  if (!redirect_outside_hosts(redirected)) ::shutdown(redirected.get(), SHUT_RDWR);
  send_to_server("started", -1);
  return agent;
}

// Starts the containers, and returns when the host has gone or either of them has.
int supervise(const Plan& plan, const std::vector<Fd>& agent_filters, const std::vector<Fd>& sidecar_filters,
              const Fd& deadline) {
  if (receive_with_fd(control_fd).message.empty()) return 0;
  pid_t sidecar = 0;
  Fd sidecar_exit;
  auto [released, release] = make_pipe();
  if (plan.sidecar != SidecarStart::never) {
    sidecar = start_container(plan, sidecar_uid, sidecar_command(plan, sidecar_filters, release.get()), sidecar_filters,
                              {sidecar_host_socket_fd, release.get()});
    sidecar_exit = open_process(sidecar);
  }
  ::close(sidecar_host_socket_fd);
  if (plan.sidecar == SidecarStart::before_agent) {
    const std::size_t first = first_ready({control_fd, sidecar_exit.get(), released.get()});
    if (first < 2) return first == 0 ? 0 : exit_status(sidecar);
  }
  const pid_t agent = start_agent(plan, agent_filters);
  // The holder takes the agent's uid as its real uid, so that it needs no capability to kill the agent's processes at
  // the deadline. They cannot signal it in return, because it is outside their PID namespace.
  checked(::setreuid(agent_uid, static_cast<uid_t>(-1)), "cannot change the holder's user");
  drop_capabilities();
  checked(::prctl(PR_SET_DUMPABLE, 0), "prctl");
  const Fd agent_exit = open_process(agent);
  while (true) {
    const std::size_t first = first_ready({control_fd, agent_exit.get(), sidecar_exit.get(), deadline.get()});
    if (first < 3) return first == 0 ? 0 : exit_status(first == 1 ? agent : sidecar);
    // There is nothing to read if the host has just put the deadline off.
    if (std::uint64_t expired = 0; ::read(deadline.get(), &expired, sizeof expired) > 0) kill_commands();
  }
}

int hold(const Plan& plan, const Fd& mapped, Folders folders) {
  std::vector<Fd> agent_filters;
  std::vector<Fd> sidecar_filters;
  const Fd deadline(checked(::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create"));
  try {
    // Writing 0 to `tasks` moves only this thread. That is faster than cgroup.procs, which takes a global kernel lock.
    if (plan.cgroup_version == 1) {
      for (const auto& cgroup : plan.cgroups) must_write(cgroup + "/tasks", "0");
    }
    make_network(plan.address);
    // Opened while this process still has the caller's uid, since the files may lie in a private home folder.
    agent_filters = open_filters(plan.builds_image);
    sidecar_filters = open_filters(false);
    Sources sources = open_sources(plan);
    checked(::chdir("/"), "/");
    if (char byte = 0; ::read(mapped.get(), &byte, 1) != 1) return no_namespaces;
    sources.folders = overlay_folders(plan, std::move(folders));
    switch_user(plan, holder_uid);
    open_exit("gateway", launch::gateway_port);
    if (build_stage(plan, sources)) send_to_server("layer", sources.layer.get());
    configure_ports();
    if (plan.sidecar != SidecarStart::never) {
      open_exit("broker", launch::broker_port);
      const std::vector<Fd> files = build_sidecar_stage();
      for (std::size_t i = 0; i < files.size(); ++i) send_to_server(launch::sidecar_files.at(i), files[i].get());
    }
    send_to_server("deadline", deadline.get());
    send_to_server("staged", -1);
  } catch (const std::exception& error) {
    print_error(error);
    const auto* known = dynamic_cast<const Error*>(&error);
    const bool bad_input = known != nullptr && (known->code() == code::invalid || known->code() == code::too_large);
    return bad_input ? 1 : no_namespaces;
  }
  return supervise(plan, agent_filters, sidecar_filters, deadline);
}

int guard(const Plan& plan, const Fd& mapped) {
  if (char byte = 0; ::read(mapped.get(), &byte, 1) != 1) return no_namespaces;
  guard_volume(plan);
  return 0;
}

int launch(const Plan& plan) {
  for (const int fd : {control_fd, host_socket_fd, sidecar_host_socket_fd}) {
    if (plan.is_guard && fd != control_fd) continue;
    checked(::fcntl(fd, F_SETFD, FD_CLOEXEC), "the host's socket");
  }
  ::umask(022);
  // The working folder follows the holder into its mount namespace.
  checked(::chdir(plan.helper_dir.c_str()), plan.helper_dir);
  Folders folders;
  if (::geteuid() == 0 && !plan.is_guard) copy_folders(plan, folders);
  auto [mapped, announce] = make_pipe();
  int pidfd = -1;
  clone_args options{};
  // CLONE_PARENT makes the holder the host's own child, so this process can leave.
  options.flags = CLONE_NEWUSER | CLONE_PIDFD | CLONE_PARENT;
  if (!plan.is_guard) options.flags |= CLONE_NEWNS | CLONE_NEWPID;
  options.pidfd = reinterpret_cast<std::uintptr_t>(&pidfd);
  Fd cgroup;
  if (plan.cgroup_version == 2 && !plan.is_guard) {
    cgroup.reset(checked(::open(plan.cgroups.at(0).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), plan.cgroups.at(0)));
    options.flags |= CLONE_INTO_CGROUP;
    options.cgroup = static_cast<std::uint64_t>(cgroup.get());
  }
  try {
    const auto holder =
        static_cast<pid_t>(checked(::syscall(SYS_clone3, &options, sizeof options), "cannot make namespaces"));
    if (holder != 0) {
      if (send_with_fd(control_fd, "holder", pidfd) != 0) return 1;
      map_ids(plan, holder);
      return write_all(announce.get(), "!") == 0 ? 0 : 1;
    }
  } catch (const Error& error) {
    print_error(error);
    return no_namespaces;
  }
  announce.reset();
  cgroup.reset();
  return plan.is_guard ? guard(plan, mapped) : hold(plan, mapped, std::move(folders));
}

}  // namespace
}  // namespace sandmoat::local

int main(int argc, char** argv) {
  try {
    return sandmoat::local::launch(sandmoat::local::plan_from_arguments({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    sandmoat::local::print_error(error);
    return 1;
  }
}
