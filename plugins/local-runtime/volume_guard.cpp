#include "volume_guard.hpp"

#include <sandmoat/spawn.hpp>

#include "text.hpp"

namespace sandmoat::local {

VolumeGuard::VolumeGuard(const Host& host, Plan plan) {
  plan.is_guard = true;
  std::vector<std::string> command = to_arguments(plan);
  command.insert(command.begin(), host.part("sandmoat-holder"));
  Fd theirs;
  std::tie(control_, theirs) = socket_pair(SOCK_SEQPACKET);
  const int status = await_exit(P_PID, spawn(command, {theirs.get(), theirs.get(), theirs.get()}));
  theirs.reset();
  Received first = receive_with_fd(control_.get());
  process_ = std::move(first.fd);
  if (status == 0 && process_) return;
  finish();
  throw Error(code::sandbox_failed, "cannot guard the run's disk: " + (process_ ? report() : first.message));
}

void VolumeGuard::watch(int holder_pidfd) const {
  if (send_with_fd(control_.get(), "watch", holder_pidfd) == 0) return;
  throw Error(code::sandbox_failed, "cannot guard the run's disk: " + report());
}

std::string VolumeGuard::report() const {
  std::string text = wait_for(control_.get(), POLLIN, 0) ? receive_with_fd(control_.get()).message : "";
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

void VolumeGuard::finish() {
  std::call_once(finished_, [this] {
    ::shutdown(control_.get(), SHUT_WR);
    if (process_) await_exit(P_PIDFD, process_.get());
  });
}

}  // namespace sandmoat::local
