// Compiles the sandbox's two seccomp filters when sandmoat is built, so that no run has to wait for libseccomp.
// The kernel applies both, and the stricter answer wins. Calls of any other architecture, x32 included, kill.

#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/personality.h>

#include <algorithm>
#include <iostream>
#include <iterator>
#include <memory>
#include <sstream>

#include <seccomp.h>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::guest {
namespace {

// A call that is on neither list fails with ENOSYS, which makes C libraries fall back to an older one. That is
// how clone3, whose flags a filter cannot read, and io_uring are refused.
constexpr std::string_view allowed = R"(
  read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile copy_file_range
  splice tee vmsplice name_to_handle_at
  open openat openat2 creat close close_range dup dup2 dup3 pipe pipe2 fcntl flock ioctl memfd_create
  stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents getdents64
  getcwd chdir fchdir mkdir mkdirat rmdir mknod mknodat link linkat symlink symlinkat unlink unlinkat
  rename renameat renameat2 chmod fchmod fchmodat chown fchown lchown fchownat umask
  utime utimes utimensat futimesat truncate ftruncate fallocate fadvise64 readahead
  fsync fdatasync sync_file_range
  getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr
  removexattr lremovexattr fremovexattr
  inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
  io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents

  select pselect6 poll ppoll epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
  eventfd eventfd2 signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime

  brk mmap munmap mremap mprotect msync madvise mincore mlock mlock2 munlock mlockall munlockall membarrier
  pkey_alloc pkey_free pkey_mprotect get_mempolicy

  clone fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid
  setsid getsid setpgid getpgid getpgrp prctl arch_prctl modify_ldt set_tid_address
  futex futex_waitv set_robust_list get_robust_list rseq restart_syscall
  pidfd_open pidfd_send_signal ptrace process_vm_readv process_vm_writev
  getrlimit setrlimit prlimit64 getrusage getpriority setpriority ioprio_get ioprio_set
  sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler sched_setscheduler
  sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min sched_rr_get_interval getcpu
  seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self

  getuid geteuid getgid getegid getresuid getresgid getgroups capget capset
  setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid setgroups

  kill tkill tgkill pause alarm sigaltstack rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend
  rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo

  time times gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep getitimer setitimer
  timer_create timer_delete timer_settime timer_gettime timer_getoverrun adjtimex clock_adjtime

  socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
  sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg

  shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
  mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr

  uname sysinfo getrandom
)";

// These are allowed too, but an older libseccomp does not know their names. Since Linux 5.1, a new call has the same
// number on every architecture.
constexpr std::array allowed_recent{
    451,  // cachestat
    452,  // fchmodat2
    453,  // map_shadow_stack
    454,  // futex_wake
    455,  // futex_wait
    456,  // futex_requeue
    462,  // mseal
    463,  // setxattrat
    464,  // getxattrat
    465,  // listxattrat
    466,  // removexattrat
};

// The personalities that only change what uname says, and the value that asks for the current one. Others would turn
// off address randomisation, or make all readable memory executable.
constexpr std::array<std::uint32_t, 5> personalities{PER_LINUX, PER_LINUX32, UNAME26, UNAME26 | int{PER_LINUX32},
                                                     0xffff'ffff};

// These fail with EPERM, which tells a person more than "not implemented" does.
constexpr std::string_view forbidden = R"(
  mount umount2 pivot_root chroot fsopen fsconfig fsmount fspick move_mount open_tree mount_setattr unshare setns
  bpf perf_event_open userfaultfd keyctl add_key request_key syslog fanotify_init open_by_handle_at
  init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct quotactl
  settimeofday clock_settime sethostname setdomainname ioperm iopl
)";

// buildah needs these to give each step of a build its root. It keeps from the step the capabilities that they take.
constexpr std::string_view for_builders = "mount umount2 pivot_root chroot sethostname";

