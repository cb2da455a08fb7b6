#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>

#include <boost/asio/signal_set.hpp>

#include "guest/connection.hpp"
#include "guest/sidecar.hpp"

namespace sandmoat::guest {
namespace {

Task<> reap_children(asio::signal_set* children, Processes* processes) {
  while (true) {
    co_await children->async_wait(asio::use_awaitable);
    processes->reap();
  }
}

// The host sends each new connection as a descriptor, so there is no listener for the agent's code to find.
Task<> accept_connections(asio::io_context* loop, int door, Services services) {
  Descriptor socket(*loop, door);
  while (true) {
    co_await socket.async_wait(Descriptor::wait_read, asio::use_awaitable);
    if (!wait_for(door, POLLIN, 0)) continue;
    Received received = receive_with_fd(door);
    if (received.message.empty()) ::_exit(0);
    if (!received.fd) continue;
    asio::co_spawn(*loop, serve_connection(Descriptor(*loop, received.fd.release()), services), asio::detached);
  }
}

void supervise(int door) {
  Spawner spawner;
  // The agent's code has the same uid. This keeps it out of the guest's memory and descriptors.
  checked(::prctl(PR_SET_DUMPABLE, 0), "cannot stop tracing");
  if (::getpid() != 1) throw Error(code::invalid, "the guest must be PID 1 of a sandbox");
  checked(::fcntl(door, F_SETFD, FD_CLOEXEC), "the host's socket");
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  ::umask(022);
  const Fd folder(checked(::open(workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC), workspace));
  ::mkdirat(folder.get(), "out", 0755);

  asio::io_context loop(1);
  Processes processes(loop, std::move(spawner));
  Relay relay(loop);
  asio::signal_set children(loop, SIGCHLD);
  const auto rethrow = [](const std::exception_ptr& error) { std::rethrow_exception(error); };
  asio::co_spawn(loop, reap_children(&children, &processes), rethrow);
  asio::co_spawn(loop, accept_connections(&loop, door, {processes, relay, folder.get()}), rethrow);
  if (const int failure = send_with_fd(door, "ready", -1); failure != 0) throw file_error("the host's socket", failure);
  loop.run();
}

}  // namespace
}  // namespace sandmoat::guest

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  try {
    if (arguments.size() == 3 && arguments[1] == "supervise") {
      sandmoat::guest::supervise(std::stoi(arguments[2]));
    } else if (arguments.size() == 7 && arguments[1] == "sidecar") {
      sandmoat::guest::run_sidecar(
          {arguments[2], arguments[3], arguments[4], std::stoi(arguments[5]), std::stoi(arguments[6])});
    } else {
      throw std::invalid_argument("usage: sandmoat-guest supervise FD | sidecar NAME FOLDER BROKER FD RELEASE_FD");
    }
  } catch (const std::exception& error) {
    sandmoat::write_all(STDERR_FILENO, std::string("sandmoat-guest: ") + error.what() + "\n");
  }
  return 1;
}
