#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/launcher.hpp>

#include "addresses.hpp"
#include "tokens.hpp"
#include "watcher.hpp"

namespace sandmoat::launch {
namespace {

constexpr int start_limit_ms = 60'000;

void overwrite(const Fd& file, std::string_view text) {
  if (::pwrite(file.get(), text.data(), text.size(), 0) != std::ssize(text)) {
    checked(-1, "cannot write for the sidecar");
  }
}

// A socket between the runtime and one container.
struct Sockets {
  Sockets() { std::tie(ours, theirs) = socket_pair(SOCK_SEQPACKET); }
  Fd ours;
  Fd theirs;
};

}  // namespace

Received await_message(const Fd& socket, const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [&] { ::shutdown(socket.get(), SHUT_RDWR); });
  return wait_for(socket.get(), POLLIN, start_limit_ms) ? receive_with_fd(socket.get()) : Received();
}

struct Launcher::Shared {
  explicit Shared(Host& from) : host(from), tokens(from) {}

  std::shared_ptr<Entry> find(const std::string& name) {
    const std::scoped_lock lock(mutex);
    const auto found = entries.find(name);
    return found == entries.end() ? nullptr : found->second;
  }

  std::shared_ptr<Entry> require(const std::string& name) {
    if (auto entry = find(name)) return entry;
    throw Error(code::sandbox_failed, "the sandbox " + name + " is gone");
  }

  Host& host;
  RuntimeListener* listener = nullptr;
  std::unique_ptr<Addresses> addresses;
  Tokens tokens;
  Watcher watcher;
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Entry>> entries;  // They use the members above, so they are destroyed first.
};

class Launcher::Entry : public Launch, public std::enable_shared_from_this<Entry> {
 public:
  Entry(Shared& shared, const SandboxSpec& spec)
      : shared_(shared), bootstrap_(spec.sidecar ? spec.sidecar->bootstrap : ""), trust_(spec.trust) {
    sandbox_.name = spec.name;
    sandbox_.uid = random_hex();
    sandbox_.gateway = "127.0.0.1:" + std::to_string(gateway_port);
    sandbox_.pedigree = pedigree(spec.project, spec.name);
    sandbox_.running = true;
    sandbox_.has_sidecar = spec.sidecar.has_value();
    sandbox_.labels = spec.labels;
    sandbox_.address = shared.addresses->take();
    reservation_ = ScopeGuard([&shared, address = sandbox_.address] { shared.addresses->give_back(address); });
  }

  Sandbox& sandbox() override { return sandbox_; }

  void publish(std::shared_ptr<Containers> containers) override {
    containers_ = std::move(containers);
    const std::scoped_lock lock(shared_.mutex);
    shared_.entries.emplace(sandbox_.name, shared_from_this());
  }

  Fd take_socket(Container container) override { return std::move(sockets_of(container).theirs); }

  Fd take_release() override {
    Sockets sockets;
    released_ = std::move(sockets.ours);
    return std::move(sockets.theirs);
  }

  void fill(SidecarFiles files) override {
    overwrite(files.bootstrap, bootstrap_);
    overwrite(files.trust, trust_);
    const std::scoped_lock lock(mutex_);
    token_ = std::move(files.token);
    overwrite(token_, shared_.tokens.issue(sandbox_));
  }

  // The address comes from the listener. Inside, a process can give its socket any loopback address that it likes.
  void serve(Exit exit, Fd listener) override {
    const std::scoped_lock lock(mutex_);
    watches_.push_back(shared_.watcher.accept(std::move(listener),
                                              [host = shared_.listener, exit, address = sandbox_.address](Fd caller) {
                                                host->connected(exit, std::move(caller), address);
                                              }));
  }

  bool await_exit_opened(Container container, const std::stop_token& stop) override {
    Received received = await_message(sockets_of(container).ours, stop);
    if (received.message != exit_message || !received.fd) return false;
    serve(container == Container::agent ? Exit::gateway : Exit::broker, std::move(received.fd));
    return true;
  }

  bool await_ready(Container container, const std::stop_token& stop) override {
    return await_message(sockets_of(container).ours, stop).message == ready_message;
  }

  bool await_release(const std::stop_token& stop) override {
    return bootstrap_.empty() || (released_ && await_message(released_, stop).message == release_message);
  }

