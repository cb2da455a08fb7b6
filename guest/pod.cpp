#include "guest/pod.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include <sandmoat/guest_commands.hpp>
#include <sandmoat/launch_protocol.hpp>
#include <sandmoat/runtime.hpp>
#include <sandmoat/sandbox_tree.hpp>

#include "guest/cgroup.hpp"
#include "guest/host_listener.hpp"

namespace sandmoat::guest::pod {

namespace {

namespace fs = std::filesystem;

constexpr std::array filters{launch::calls_filter, launch::arguments_filter};

fs::path own_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

}  // namespace

void install(const std::string& files, const std::string& folder, const std::string& volume) {
  ::umask(022);
  fs::copy_file("/proc/self/exe", folder + "/guest");
  fs::create_directory(folder + "/bin");
  for (const char* name : guest_commands) fs::create_symlink("../guest", folder + "/bin/" + name);
  for (const char* name : filters) fs::copy_file(own_folder() / name, fs::path(folder) / name);
  // The kubelet keeps a ConfigMap's files behind this link.
  fs::copy(fs::canonical(files + "/..data"), folder, fs::copy_options::recursive);
  // The kubelet gives each container a file on the node that has no size limit, for its exit message. The agent's is
  // mounted here, where no process of the sandbox can look.
  fs::create_directory(folder + "/closed");
  const Fd mount_point(checked(::creat((folder + "/closed/log").c_str(), 0), folder));
  fs::permissions(folder + "/closed", fs::perms::none);
  const Fd script(checked(::creat((folder + "/" + login_script_name).c_str(), 0644), folder));
  if (const int failure = write_all(script.get(), login_script); failure != 0) throw file_error(folder, failure);
  for (const char* name : {"/workspace", "/tmp", "/home", "/var-tmp", "/run"}) {
    checked(::mkdir((volume + name).c_str(), 0700), volume);
  }
  for (const char* name : run_folders) checked(::mkdir((volume + "/run/" + name).c_str(), 0700), volume);
}

void confine() {
  for (const char* name : filters) {
    std::string code = read_file(own_folder() / name, 1 * MiB).value_or("");
    const sock_fprog program{static_cast<unsigned short>(code.size() / sizeof(sock_filter)),
                             reinterpret_cast<sock_filter*>(code.data())};
    checked(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), name);
  }
}

void exit_when_told() {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  // A sender outside this PID namespace has no id in it, and only the kernel can say SI_USER.
  action.sa_sigaction = [](int number, siginfo_t* about, void* /*context*/) {
    if (about->si_code == SI_USER && about->si_pid == 0) ::_exit(128 + number);
  };
  ::sigaction(SIGTERM, &action, nullptr);
}

void exit_if_out_of_memory() {
  if (cgroup::memory_kills() > 0) ::_exit(ENOMEM);
}

void await_release(const std::string& file) {
  while (!file.empty() && read_file(file, 1).value_or("").empty()) ::usleep(5000);
}

void run_sidecar(SidecarOptions options, int port, const std::string& release_file) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (!release_file.empty()) {
    options.release = checked(::creat(release_file.c_str(), 0644), release_file);
  }
  const auto ends = socket_pair(SOCK_SEQPACKET);
  options.host_socket = ends.first.get();
  std::jthread keeper;
  if (release_file.empty()) {
    keeper = std::jthread([&, listener = std::make_unique<HostListener>(
                                  port, options.folder + "/" + launch::trust_file)](const std::stop_token& stop) {
      // After a refusal, this carries the reason to the host before the process exits.
      for (bool last = false; !last;) {
        last = !wait_for(listener->descriptor(), POLLIN, 500) && stop.stop_requested();
        listener->work([&](const Fd& connection) {
          send_with_fd(ends.second.get(), "host", connection.get());
          listener->close();
        });
      }
    });
  }
  guest::run_sidecar(options);
}

}  // namespace sandmoat::guest::pod
