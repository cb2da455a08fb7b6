#include "holder.hpp"

#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <csignal>

#include <sandmoat/spawn.hpp>

#include "machine.hpp"
#include "text.hpp"

namespace sandmoat::local {

Holder::Descriptors Holder::stage(const Plan& plan, launch::Launch& launch, Fd volume, const std::stop_token& cancel) {
  // The holder opens these by itself. Asking for them here has the host check them, if this plugin is pinned.
  for (const char* name : {launch::guest_program, launch::arguments_filter, launch::calls_filter}) {
    static_cast<void>(host_.part(name));
  }
  if (plan.builds_image) static_cast<void>(host_.part("seccomp-builder-calls.bpf"));
  std::vector<std::string> command = to_arguments(plan);
  command.insert(command.begin(), host_.part("sandmoat-holder"));
  has_sidecar_ = plan.sidecar != SidecarStart::never;

  pid_t launcher = 0;
  {
    std::array<Fd, 4> theirs;
    std::tie(errors_, theirs[0]) = make_pipe();
    std::tie(control_, theirs[1]) = socket_pair(SOCK_SEQPACKET);
    theirs[2] = launch.take_socket(Container::agent);
    theirs[3] = launch.take_socket(Container::sidecar);
    if (const int failure = volume ? send_with_fd(control_.get(), "volume", volume.get()) : 0; failure != 0) {
      throw file_error("cannot pass on the run's disk", failure);
    }
    launcher = spawn(command, {theirs[0].get(), theirs[0].get(), theirs[1].get(), theirs[2].get(), theirs[3].get()});
  }
  const int launch_status = await_exit(P_PID, launcher);
  if (wait_for(control_.get(), POLLIN, 0)) process_ = receive_with_fd(control_.get()).fd;
  if (launch_status != 0 || !process_) fail(launch_status, cancel);

  Descriptors descriptors;
  for (Received received = launch::await_message(control_, cancel); received.message != "staged";
       received = launch::await_message(control_, cancel)) {
    if (!received.fd) fail(0, cancel);
    descriptors[received.message] = std::move(received.fd);
  }
  deadline_ = std::move(descriptors.at("deadline"));
  return descriptors;
}

void Holder::start(launch::Launch& launch, const std::stop_token& cancel) {
  if (send_with_fd(control_.get(), "start", -1) != 0 || launch::await_message(control_, cancel).message != "started" ||
      !launch.await_ready(Container::agent, cancel) ||
      (has_sidecar_ && !launch.await_ready(Container::sidecar, cancel))) {
    fail(0, cancel);
  }
  errors_.reset();
}

void Holder::fail(int launch_status, const std::stop_token& cancel) {
  if (process_ && !cancel.stop_requested()) wait_for(process_.get(), POLLIN, 1000);
  const int status = stop();
  std::string cause = output_so_far(errors_);
  if (cause.empty()) cause = "it ended with status " + std::to_string(status);
  if (launch_status == no_namespaces || status == no_namespaces) {
    throw Error(code::unsupported, "cannot make a sandbox: " + cause + ". " + namespace_advice(host_));
  }
  // Root's holder gets its namespaces without a profile, but the bubblewrap that it starts as another user does not.
  if (cause.starts_with("bwrap:") && apparmor_restricts_namespaces()) cause += ". " + apparmor_advice(host_);
  throw Error(code::sandbox_failed, "the sandbox did not start: " + cause);
}

int Holder::stop() {
  std::call_once(stopped_, [this] {
    if (!process_) return;
    ::shutdown(control_.get(), SHUT_RDWR);
    ::syscall(SYS_pidfd_send_signal, process_.get(), SIGKILL, nullptr, 0);
    status_ = await_exit(P_PIDFD, process_.get());
  });
  return status_;
}

void Holder::kill_commands_at(Time time) const {
  const std::int64_t milliseconds = time.time_since_epoch().count();
  const itimerspec once{.it_value = {.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1'000'000}};
  checked(::timerfd_settime(deadline_.get(), TFD_TIMER_ABSTIME, &once, nullptr), "cannot set the sandbox's deadline");
}

}  // namespace sandmoat::local
