#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/ports.hpp"

namespace sandmoat::core {

/// The projects of the configuration and of the store, and their keys. Each change is an event.
class Projects {
 public:
  static constexpr std::size_t max_projects = 10'000;
  static constexpr std::size_t max_keys = 1000;

  explicit Projects(const Parts& parts) : parts_(parts) {}

  std::optional<Project> find(const std::string& id);
  /// Throws `not_found`.
  Project require(const std::string& id);
  std::vector<Project> list();

  void create(const Project& project, const std::string& actor);
  /// `change` may be called again if another caller changed the project meanwhile.
  Project update(const std::string& id, const std::function<void(Project&)>& change, const std::string& actor);
  void remove(const std::string& id, const std::string& actor);

  struct NewKey {
    KeyRecord record;
    std::string secret;  ///< Only its hash is kept.
  };
  NewKey create_key(const std::string& project, const std::string& name, std::optional<Time> expires_at,
                    const std::string& actor);
  void revoke_key(const std::string& project, const std::string& id, const std::string& actor);
  /// Empty unless the key is known, has not expired, and its project exists.
  std::optional<KeyRecord> authenticate(const std::string& secret);

 private:
  void revoke_keys(const std::string& project, const std::string& actor);
  std::string stored_document(const std::string& id);
  bool swap(const ProjectRecord& project, const std::string& expected, Note note);

  const Parts& parts_;
};

/// A project as the API and its events show it.
nlohmann::ordered_json describe(const Project& project);

}  // namespace sandmoat::core
