#pragma once

#include <string>

#include "guest/sidecar.hpp"

/// What the guest does in a Pod that the local runtime does for it on one machine.
namespace sandmoat::guest::pod {

/// The init container. Copies this program, its filters and `files` into `folder`, and makes the agent's folders in
/// `volume`.
void install(const std::string& files, const std::string& folder, const std::string& volume);

/// Adds the seccomp filters that lie beside this program to the container runtime's own. That one may allow AF_VSOCK,
/// which goes round the network policy, and io_uring, and it lets the agent's code change the guest's limits.
void confine();

/// Exits at the platform's SIGTERM, but not at one from inside.
void exit_when_told();

/// Exits with the status ENOMEM if the kernel has killed a process of this container for its memory.
void exit_if_out_of_memory();

/// Returns once the sidecar has written to `file`, or at once if that is empty.
void await_release(const std::string& file);

/// Runs the sidecar. A pooled one has no `release_file`, and listens on `port` until a host has come.
void run_sidecar(SidecarOptions options, int port, const std::string& release_file);

}  // namespace sandmoat::guest::pod
