#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>

#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>

#include <sandmoat/launch_protocol.hpp>

#include "guest/commands/commands.hpp"
#include "guest/connection.hpp"
#include "guest/host_listener.hpp"
#include "guest/pod.hpp"

namespace sandmoat::guest {
namespace {

Task<> reap_children(asio::signal_set* children, Processes* processes, bool in_pod) {
  while (true) {
    co_await children->async_wait(asio::use_awaitable);
    if (in_pod) pod::exit_if_out_of_memory();
    processes->reap();
  }
}

// The host sends each new connection as a descriptor, so there is no listener for the agent's code to find.
Task<> accept_connections(asio::io_context* loop, int host_socket, Services services) {
  Descriptor socket(*loop, host_socket);
  while (true) {
    co_await socket.async_wait(Descriptor::wait_read, asio::use_awaitable);
    if (!wait_for(host_socket, POLLIN, 0)) continue;
    Received received = receive_with_fd(host_socket);
    if (received.message.empty()) ::_exit(0);
    if (!received.fd) continue;
    asio::co_spawn(*loop, serve_connection(Descriptor(*loop, received.fd.release()), services), asio::detached);
  }
}

// Kubernetes kills a whole container when one of its processes runs out of memory, but only on cgroup v2. This makes it
// so everywhere.
Task<> exit_when_out_of_memory() {
  Condition pause;
  while (true) {
    pod::exit_if_out_of_memory();
    co_await pause.wait(std::chrono::milliseconds(250));
  }
}

Task<> accept_from_network(asio::io_context* loop, HostListener* listener, Services services) {
  Descriptor events(*loop, checked(::fcntl(listener->descriptor(), F_DUPFD_CLOEXEC, 0), "dup"));
  while (true) {
    listener->work([&](Fd connection) {
      asio::co_spawn(*loop, serve_connection(Descriptor(*loop, connection.release()), services), asio::detached);
    });
    if (wait_for(listener->descriptor(), POLLIN, 0)) {
      co_await asio::post(*loop, asio::use_awaitable);
    } else {
      co_await events.async_wait(Descriptor::wait_read, asio::use_awaitable);
    }
  }
}

// The host comes through `network` if there is one, and otherwise through the socket `host_socket`.
// `redirected` is as `DirectNetwork` takes it.
void supervise(int host_socket, HostListener* network, Fd redirected = {}) {
  Spawner spawner;
  // The agent's code has the same uid. This keeps it out of the guest's memory and descriptors.
  checked(::prctl(PR_SET_DUMPABLE, 0), "cannot stop tracing");
  if (::getpid() != 1) throw Error(code::invalid, "the guest must be PID 1 of a sandbox");

  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  ::umask(022);
  const Fd folder(checked(::open(workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC), workspace));
  ::mkdirat(folder.get(), "out", 0755);

  asio::io_context loop(1);
  LimitWatch limits(folder.get());
  Processes processes(loop, std::move(spawner), limits);
  Relay relay(loop);
  DirectNetwork direct(loop, relay, std::move(redirected));
  asio::signal_set children(loop, SIGCHLD);
  const auto rethrow = [](const std::exception_ptr& error) { std::rethrow_exception(error); };
  const Services services{processes, relay, direct, folder.get()};
  asio::co_spawn(loop, reap_children(&children, &processes, network != nullptr), rethrow);
  asio::co_spawn(loop, limits.watch_disk(), rethrow);
  if (network != nullptr) {
    asio::co_spawn(loop, accept_from_network(&loop, network, services), rethrow);
    asio::co_spawn(loop, exit_when_out_of_memory(), rethrow);
  } else {
    checked(::fcntl(host_socket, F_SETFD, FD_CLOEXEC), "the host's socket");
    asio::co_spawn(loop, accept_connections(&loop, host_socket, services), rethrow);
    if (const int failure = send_with_fd(host_socket, launch::ready_message, -1); failure != 0)
      throw file_error("the host's socket", failure);
  }
  loop.run();
}

constexpr const char* usage = R"(usage, on one machine:
  sandmoat-guest [open-exit/1 PORT FD] supervise/1 FD [LISTENER_FD]
  sandmoat-guest [open-exit/1 PORT FD] sidecar/1 NAME FOLDER BROKER FD RELEASE_FD
and in a Pod:
  sandmoat-guest pod-install/1 FILES FOLDER VOLUME
  sandmoat-guest pod-supervise/1 PORT CA_FILE RELEASE_FILE
  sandmoat-guest pod-sidecar/1 NAME FOLDER BROKER PORT RELEASE_FILE)";

// The name in a word such as "supervise/1". Throws if the runtime that wrote it has another version of the protocol.
std::string command_named(const std::string& word) {
  std::string name = word.substr(0, word.find('/'));
  const bool has_version = name != word;
  if (!has_version && name != "supervise" && name != "sidecar" && !name.starts_with("pod-")) {
    throw std::invalid_argument(usage);
  }
  if (word == launch::versioned(name)) return name;
  throw Error(code::unsupported,
              "the runtime uses " + (has_version ? "version " + word.substr(name.size() + 1) : "no version") +
                  " of the launch protocol, but this guest has version " + std::to_string(launch::version) +
                  ". Build the runtime against the SDK of sandmoat " SANDMOAT_VERSION
                  ", or give it the guest of its own release");
}

// For a runtime that cannot listen in this network namespace by itself. The guest keeps no copy of the listener.
void open_exit(int port, int host_socket) {
  const Fd listener = launch::listen_on_loopback("the exit", static_cast<std::uint16_t>(port));
  if (const int failure = send_with_fd(host_socket, launch::exit_message, listener.get()); failure != 0) {
    throw file_error("the host's socket", failure);
  }
}

void run(std::vector<std::string> words) {
  if (words.size() > 4 && command_named(words[1]) == "open-exit") {
    open_exit(std::stoi(words[2]), std::stoi(words[3]));
    words.erase(words.begin() + 1, words.begin() + 4);
  }
  const std::string name = words.size() > 1 ? command_named(words[1]) : "";
  const auto is = [&](const char* command, std::size_t count) { return words.size() == count + 2 && name == command; };
  if (is("supervise", 1)) {
    supervise(std::stoi(words[2]), nullptr);
  } else if (is("supervise", 2)) {
    supervise(std::stoi(words[2]), nullptr, Fd(std::stoi(words[3])));
  } else if (is("sidecar", 5)) {
    run_sidecar({words[2], words[3], words[4], std::stoi(words[5]), std::stoi(words[6])});
  } else if (is("pod-install", 3)) {
    pod::install(words[2], words[3], words[4]);
  } else if (is("pod-supervise", 3)) {
    pod::confine();
    pod::exit_when_told();
    pod::await_release(words[4]);
    HostListener listener(std::stoi(words[2]), words[3]);
    supervise(-1, &listener);
  } else if (is("pod-sidecar", 5)) {
    pod::confine();
    pod::exit_when_told();
    pod::run_sidecar({words[2], words[3], words[4]}, std::stoi(words[5]), words[6]);
  } else {
    throw std::invalid_argument(usage);
  }
}

}  // namespace
}  // namespace sandmoat::guest

int main(int argc, char** argv) {
  if (const auto status = sandmoat::guest::commands::run({argv, argv + argc})) return *status;
  try {
    sandmoat::guest::run({argv, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    sandmoat::write_all(STDERR_FILENO, std::string("sandmoat-guest: ") + error.what() + "\n");
  }
  return 1;
}
