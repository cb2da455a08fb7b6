#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/fd.hpp>

/// What a runtime and the guest program agree on when a sandbox starts. docs/reference/runtimes.md describes it.
namespace sandmoat::launch {

/// It is part of the name of each of the guest's commands, and the guest refuses any other.
inline constexpr int version = 1;

/// The names of files in `Host::helper_dir`. Both containers run under both filters.
inline constexpr const char* guest_program = "sandmoat-guest";
inline constexpr const char* calls_filter = "seccomp-calls.bpf";
inline constexpr const char* arguments_filter = "seccomp-arguments.bpf";

/// Where each container has the guest program.
inline constexpr const char* agent_guest = "/.sandmoat/guest";
inline constexpr const char* sidecar_guest = "/guest";

/// Each is also the container's gid.
inline constexpr int agent_uid = 1000;
inline constexpr int sidecar_uid = 1001;

/// On one machine, the exits listen on these ports of the sandbox's own loopback address.
inline constexpr std::uint16_t gateway_port = 15001;
inline constexpr std::uint16_t broker_port = 15002;

/// The sidecar's private files. They keep its secrets out of every process's arguments.
inline constexpr const char* token_file = "token";
inline constexpr const char* bootstrap_file = "bootstrap";
inline constexpr const char* trust_file = "ca.pem";
inline constexpr std::array sidecar_files{token_file, bootstrap_file, trust_file};

/// The messages on a guest's socket. The runtime sends only the last.
inline constexpr std::string_view exit_message = "exit";
inline constexpr std::string_view ready_message = "ready";
inline constexpr std::string_view connection_message = "connection";
/// What the sidecar writes to its release descriptor once it has been attested.
inline constexpr std::string_view release_message = "!";

/// The name of one of the guest's commands with the version, such as "supervise/1".
std::string versioned(std::string_view command);

/// The command of the agent's container. `socket` is the number that the guest's socket has there.
std::vector<std::string> agent_command(int socket);
/// The command of the sidecar's container, whose root folder has the sidecar's files.
std::vector<std::string> sidecar_command(const std::string& sandbox, int socket, int release);
/// One of those commands, changed so that the guest first opens an exit on `port` and sends it through `socket`.
std::vector<std::string> opening_exit(std::vector<std::string> command, std::uint16_t port, int socket);

/// Listens in the network namespace of the calling process. `name` is for the error.
Fd listen_on_loopback(const char* name, std::uint16_t port);

}  // namespace sandmoat::launch
