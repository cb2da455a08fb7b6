#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <charconv>
#include <csignal>
#include <future>

#include <sandmoat/bubblewrap.hpp>
#include <sandmoat/descriptors.hpp>
#include <sandmoat/launcher.hpp>
#include <sandmoat/spawn.hpp>

namespace sandmoat::launch {
namespace {

constexpr int first_passed_fd = 3;
// Root mounts an empty folder here, out of the machine's sight, and the sources in that.
constexpr const char* source_stage = "/sys";

void append(std::vector<std::string>& words, const std::vector<std::string>& more) {
  words.insert(words.end(), more.begin(), more.end());
}

std::string staged_path(std::size_t index) { return source_stage + ("/" + std::to_string(index)); }

// Gives the calling thread mounts of its own, in which any user can reach these sources.
void stage_sources(const std::vector<std::string>& sources) {
  constexpr std::string_view what = "cannot make the sandbox's mounts";
  checked(::unshare(CLONE_NEWNS), what);
  checked(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), what);
  checked(::mount("tmpfs", source_stage, "tmpfs", MS_NODEV | MS_NOSUID, "mode=755"), what);
  for (std::size_t index = 0; index < sources.size(); ++index) {
    const std::string path = staged_path(index);
    struct stat source{};
    checked(::stat(sources[index].c_str(), &source), sources[index]);
    checked(S_ISDIR(source.st_mode) ? ::mkdir(path.c_str(), 0755) : ::mknod(path.c_str(), S_IFREG | 0644, 0), what);
    checked(::mount(sources[index].c_str(), path.c_str(), nullptr, MS_BIND | MS_REC, nullptr), sources[index]);
  }
}

Fd open_pidfd(pid_t pid) { return Fd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))); }

// The container's PID 1, from what bubblewrap writes to its `--info-fd`. Empty if it failed before that.
Fd open_init(const Fd& info) {
  constexpr std::string_view key = "\"child-pid\": ";
  wait_for(info.get(), POLLIN, -1);
  const std::string text = output_so_far(info);
  const std::size_t at = text.find(key);
  pid_t pid = 0;
  if (at != std::string::npos) std::from_chars(text.data() + at + key.size(), text.data() + text.size(), pid);
  return pid > 0 ? open_pidfd(pid) : Fd();
}

}  // namespace

std::vector<std::string> bubblewrap_user_options(int uid) {
  const std::string id = std::to_string(uid);
  return {"--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--uid", id, "--gid", id};
}

std::vector<std::string> bubblewrap_process_options(const std::string& hostname, const std::vector<int>& filters) {
  std::vector<std::string> options{"--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup"};
  append(options, {"--hostname", hostname, "--as-pid-1", "--new-session", "--die-with-parent", "--clearenv"});
  append(options, {"--chdir", "/"});
  for (const int filter : filters) append(options, {"--add-seccomp-fd", std::to_string(filter)});
  return options;
}

Bubblewrap::Bubblewrap(const Host& host, Container container, const std::string& hostname) {
  std::vector<int> filters;
  for (const char* name : {calls_filter, arguments_filter}) {
    const std::string path = host.helper_dir() + "/" + name;
    filters.push_back(pass(Fd(checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path))));
  }
  const bool is_agent = container == Container::agent;
  add(bubblewrap_user_options(is_agent ? agent_uid : sidecar_uid));
  add(bubblewrap_process_options(hostname, filters));
  add({"--unshare-net"});
  show(host.helper_dir() + "/" + guest_program, is_agent ? agent_guest : sidecar_guest);
}

Finding Bubblewrap::diagnose() {
  if (system_program("bwrap").empty()) {
    return {"bubblewrap", Finding::Verdict::failed, "bwrap is not installed. Install the package bubblewrap."};
  }
  if (::geteuid() == 0 && system_program("setpriv").empty()) {
    return {"bubblewrap", Finding::Verdict::failed, "setpriv is not installed. Install the package util-linux."};
  }
  return {"bubblewrap", Finding::Verdict::ok, system_program("bwrap")};
}

void Bubblewrap::add(const std::vector<std::string>& options) { append(options_, options); }

void Bubblewrap::show(const std::string& source, const std::string& destination) {
  add({"--ro-bind", ::geteuid() == 0 ? staged_path(sources_.size()) : source, destination});
  sources_.push_back(source);
}

void Bubblewrap::write(const std::string& destination, std::string_view text) {
  Fd file(checked(::memfd_create("sandmoat", MFD_CLOEXEC), destination));
  if (const int failure = write_all(file.get(), text); failure != 0) throw file_error(destination, failure);
  checked(::lseek(file.get(), 0, SEEK_SET), destination);
  add({"--perms", "0644", "--file", std::to_string(pass(std::move(file))), destination});
}

int Bubblewrap::pass(Fd fd) {
  passed_.push_back(std::move(fd));
  return first_passed_fd + static_cast<int>(passed_.size()) - 1;
}

void Bubblewrap::start(const std::vector<std::string>& command) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) throw Error(code::sandbox_failed, "the sandbox was removed before it started");
  Fd output;
  Fd info;
  std::tie(output_, output) = make_pipe();
  std::tie(info_, info) = make_pipe();
  std::vector<std::string> words;
  // Root's uid would own the machine's files and devices even without capabilities, and has no limit on processes.
  if (::geteuid() == 0) words = {system_program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", "--"};
  append(words, {system_program("bwrap"), "--info-fd", std::to_string(pass(std::move(info)))});
  append(words, options_);
  append(words, {"--remount-ro", "/", "--"});
  append(words, command);
  std::vector<int> descriptors{output.get(), output.get()};
  for (const Fd& fd : passed_) descriptors.push_back(fd.get());

  // The kernel kills the container when the thread that started it ends, so that thread must be this object's own.
  std::promise<Fd> started;
  std::future<Fd> process = started.get_future();
  parent_ = std::jthread([words, descriptors, sources = sources_, started = std::move(started)]() mutable {
    try {
      if (::geteuid() == 0) stage_sources(sources);
      const pid_t pid = spawn(std::move(words), descriptors);
      Fd pidfd = open_pidfd(pid);
      checked(pidfd.get(), "cannot watch the sandbox");
      started.set_value(std::move(pidfd));
      await_exit(P_PID, pid);
    } catch (const std::exception&) {
      started.set_exception(std::current_exception());
    }
  });
  process_ = process.get();
  passed_.clear();
  init_ = open_init(info_);
}

std::string Bubblewrap::stop() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(stopped_, true) || !process_) return said_;
  // bubblewrap exits after PID 1, which the kernel keeps until every other process of the container has gone.
  ::syscall(SYS_pidfd_send_signal, init_ ? init_.get() : process_.get(), SIGKILL, nullptr, 0);
  parent_.join();
  said_ = output_so_far(output_);
  return said_;
}

}  // namespace sandmoat::launch
