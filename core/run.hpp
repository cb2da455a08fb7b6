#pragma once

#include <optional>
#include <string>
#include <vector>

#include <sandmoat/rules.hpp>
#include <sandmoat/runtime.hpp>
#include <sandmoat/store.hpp>

#include "core/lifecycle.hpp"
#include "core/policy.hpp"

namespace sandmoat::core {

namespace end_reason {
inline constexpr const char* requested = "requested";
inline constexpr const char* deadline = "deadline";
inline constexpr const char* idle = "idle";
inline constexpr const char* identity_lapsed = "identity_lapsed";
inline constexpr const char* sandbox_lost = "sandbox_lost";
inline constexpr const char* start_failed = "start_failed";
inline constexpr const char* guest_unresponsive = "guest_unresponsive";
inline constexpr const char* host_lost = "host_lost";
inline constexpr const char* host_stopped = "host_stopped";
}  // namespace end_reason

/// The actor of what no caller asked for.
inline constexpr const char* host_actor = "host";

struct Ending {
  std::string reason;
  std::string detail;
  std::string code = code::run_ended;  ///< What a caller who was waiting for the run to start is told.
  std::string actor = host_actor;
};

/// Where a run's sandbox came from.
enum class Source : std::uint8_t { on_demand, pool };

inline constexpr std::array<std::string_view, 2> source_names{"on_demand", "pool"};
constexpr std::string_view name_of(Source source) { return source_names.at(static_cast<std::size_t>(source)); }

/// How a run's last foreground command or turn ended.
enum class Outcome : std::uint8_t { none, succeeded, failed };

inline constexpr std::array<std::string_view, 3> outcome_names{"none", "succeeded", "failed"};

constexpr std::string_view name_of(Outcome outcome) { return outcome_names.at(static_cast<std::size_t>(outcome)); }

/// The snapshot that a run starts from.
struct StartingPoint {
  std::string snapshot;  ///< Its id. Empty for none.
  std::string image;     ///< That of the run which saved it.
  Time files_since;      ///< As `files_since` gave it for that run.
};

/// The snapshot that is saved when a run ends.
struct Saving {
  std::string name;      ///< Empty if none is wanted.
  std::string snapshot;  ///< Its id, once it is saved.
  std::string error;     ///< Why it was not.
  /// After a failure, the sandbox stays until then, so that the save can be tried again.
  std::optional<Time> held_until;

  [[nodiscard]] bool is_due() const { return !name.empty() && snapshot.empty() && error.empty(); }
};

/// A credential that a caller gave for one run.
struct OwnCredential {
  std::string name;
  std::vector<Rule> hosts;
  std::string header;
  bool plain_http = false;
  std::string sealed;  ///< Its value. No record of a run that has ended has it.
  bool operator==(const OwnCredential&) const = default;
};

/// The record of one run. It holds the names of the run's variables, and never their values.
struct Run {
  std::string id;
  std::string project;
  std::string task;
  std::string agent;
  std::string template_name;
  std::string harness;

  Labels labels;
  std::vector<std::string> env;
  Resources resources;
  std::vector<Rule> allow;
  std::vector<Rule> template_allow;      ///< As it was when the run was made.
  bool ask_hosts = false;                ///< A person is asked about each host that it may not reach yet.
  std::vector<HostPort> declined;        ///< Those that were not approved, which are not asked about again.
  std::vector<std::string> credentials;  ///< Those of the configuration.
  std::vector<OwnCredential> own_credentials;
  std::string model;
  std::optional<std::int64_t> max_tokens;
  ServiceGrants services;
  ToolPolicy tools;
  ToolPolicy template_tools;  ///< The stricter of the two decides.
  StartingPoint from;
  std::int64_t keep_output = 0;  ///< As `StoragePolicy` had it when the run was made.
  bool identity = false;         ///< It is known by an epoch, and not by a key.
  bool embedded = false;         ///< It is of no use without the host that made it.
  std::string created_by;
  Time created_at;
  Time expires_at;
  std::optional<Time> latest_expiry;  ///< The platform stops its sandbox soon after this, which cannot be put off.

  std::string host;
  RunState state;
  Source source = Source::on_demand;
  std::string sandbox;
  std::string address;
  std::string image;  ///< As in `Sandbox`.
  std::string key_hash;
  std::string harness_state;
  std::string guest_key;  ///< The hash of the key that its guest showed first, across a network.
  std::vector<std::string> degraded;
  Usage usage;
  Tokens tokens;  ///< Any host adds to these, so they are up to date only in a run just read from the store.
  std::optional<Ending> ending;
  std::optional<Time> ended_at;
  Saving saving;
  Outcome outcome = Outcome::none;
};

RunRecord to_record(const Run& run);
Run from_record(const RunRecord& record);

/// No file was copied into the run, or into the runs that it carries on from, before this.
inline Time files_since(const Run& run) { return run.from.snapshot.empty() ? run.created_at : run.from.files_since; }

/// Whether its outcome says so, or it could not be started.
bool has_failed(const Run& run);

inline Error no_such_run(const std::string& id) { return {code::not_found, "there is no run '" + id + "'"}; }

/// The error for work that is asked of a run in a state that takes none.
Error cannot_work(const Run& run);

}  // namespace sandmoat::core
