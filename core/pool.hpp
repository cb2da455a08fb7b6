#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/projects.hpp"
#include "core/sandboxes.hpp"

namespace sandmoat::core {

/// This host's warm sandboxes. Each is reserved in the store before it is made, so no crash can leak one.
class Pool {
 public:
  struct Parts {
    std::string host_id;
    Host& host;
    Runtime& runtime;
    Store& store;
    Journal& journal;
    Workloads& workloads;
    Executor& executor;
    const CurrentPolicy& policy;
    const Sandboxes& sandboxes;
    Projects& projects;
  };
  explicit Pool(Parts parts) : parts_(std::move(parts)) {}

  struct Warm {
    std::string name;
    std::string gateway;  ///< Where its harness was told to find the gateway.
    Resources resources;
  };
  /// A ready sandbox of the template `built_from`, whose limits can be changed to the run's at once. Nobody else gets
  /// it. It stays the pool's until `hand_over` or `put_back`.
  std::optional<Warm> take(const Run& run, const std::string& built_from);
  /// Forgets a taken sandbox, because the run that names it has been stored, or may have been.
  void hand_over(const std::string& name);
  void put_back(const std::string& name);
  [[nodiscard]] bool owns(const std::string& name);

  /// Replaces what is stale, and fills what is missing. It does not block.
  void tick();
  void lost(const Loss& loss);
  /// Empties the pool for good.
  void shutdown();
  /// Empties the pool until `resume`.
  void pause();
  void resume();

  /// Records that a pooled sandbox which a dead host left has been removed.
  void note_orphan(const Reservation& reservation);

  struct Status {
    std::string project;
    std::string template_name;
    std::int64_t size = 0;
    std::int64_t ready = 0;
    std::string error;  ///< Why the last sandbox did not start or last, until one does.
  };
  /// It reads the store.
  std::vector<Status> status();
  /// How many sandboxes are ready to be claimed. It does not block.
  std::int64_t ready();

 private:
  using Key = std::pair<std::string, std::string>;  // Project and template.
  struct Group {
    std::string built_from;  // Empty while its template is prepared, or if `error` says why nothing can be built.
    SandboxSpec spec;        // With what a run of the project gets if it asks for nothing.
    std::vector<Model> models;
    Prepared prepared;
    Duration start_limit = core::start_limit;
    std::int64_t size = 0;
    int failures = 0;
    Time retry_at;
    std::string error;
  };
  enum class Phase : std::uint8_t { starting, ready, taken };
  struct Member {
    Key key;
    std::string built_from;
    Time since;
    Phase phase = Phase::starting;
    Warm warm;
    std::stop_source starting;
  };
  using Members = std::map<std::string, Member>;

  /// Works out the groups from the policy and the projects. It reads the store.
  void plan();

  // These need the mutex held.
  [[nodiscard]] Group* group_of(const Member& member);
  void restock();
  void back_off(const Member& member, const std::string& error);
  Members::iterator discard(Members::iterator member, const std::string& reason);

  void fill(const std::string& name, const Key& key, const Policy& policy, const Group& wanted,
            const std::stop_token& stop);
  void note(const Key& key, const std::string& name, RunState state, const std::string& reason);
  void warn(const Key& key, const std::string& error);

  Parts parts_;
  std::mutex planning_;  // Taken before `mutex_`.
  std::mutex mutex_;
  bool plan_posted_ = false;
  Time plan_at_;
  std::shared_ptr<const Policy> planned_;
  std::map<Key, Group> groups_;
  Members members_;
  bool stopping_ = false;
  bool paused_ = false;
};

}  // namespace sandmoat::core
