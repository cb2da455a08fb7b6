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

struct SandboxSpec {
  std::string name;  ///< A DNS label that the core never uses twice.
  std::string project;
  Labels labels;
  std::string image;  ///< Empty for the runtime's default. Anything else needs the capability "image".
  Resources resources;
};

struct Sandbox {
  std::string name;
  std::string address;
  Labels labels;
  bool running = false;
  std::vector<std::string> degraded;  ///< The accepted weaker modes that it really runs under.
};

struct Usage {
  Duration cpu{};
  std::int64_t memory_peak = 0;
  std::vector<std::string> limits_reached;  ///< Of "memory", "pids" and "disk".
};

/// Why a sandbox stopped without being asked to.
struct Loss {
  std::string sandbox;
  std::string reason;  ///< The run's `end_reason`: "sandbox_lost", or one that says more, such as "out_of_memory".
  std::string detail;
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
class Runtime : public Plugin {
 public:
  static constexpr const char* kind = "runtime";

  /// Fills in the defaults for `disk` and `pids`, and throws `unsupported` for what it cannot enforce.
  [[nodiscard]] virtual Resources settle(const Resources& wanted) const = 0;
  /// Called once, before all that follows. Until then the plugin touches nothing, as it may only be there for
  /// `config check`. `on_loss` does not block, and must not be called after the plugin is destroyed.
  virtual void start(std::function<void(const Loss&)> on_loss) = 0;

  /// Returns once the guest can be reached. If this throws, or the host dies meanwhile, `remove` follows.
  virtual Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) = 0;
  /// The name of every sandbox that has not been removed, including those of other hosts that share the store.
  virtual std::vector<std::string> list() = 0;
  /// Reads the sandbox afresh. Empty if it is gone.
  virtual std::optional<Sandbox> inspect(const std::string& name) = 0;
  /// Changes CPU and memory in place. If this throws, the old limits hold.
  virtual void resize(const std::string& name, const Resources& resources) = 0;
  virtual std::optional<Usage> usage(const std::string& name) = 0;
  /// Returns when its processes and volumes are gone. May be repeated, and may name what a dead host left.
  virtual void remove(const std::string& name) = 0;
  /// A new stream socket, connected to the guest.
  virtual Fd connect(const std::string& name) = 0;
  /// Checks the machine or cluster, without making a sandbox.
  virtual std::vector<Finding> diagnose() = 0;
};

}  // namespace sandmoat
