#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/egress.hpp>
#include <sandmoat/harness.hpp>
#include <sandmoat/runtime.hpp>

namespace sandmoat::core {

inline constexpr const char* default_name = "default";
inline constexpr std::chrono::hours longest_life{48};
inline constexpr std::chrono::hours longest_key_life{24};
/// How long a sandbox may take to start and be attested.
inline constexpr std::chrono::seconds start_limit{65};

/// Limits as a template, a ceiling, a request or a change gives them: any may be missing.
struct Limits {
  std::optional<std::int64_t> cpu_millis;
  std::optional<std::int64_t> memory;
  std::optional<std::int64_t> disk;
  std::optional<std::int64_t> pids;
  std::optional<Duration> deadline;
};

/// Calls `each(name, member...)` for the same member of all of `limits`.
void for_each_limit(const auto& each, auto&... limits) {
  each("cpu", limits.cpu_millis...);
  each("memory", limits.memory...);
  each("disk", limits.disk...);
  each("pids", limits.pids...);
  each("deadline", limits.deadline...);
}

enum class ToolAction : std::uint8_t { allow, ask, deny };  ///< From the most lenient to the strictest.

/// Records and replies have an action's name. One that this release does not know is read as `deny`.
void to_json(nlohmann::ordered_json& name, ToolAction action);
void from_json(const nlohmann::ordered_json& name, ToolAction& action);

/// By the name of a tool, or by `*` for all others.
using ToolPolicy = std::map<std::string, ToolAction>;

/// For a service that people grant by a key of its own, the words that messages use in place of the general ones.
struct GrantWording {
  std::string plugin;  ///< To suggest when no service is at the route.
  /// Names what was asked for above `ceiling.ROUTE`. It returns nothing for a value which that key cannot bound.
  std::function<std::string(const GrantValues& excess)> excess;
  std::string upstream;    ///< The word for an upstream. Its plural is the table that configures them.
  std::string operations;  ///< The key of that table which lists an upstream's operations.
};

struct HarnessTraits {
  bool uses_model = false;
  std::vector<std::string> tools;
  Files files;
  HarnessProfile profile;
};

/// Encrypts what the store must not be able to read, under a key that the replicas share and the store lacks.
class Sealer : public Interface {
 public:
  [[nodiscard]] virtual std::string seal(std::string_view context, std::string_view secret) = 0;
  /// Empty unless `seal` made that text, for the same context and with the same key.
  [[nodiscard]] virtual std::optional<std::string> unseal(std::string_view context, std::string_view sealed) = 0;
};

/// What is done once for a template, so that its runs start from the result.
struct Setup {
  std::vector<std::string> scripts;
  std::vector<Rule> allow;    ///< For the scripts, and for the steps of a Containerfile.
  std::vector<Mount> mounts;  ///< The template's own, without those that a command adds for its run.
  Duration timeout = std::chrono::minutes(30);
  std::optional<std::int64_t> build_disk;
};

struct Template {
  std::string image;
  std::string harness;
  Environment env;
  Limits limits;
  std::vector<Rule> allow;
  ToolPolicy tools;
  Placement placement;
  ServiceGrants services;  ///< Its runs have these whatever their project's ceiling says, as they have `allow`.
  std::vector<Mount> mounts;
  std::vector<std::string> path;  ///< Folders to search for programs before those of the image's PATH.
  bool builds_image = false;      ///< `image` is the path of a Containerfile.
  Setup setup;
};

/// Bounds on a project's runs together. What is missing is not bounded.
struct Quota {
  std::optional<std::int64_t> runs;
  std::optional<std::int64_t> runs_per_hour;
  std::optional<std::int64_t> cpu_millis;
  std::optional<std::int64_t> memory;
  std::optional<std::int64_t> tokens_per_run;
  std::optional<std::int64_t> tokens_per_day;
  std::optional<std::int64_t> storage;  ///< Bytes of snapshots and kept results. Missing for `StoragePolicy::quota`.
  std::map<std::string, std::int64_t> services;  ///< By route. Each service counts and enforces its own.
};

/// What one run of a project may ask for. A limit that is missing stays at the template's.
struct Ceiling {
  std::vector<std::string> templates{default_name};
  Limits limits;
  std::vector<Rule> allow;
  std::vector<std::string> credentials;
  std::vector<std::string> models;
  ServiceGrants services;
};

struct Project {
  std::string id;
  Quota quota;
  std::optional<Ceiling> ceiling;  ///< Only `default` can be without, and may then ask for anything.
  bool declared = false;           ///< In the configuration, and so read-only in the API.
};

struct IdentityPolicy {
  bool enabled = false;
  Duration cache = std::chrono::seconds(2);
  Duration lease = std::chrono::seconds(600);
  bool operator==(const IdentityPolicy&) const = default;
};

struct PoolPolicy {
  std::int64_t size = 0;  ///< 0 when the pool is off.
  std::vector<std::string> projects;
};

struct StoragePolicy {
  std::int64_t quota = 50 * GiB;  ///< For a project that has none of its own.
  /// How long a snapshot stays once two newer ones have its name.
  Duration keep_replaced = std::chrono::days(7);
  std::int64_t keep_output = 256 * KiB;  ///< Of the end of each of a command's streams.
  Duration keep_artifacts = std::chrono::hours(24);
};

/// What the operator has decided.
struct Policy {
  std::map<std::string, Template> templates;
  std::map<std::string, Project> projects;
  std::map<std::string, Credential> credentials;
  std::map<std::string, Model> models;
  std::map<std::string, GrantDeclaration> services;                  ///< Those that this host has, by route.
  std::map<std::string, std::map<std::string, Upstream>> upstreams;  ///< By their service's route, then by name.
  std::map<std::string, GrantWording> short_routes;  ///< The routes that are not `services/NAME`, in use or not.
  /// Why a secret could not be read or has expired, by its table, such as "models.default". No run gets that grant.
  std::map<std::string, std::string> unreadable;
  std::vector<HostPort> inspected;  ///< These two are as in `Grants`.
  std::int64_t max_inspected_body = 0;
  IdentityPolicy identity;
  std::string trust;      ///< As in `SandboxSpec`.
  bool durable = false;   ///< The runtime has that capability.
  bool remote = false;    ///< Likewise. Its sandboxes then take about as long to resize as to make.
  bool embedded = false;  ///< This host serves one command, and nobody else can drive its runs.
  Files files;            ///< For every sandbox. A path changes when its contents do.
  std::map<std::string, HarnessTraits> harnesses;
  Sealer* sealer = nullptr;  ///< It lasts as long as the host. Null where a policy is only being checked.
  PoolPolicy pool;
  StoragePolicy storage;
  std::optional<Duration> idle_timeout;
  Duration approval_timeout = std::chrono::minutes(5);
  std::optional<Duration> retention;  ///< Empty unless the configuration names one.
  bool prunes = true;                 ///< Whether this host deletes old records.

  [[nodiscard]] HarnessTraits harness_of(const Template& base) const {
    const auto found = harnesses.find(base.harness);
    return found == harnesses.end() ? HarnessTraits() : found->second;
  }
};

/// The policy in force. A reload replaces it whole, and each decision reads one version of it.
class CurrentPolicy {
 public:
  [[nodiscard]] std::shared_ptr<const Policy> get() const {
    const std::scoped_lock lock(mutex_);
    return policy_;
  }
  std::shared_ptr<const Policy> operator->() const { return get(); }
  void set(Policy policy) {
    const std::scoped_lock lock(mutex_);
    policy_ = std::make_shared<const Policy>(std::move(policy));
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Policy> policy_ = std::make_shared<const Policy>();
};

}  // namespace sandmoat::core
