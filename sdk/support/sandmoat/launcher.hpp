#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/launch_protocol.hpp>
#include <sandmoat/runtime.hpp>

/// The runtime's side of starting a guest and its sidecar, for sandboxes on the host's own machine. The runtime makes
/// the containers, and the launcher does the rest. docs/reference/runtimes.md gives the order of the calls.
namespace sandmoat::launch {

/// The next message on a socket. It is empty if the peer has gone, if `stop` has fired, or after 60 seconds.
Received await_message(const Fd& socket, const std::stop_token& stop);

/// The processes of one sandbox, as the runtime made them. Both methods may be repeated, and called at once.
class Containers : public Interface {
 public:
  /// Kills them all, and returns when they are gone. It must not throw.
  virtual void stop() = 0;
  /// One of them has ended by itself. Stops the rest, and says what happened. It must not throw.
  virtual Loss explain() = 0;
};

/// The sidecar's files, each empty and open for writing.
struct SidecarFiles {
  Fd token;
  Fd bootstrap;
  Fd trust;
};

/// The start of one sandbox. A method that waits returns false if the guest has exited, if `stop` has fired, or after
/// 60 seconds. The runtime then throws, with what the container wrote to stderr.
class Launch : public Interface {
 public:
  /// What `inspect` will show. Until `publish`, the runtime may add to it, as it must to `degraded`.
  virtual Sandbox& sandbox() = 0;
  /// Makes the sandbox known to the launcher, and so to the broker. Call it before any container starts.
  virtual void publish(std::shared_ptr<Containers> containers) = 0;

  /// The guest's end of its socket, for the container to inherit. Keep no copy, or the guest's exit goes unseen.
  virtual Fd take_socket(Container container) = 0;
  /// Likewise for the sidecar's release descriptor, if `await_release` is to be used.
  virtual Fd take_release() = 0;
  /// Writes the sidecar's files, with a new platform token.
  virtual void fill(SidecarFiles files) = 0;

  /// Passes each connection to a listener in the sandbox's network on to the host, under the sandbox's address.
  virtual void serve(Exit exit, Fd listener) = 0;
  /// Waits for the listener of a guest that was started with `opening_exit`, and serves it. The agent's is the gateway,
  /// and the sidecar's is the broker.
  [[nodiscard]] virtual bool await_exit_opened(Container container, const std::stop_token& stop) = 0;
  [[nodiscard]] virtual bool await_ready(Container container, const std::stop_token& stop) = 0;
  /// Waits until the agent's container may start. Only an on-demand sandbox with a sidecar has to wait.
  [[nodiscard]] virtual bool await_release(const std::stop_token& stop) = 0;

  /// Reports the sandbox as lost, once, when this pidfd becomes readable. Call it when the start has succeeded. The
  /// `Containers` must keep the descriptor open.
  virtual void watch(int pidfd) = 0;
};

/// Keeps a runtime's sandboxes, with their addresses, platform tokens and exits. It touches nothing before `start`.
/// The methods that `Runtime` also has keep that contract, so a runtime passes those calls on.
class Launcher {
 public:
  explicit Launcher(Host& host);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Ends all calls to the listener, and then lets go of every sandbox's `Containers`.
  ~Launcher();

  void start(RuntimeListener& listener);
  /// Gives a new sandbox its uid, its address and its sockets. The result must not outlive the launcher.
  std::shared_ptr<Launch> prepare(const SandboxSpec& spec);

  std::optional<Sandbox> inspect(const std::string& name);
  static Pedigree pedigree(const std::string& project, const std::string& name);
  std::optional<TokenReview> review(const std::string& token);
  void assign(const std::string& name, const Labels& labels);
  Fd connect(const std::string& name, Container container);
  /// Closes the sandbox's exits, withdraws its token and stops its containers. It ignores a name that it does not know.
  void remove(const std::string& name);

 private:
  struct Shared;
  class Entry;
  std::unique_ptr<Shared> shared_;
};

}  // namespace sandmoat::launch
