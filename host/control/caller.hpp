#pragma once

#include <optional>
#include <string>
#include <vector>

#include <sandmoat/auth.hpp>

namespace sandmoat::host {

/// Who makes a call, and what they may do.
struct Caller {
  std::string actor;
  std::vector<RoleBinding> roles;
  bool operator==(const Caller&) const = default;

  static Caller admin(std::string actor) { return {std::move(actor), {{AccessRole::admin}}}; }

  [[nodiscard]] bool is_admin() const;
  [[nodiscard]] bool reads_metrics() const;
  /// Whether they may read the project's records.
  [[nodiscard]] bool sees(const std::string& project) const;
  /// Whether they may also make its runs, work in them, and change what it keeps.
  [[nodiscard]] bool works_in(const std::string& project) const;
  /// Whether they see every project, with the events of the server itself and the records of deleted projects.
  [[nodiscard]] bool sees_all() const { return sees(every_project); }

  /// The projects that their roles name, in order. It says nothing about one who `sees_all`.
  [[nodiscard]] std::vector<std::string> named_projects() const;
  /// Empty unless they see exactly one.
  [[nodiscard]] std::string only_project() const;
  /// The project that they mean where they name none. Throws if that is not clear.
  [[nodiscard]] std::string usual_project() const;

  // These throw `forbidden`, and say what the caller's role is for.
  void require_some_project() const;
  void require_to_see(const std::string& project) const;
  void require_to_work_in(const std::string& project) const;
};

}  // namespace sandmoat::host