class Filter {
 public:
  explicit Filter(std::uint32_t otherwise) : context_(::seccomp_init(otherwise), ::seccomp_release) {
    require(::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "architecture");
    require(::seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2), "binary tree");
  }

  void add(std::uint32_t action, const std::string& call, const std::vector<scmp_arg_cmp>& conditions = {}) {
    const int id = ::seccomp_syscall_resolve_name(call.c_str());
    require(id == __NR_SCMP_ERROR ? -ENOSYS : 0, call);
    if (id < 0) return;  // This architecture has no such call.
    require(::seccomp_rule_add_array(context_.get(), action, id, static_cast<unsigned>(conditions.size()),
                                     conditions.data()),
            call);
  }

  void allow(int number) {
    require(::seccomp_rule_add(context_.get(), SCMP_ACT_ALLOW, number, 0), std::to_string(number));
  }

  void save(const std::string& path) const {
    const Fd file(checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), path));
    require(::seccomp_export_bpf(context_.get(), file.get()), path);
  }

 private:
  static void require(int result, const std::string& what) {
    if (result < 0) throw file_error(what, -result);
  }

  std::unique_ptr<void, void (*)(scmp_filter_ctx)> context_;
};

scmp_arg_cmp masked(unsigned argument, std::uint64_t mask, std::uint64_t value) {
  return {.arg = argument, .op = SCMP_CMP_MASKED_EQ, .datum_a = mask, .datum_b = value};
}

// The kernel reads only the low half of an int argument, so a high bit must not make it look different.
scmp_arg_cmp is(unsigned argument, std::uint64_t value) { return masked(argument, 0xffff'ffff, value); }

std::vector<std::string> words_of(std::string_view text) {
  std::istringstream words{std::string(text)};
  return {std::istream_iterator<std::string>(words), {}};
}

void save_calls(const std::string& path, bool for_builder) {
  Filter filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const auto& call : words_of(allowed)) filter.add(SCMP_ACT_ALLOW, call);
  for (const int number : allowed_recent) filter.allow(number);
  for (const std::uint32_t value : personalities) filter.add(SCMP_ACT_ALLOW, "personality", {is(0, value)});
  const std::vector<std::string> excepted = words_of(for_builder ? for_builders : "");
  for (const auto& call : words_of(forbidden)) {
    if (for_builder && call == "unshare") {
      // No user namespace, in which a step would have every capability again.
      filter.add(SCMP_ACT_ALLOW, call, {masked(0, ~std::uint64_t{CLONE_NEWNS | CLONE_NEWUTS | CLONE_FS}, 0)});
    } else {
      filter.add(std::ranges::count(excepted, call) > 0 ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EPERM), call);
    }
  }
  // A sandbox's volumes die with it. Flushing would only wait on the host's disks, so it succeeds at once.
  for (const char* call : {"sync", "syncfs"}) filter.add(SCMP_ACT_ERRNO(0), call);
  filter.save(path);
}

void save_arguments(const std::string& path) {
  constexpr std::uint32_t refuse = SCMP_ACT_ERRNO(EPERM);
  Filter filter(SCMP_ACT_ALLOW);
  for (const std::uint64_t flag :
       {CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWNET, CLONE_NEWPID, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP}) {
    filter.add(refuse, "clone", {masked(0, flag, flag)});
  }
  for (const std::uint64_t request : {TIOCSTI, TIOCLINUX, TIOCSETD}) filter.add(refuse, "ioctl", {is(1, request)});
  // The guest has the same uid as the agent's code, which could otherwise take away its descriptors or its CPU.
  for (const char* call : {"prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setattr"}) {
    filter.add(refuse, call, {is(0, 1)});
  }

  // A network namespace does not contain every family: AF_VSOCK reaches the hypervisor.
  constexpr std::uint32_t no_family = SCMP_ACT_ERRNO(EAFNOSUPPORT);
  for (const char* call : {"socket", "socketpair"}) {
    filter.add(no_family, call, {{.arg = 0, .op = SCMP_CMP_GT, .datum_a = AF_NETLINK}});
    for (std::uint64_t family = 0; family < AF_NETLINK; ++family) {
      if (family == AF_UNIX || family == AF_INET || family == AF_INET6) continue;
      filter.add(no_family, call, {{.arg = 0, .op = SCMP_CMP_EQ, .datum_a = family}});
    }
    filter.add(no_family, call,
               {{.arg = 0, .op = SCMP_CMP_EQ, .datum_a = AF_NETLINK},
                {.arg = 2, .op = SCMP_CMP_NE, .datum_a = NETLINK_ROUTE}});
  }
  filter.save(path);
}

}  // namespace
}  // namespace sandmoat::guest

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv, argv + argc);
    sandmoat::guest::save_calls(arguments.at(1), false);
    sandmoat::guest::save_arguments(arguments.at(2));
    sandmoat::guest::save_calls(arguments.at(3), true);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "cannot compile the seccomp filters: " << error.what() << '\n';
    return 1;
  }
}
