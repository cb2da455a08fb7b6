#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/auth.hpp>

#include "core/events.hpp"
#include "core/ports.hpp"
#include "core/revocations.hpp"

namespace sandmoat::core {

/// A project in bytes, cores and seconds. Its quotas and grants of services are as they are stored.
nlohmann::ordered_json project_as_json(const Project& project);

AccessRole role_of(const KeyRecord& key);
/// Whether it has the form of a project's key.
bool is_project_key(std::string_view secret);

/// The projects of the configuration and of the store, and their keys. Each change is an event.
class Projects {
 public:
  struct Parts {
    Host& host;
    Store& store;
    Journal& journal;
    Executor& executor;
    const CurrentPolicy& policy;
  };
  static constexpr std::int64_t max_projects = 10'000;
  static constexpr std::size_t max_keys = 1000;

  explicit Projects(const Parts& parts, ProjectPresenter present = project_as_json)
      : parts_(parts), present_(present) {}

  std::optional<Project> find(const std::string& id);
  /// Throws `not_found`.
  Project require(const std::string& id);
  /// At most `limit` projects in the order of their ids, after the first `offset`.
  std::vector<Project> list(std::int64_t offset, std::int64_t limit);

  Project create(Project project, const std::string& actor);
  /// `change` may be called again if another caller changed the project meanwhile.
  Project update(const std::string& id, const std::function<void(Project&)>& change, const std::string& actor);
  void remove(const std::string& id, const std::string& actor);

  /// Where the project's own records start. Its keys see nothing of an earlier project that had its name.
  ProjectStart start_of(const std::string& project);
  /// A name for the project that no earlier project had.
  std::string unique_name(const std::string& project);
  /// The project whose own run it is. Empty if there is no such run, or it is that of an earlier project.
  std::string owner_of(const std::string& run);
  /// Throws `forbidden` for a run that has outlived its project, if that project's name has been used again.
  void require_not_replaced(const std::string& project, const std::string& run);
  /// The project's own runs among those that `query` finds.
  std::vector<RunRecord> own_runs(const RunQuery& query);

  struct NewKey {
    KeyRecord record;
    std::string secret;  ///< Only its hash is kept.
  };
  /// `role` is not `admin`.
  NewKey create_key(const std::string& project, const std::string& name, AccessRole role,
                    std::optional<Time> expires_at, const std::string& actor);
  Revocations& revocations() { return revocations_; }
  /// Empty unless the key is known, has not expired, and its project exists.
  std::optional<KeyRecord> authenticate(const std::string& secret);

 private:
  /// The ids of the projects that exist whether or not they are stored: the declared ones, and `default`.
  [[nodiscard]] std::vector<std::string> built_in() const;
  /// Deletes the project, if it is stored as `expected`, with its keys.
  bool erase(const std::string& id, const std::string& expected, const std::string& actor);
  std::string stored_document(const std::string& id);
  bool swap(const ProjectRecord& project, const std::string& expected, std::vector<Note> notes);

  Parts parts_;
  ProjectPresenter present_;
  Revocations revocations_{{parts_.store, parts_.journal, parts_.executor, parts_.policy}};
};

}  // namespace sandmoat::core
