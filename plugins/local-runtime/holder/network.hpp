#pragma once

#include <cstdint>
#include <string>

#include <sandmoat/fd.hpp>

/// The sandbox's network namespace. It has only a loopback device, so no packet can leave it.
namespace sandmoat::local {

/// Moves this process into a new network namespace, in which `address` is the sandbox's own.
void make_network(const std::string& address);

/// Lets every user listen on ports below 1024, as in a container, and keeps short connections from using up the ports.
/// It needs a /proc that can be written to.
void configure_ports();

/// Sends every TCP connection to `redirected_network` to `listener`, which is on `redirect_port`. False if the kernel
/// lacks nftables or its `tproxy`. Unlike NAT, that tracks no connections, so a sandbox cannot fill the machine's
/// table.
bool redirect_outside_hosts(const Fd& listener);

}  // namespace sandmoat::local
