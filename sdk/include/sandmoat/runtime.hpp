#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <sandmoat/fd.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

struct Resources {
  std::int64_t cpu_millis = 0;  ///< Thousandths of a core.
  std::int64_t memory = 0;      ///< Bytes.
  std::optional<std::int64_t> disk;
  std::optional<std::int64_t> pids;
  bool operator==(const Resources&) const = default;
};

/// The audience of the platform tokens that sidecars get, and the name in the broker's certificate.
inline constexpr const char* broker_name = "broker.sandmoat.internal";

/// The name in the certificate that hosts show to guests across a network.
inline constexpr const char* host_name = "host.sandmoat.internal";

/// The weaker mode in which a sandbox starts although it could reach `Sandbox::canary`.
inline constexpr const char* unenforced_network = "unenforced-network";

/// What the identity sidecar is given. None of it may be within reach of the agent's container.
struct SidecarSpec {
  /// The agent's container starts only when the sidecar has been attested with this. Empty for a pooled sandbox, whose
  /// containers both start at once.
  std::string bootstrap;
};

/// Where a sandbox runs and how its image is pulled, in Kubernetes' terms. Any of it needs the capability "placement".
struct Placement {
  struct Toleration {
    std::string key;                   ///< Empty for any, as `effect` may be.
    std::optional<std::string> value;  ///< Missing for any.
    std::string effect;
    std::optional<std::int64_t> seconds;
    bool operator==(const Toleration&) const = default;
  };
  std::string runtime_class;
  Labels node_selector;
  std::vector<Toleration> tolerations;
  std::vector<std::string> pull_secrets;
  bool operator==(const Placement&) const = default;
};

/// The most that the core lets a project's sandboxes have together, with one host's pool. What is missing has no bound.
struct Allowance {
  std::optional<std::int64_t> sandboxes;
  std::optional<std::int64_t> cpu_millis;
  std::optional<std::int64_t> memory;
};

/// Where a sandbox has `SandboxSpec::files`, and the one among them with all the CAs that it should trust.
inline constexpr const char* files_folder = "/.sandmoat";
inline constexpr const char* ca_bundle = "support/ca-bundle.pem";

/// A folder of the machine that a sandbox sees read-only. No socket, FIFO or device in it may lead to the machine.
struct Mount {
  std::string source;       ///< An absolute path. It had no link in it when the host checked it.
  std::string destination;  ///< An absolute path in the sandbox, which lies within no other mount.
  bool operator==(const Mount&) const = default;
};

/// What a sandbox is made for. The host asks for more than `run` only of a runtime that offers what cache.hpp has.
enum class SandboxUse : std::uint8_t {
  run,
  fill_layer,   ///< Its home folder starts empty, and will become `SandboxSpec::layer`.
  build_image,  ///< buildah can run in it. Its user is root there, and has no privilege outside it.
};

struct SandboxSpec {
  std::string name;  ///< A DNS label that the core never uses twice.
  std::string project;
  Labels labels;
  std::string image;  ///< Empty for the runtime's default. Anything else needs the capability "image".
  Resources resources;
  Files files;                         ///< Shown read-only. They are public, and do not change while the host runs.
  std::optional<SidecarSpec> sidecar;  ///< With identity on.
  std::string trust;  ///< The certificate of the hosts' CA, as PEM. It is there with a sidecar, and for "remote".
  Placement placement;
  Allowance allowance;
  /// For "durable": when to stop it even if every host is down. Missing for a pooled sandbox, until `assign`.
  std::optional<Time> hard_deadline;
  std::vector<Mount> mounts;  ///< Any needs the capability "mounts".
  std::string image_version;  ///< For an image that was built: as it was given to `ImageCache::add`.
  std::string layer;          ///< What its home folder is to start with, if the runtime has that in its `LayerCache`.
  SandboxUse use = SandboxUse::run;
};

/// Whose a sandbox is, in the platform's terms.
struct Pedigree {
  std::string service_account;
  std::string owner;  ///< The whole chain of owners, as one text.
};

struct Sandbox {
  std::string name;
  std::string uid;  ///< Differs for every sandbox, even for two of one name.
  std::string address;
  std::string gateway;  ///< The IPv4 address and port at which it reaches the gateway, such as "127.0.0.1:15001".
  Pedigree pedigree;
  bool running = false;
  bool deleting = false;
  bool host_network = false;
  bool has_sidecar = false;
  std::vector<std::string> degraded;  ///< The accepted weaker modes that it really runs under.
  Labels labels;
  bool starting = false;  ///< It is not known to be running yet, and may soon be.
  /// On a shared network: an address and port, at the gateway's address, that is known to be listening and that only
  /// the sandbox's own network policy keeps it from. Nothing runs in it until its guest has failed to reach this.
  std::string canary;
  Environment env;  ///< The image's variables. The run's and the host's own are laid over them.
  /// Its image's name. If the runtime can tell the image's digest, `@` and that follow. Empty if it has no image.
  std::string image;
  bool has_layer = false;  ///< Its home folder starts with `SandboxSpec::layer`.
};

/// What the platform says of one of its tokens.
struct TokenReview {
  std::string sandbox;
  std::string uid;
  std::vector<std::string> audiences;
};

enum class Container : std::uint8_t { agent, sidecar };

/// The two exits of a sandbox.
enum class Exit : std::uint8_t { gateway, broker };

struct Usage {
  Duration cpu{};
  std::int64_t memory_peak = 0;
  /// Of "memory", "pids" and "disk", and "machine_memory" for a process that was killed within the sandbox's own limit.
  std::vector<std::string> limits_reached;
};