  void watch(int pidfd) override {
    const std::scoped_lock lock(mutex_);
    pidfds_.push_back(pidfd);
    watches_.push_back(shared_.watcher.once(pidfd, [&shared = shared_, name = sandbox_.name] {
      const auto entry = shared.find(name);
      if (entry && !entry->lost_.exchange(true)) shared.listener->lost(entry->containers_->explain());
    }));
  }

  Sandbox inspect() {
    const std::scoped_lock lock(mutex_);
    Sandbox now = sandbox_;
    now.running = !ended_ && std::ranges::none_of(pidfds_, [](int pidfd) { return wait_for(pidfd, POLLIN, 0); });
    return now;
  }

  void assign(const Labels& labels) {
    const std::scoped_lock lock(mutex_);
    sandbox_.labels = labels;
  }

  Fd connect(Container container) {
    if (container == Container::sidecar) {
      const std::scoped_lock lock(mutex_);
      if (!token_) throw Error(code::sandbox_failed, "the sandbox " + sandbox_.name + " has no sidecar");
      // A pooled sidecar needs its token only now, and may have waited for longer than a token lasts.
      overwrite(token_, shared_.tokens.issue(sandbox_));
    }
    const int socket = sockets_of(container).ours.get();
    auto [ours, theirs] = socket_pair(SOCK_STREAM);
    int failure = send_with_fd(socket, connection_message, theirs.get(), MSG_DONTWAIT);
    if (failure == EAGAIN && wait_for(socket, POLLOUT, 1000)) {
      failure = send_with_fd(socket, connection_message, theirs.get(), MSG_DONTWAIT);
    }
    if (failure != 0) throw Error(code::sandbox_failed, "cannot reach the sandbox: " + errno_text(failure));
    return std::move(ours);
  }

  // The address is given back last, so that no connection of this sandbox's can pass for its next owner's.
  void end() {
    {
      const std::scoped_lock lock(mutex_);
      ended_ = true;
      watches_.clear();
      token_.reset();
      shared_.tokens.withdraw(sandbox_.name);
    }
    containers_->stop();
    reservation_.reset();
  }

 private:
  Sockets& sockets_of(Container container) { return container == Container::agent ? agent_ : sidecar_; }

  Shared& shared_;
  std::string bootstrap_;
  std::string trust_;
  ScopeGuard reservation_;
  Sockets agent_;
  Sockets sidecar_;
  Fd released_;
  std::shared_ptr<Containers> containers_;
  std::atomic<bool> lost_ = false;
  std::mutex mutex_;  // For the labels of `sandbox_`, and the members after it.
  Sandbox sandbox_;
  bool ended_ = false;
  Fd token_;
  std::vector<int> pidfds_;
  std::vector<Watcher::Watch> watches_;
};

Launcher::Launcher(Host& host) : shared_(std::make_unique<Shared>(host)) {}

Launcher::~Launcher() { shared_->watcher.stop(); }

void Launcher::start(RuntimeListener& listener) {
  shared_->listener = &listener;
  shared_->addresses = std::make_unique<Addresses>(shared_->host.state_dir());
  shared_->watcher.start();
}

std::shared_ptr<Launch> Launcher::prepare(const SandboxSpec& spec) { return std::make_shared<Entry>(*shared_, spec); }

std::optional<Sandbox> Launcher::inspect(const std::string& name) {
  const auto entry = shared_->find(name);
  if (!entry) return std::nullopt;
  return entry->inspect();
}

Pedigree Launcher::pedigree(const std::string& project, const std::string& name) {
  return {"sandmoat-" + project, "holder/" + name};
}

std::optional<TokenReview> Launcher::review(const std::string& token) { return shared_->tokens.review(token); }

void Launcher::assign(const std::string& name, const Labels& labels) { shared_->require(name)->assign(labels); }

Fd Launcher::connect(const std::string& name, Container container) {
  return shared_->require(name)->connect(container);
}

void Launcher::remove(const std::string& name) {
  std::unique_lock lock(shared_->mutex);
  const auto found = shared_->entries.extract(name);
  lock.unlock();
  if (found) found.mapped()->end();
}

}  // namespace sandmoat::launch
