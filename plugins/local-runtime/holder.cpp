#include "holder.hpp"

#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <csignal>

#include "machine.hpp"
#include "spawn.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

constexpr int start_limit_ms = 60'000;

std::string error_output(const Fd& errors) {
  std::string text(4096, '\0');
  const ssize_t size = wait_for(errors.get(), POLLIN, 0) ? ::read(errors.get(), text.data(), text.size()) : 0;
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  while (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace

Holder::Descriptors Holder::stage(const Plan& plan, Fd volume, const std::stop_token& cancel) {
  // The holder opens these by itself. Asking for them here has the host check them, if this plugin is pinned.
  for (const char* name : {"sandmoat-guest", "seccomp-arguments.bpf", "seccomp-calls.bpf"}) {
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
    std::tie(host_socket_, theirs[2]) = socket_pair(SOCK_SEQPACKET);
    std::tie(sidecar_host_socket_, theirs[3]) = socket_pair(SOCK_SEQPACKET);
    if (const int failure = volume ? send_with_fd(control_.get(), "volume", volume.get()) : 0; failure != 0) {
      throw file_error("cannot pass on the run's disk", failure);
    }
    launcher = spawn(command, {theirs[0].get(), theirs[0].get(), theirs[1].get(), theirs[2].get(), theirs[3].get()});
  }
  const int launch_status = await_exit(P_PID, launcher);
  if (wait_for(control_.get(), POLLIN, 0)) process_ = receive_with_fd(control_.get()).fd;
  if (launch_status != 0 || !process_) fail(launch_status, cancel);

  Descriptors descriptors;
  for (Received received = receive(control_, cancel); received.message != "staged";
       received = receive(control_, cancel)) {
    if (!received.fd) fail(0, cancel);
    descriptors[received.message] = std::move(received.fd);
  }
  deadline_ = std::move(descriptors.at("deadline"));
  return descriptors;
}

void Holder::start(const std::stop_token& cancel) {
  if (send_with_fd(control_.get(), "start", -1) != 0 || receive(control_, cancel).message != "started" ||
      receive(host_socket_, cancel).message != "ready" ||
      (has_sidecar_ && receive(sidecar_host_socket_, cancel).message != "ready")) {
    fail(0, cancel);
  }
  errors_.reset();
}

Received Holder::receive(const Fd& socket, const std::stop_token& cancel) {
  const std::stop_callback on_cancel(cancel, [&] { ::shutdown(socket.get(), SHUT_RDWR); });
  return wait_for(socket.get(), POLLIN, start_limit_ms) ? receive_with_fd(socket.get()) : Received();
}

void Holder::fail(int launch_status, const std::stop_token& cancel) {
  if (process_ && !cancel.stop_requested()) wait_for(process_.get(), POLLIN, 1000);
  const int status = stop();
  std::string cause = error_output(errors_);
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

Fd Holder::connect(Container container) const {
  const int host_socket = container == Container::agent ? host_socket_.get() : sidecar_host_socket_.get();
  auto [ours, theirs] = socket_pair(SOCK_STREAM);
  int failure = send_with_fd(host_socket, "connection", theirs.get(), MSG_DONTWAIT);
  if (failure == EAGAIN && wait_for(host_socket, POLLOUT, 1000)) {
    failure = send_with_fd(host_socket, "connection", theirs.get(), MSG_DONTWAIT);
  }
  if (failure != 0) throw Error(code::sandbox_failed, "cannot reach the sandbox: " + errno_text(failure));
  return std::move(ours);
}

}  // namespace sandmoat::local