/// Why a sandbox stopped without being asked to.
struct Loss {
  std::string sandbox;
  std::string reason;  ///< The run's `end_reason`: "sandbox_lost", or one that says more, such as "out_of_memory".
  std::string detail;
};

/// Thrown by `create` where the run's `end_reason` should say more than "start_failed".
class __attribute__((visibility("default"))) StartFailure : public Error {
 public:
  StartFailure(std::string reason, const Error& cause) : Error(cause), reason_(std::move(reason)) {}
  [[nodiscard]] const std::string& reason() const noexcept { return reason_; }

 private:
  std::string reason_;
};

/// None of its methods may be called after the plugin is destroyed. Only `store_id` blocks.
class RuntimeListener : public Interface {
 public:
  virtual void lost(const Loss& loss) = 0;
  /// A sandbox has connected to an exit. Identity rests on `address`, so no sandbox may be able to choose it.
  virtual void connected(Exit exit, Fd connection, const std::string& address) = 0;
  /// As `Store::id`. A runtime must list no sandbox of another store's, since the core would remove it as unowned.
  virtual std::string store_id() = 0;
};

/// One line of `sandmoat doctor`.
struct Finding {
  enum class Verdict : std::uint8_t { ok, degraded, failed };
  std::string subject;
  Verdict verdict = Verdict::ok;
  std::string detail;  ///< Unless ok, this says how to fix it.
};

/// Makes sandboxes, each with the guest program as PID 1 of the agent's container and all four boundaries in place.
/// Where it cannot give a boundary it throws, unless the operator accepted a weaker mode by name.
/// With the capability "durable", sandboxes outlive their host, and another host takes their runs over.
/// With "identity", it gives a sandbox the sidecar that `SandboxSpec::sidecar` asks for.
/// With "remote", they are on other machines: `SandboxSpec::files` are copied, and `connect` crosses a network.
class Runtime : public Plugin {
 public:
  static constexpr const char* kind = "runtime";

  /// Fills in the defaults for `disk` and `pids`, and throws `unsupported` for what it cannot enforce.
  [[nodiscard]] virtual Resources settle(const Resources& wanted) const = 0;
  /// Called once, before all that follows. Until then the plugin touches nothing, as it may only be there for
  /// `config check`.
  virtual void start(RuntimeListener& listener) = 0;

  /// Gets an image ahead of `create`, which has a time limit, and tells `progress` of it line by line. It is silent if
  /// the image is there. It may be repeated, and `create` must work without it.
  virtual void fetch(const std::string& /*image*/, const std::function<void(std::string_view)>& /*progress*/,
                     const std::stop_token& /*stop*/) {}
  /// Returns once the guest can be reached; `inspect` and `review` must work before that, for the sidecar.
  /// If this throws, or the host dies meanwhile, `remove` follows.
  virtual Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) = 0;
  /// The name of every sandbox that has not been removed, including those of other hosts that share the store.
  virtual std::vector<std::string> list() = 0;
  /// Reads the sandbox afresh. Empty if it is gone.
  virtual std::optional<Sandbox> inspect(const std::string& name) = 0;
  /// What `inspect` shows for a sandbox of this name that this runtime made, and nobody has tampered with.
  virtual Pedigree pedigree(const std::string& project, const std::string& name) = 0;
  /// Empty unless the platform issued the token and it has not expired.
  virtual std::optional<TokenReview> review(const std::string& token) = 0;
  /// Gives a pooled sandbox its run's labels, and its `SandboxSpec::hard_deadline`. Throws if a boundary no longer
  /// holds.
  virtual void assign(const std::string& name, const Labels& labels, std::optional<Time> hard_deadline) = 0;
  /// Changes CPU and memory in place. If this throws, the old limits hold. May be repeated.
  virtual void resize(const std::string& name, const Resources& resources) = 0;
  /// Comes before a resize, since the project's allowance may have grown since the last `create`.
  virtual void set_allowance(const std::string& /*project*/, const Allowance& /*allowance*/) {}
  /// Empty if it cannot tell. The guest's own figures are then used.
  virtual std::optional<Usage> usage(const std::string& name) = 0;
  /// Returns when its processes and volumes are gone. May be repeated, and may name what a dead host left.
  /// It is no `Loss`.
  virtual void remove(const std::string& name) = 0;
  /// A new stream socket, connected to the guest program in that container. For "remote" it is a TCP socket that
  /// may still be connecting, and the host adds TLS. It does not wait for the sandbox.
  virtual Fd connect(const std::string& name, Container container) = 0;
  /// Checks the machine or cluster, without making a sandbox.
  virtual std::vector<Finding> diagnose() = 0;
};

/// What a runtime offers through `query` if it can keep a deadline while its host is suspended.
class DeadlineKeeper : public Interface {
 public:
  static constexpr const char* name = "deadline-keeper/1";

  /// Soon after `deadline`, the sandbox's processes are killed, and its guest and files stay. Each call replaces the
  /// last. It does not block, and does nothing for a sandbox that is gone.
  virtual void set_deadline(const std::string& sandbox, Time deadline) = 0;
};

/// What a runtime offers through `query` if its sandboxes share one machine's memory. It works before `start`.
class MemoryCapacity : public Interface {
 public:
  static constexpr const char* name = "memory-capacity/1";

  /// The largest `Resources::memory` that one sandbox could use.
  [[nodiscard]] virtual std::int64_t most_memory() const = 0;
  /// Throws `unsupported`, with the cause, if `memory` is more than that.
  virtual void require_memory(std::int64_t memory) const = 0;
};

}  // namespace sandmoat
