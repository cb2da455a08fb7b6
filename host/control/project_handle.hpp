#pragma once

#include <map>

#include "core/drain.hpp"
#include "core/projects.hpp"
#include "host/control/caller.hpp"
#include "host/control/page.hpp"
#include "host/control/snapshots.hpp"

namespace sandmoat::host {

struct ControlParts;
class Control;

struct UsableTemplate {
  std::string name;
  std::string harness;
};

/// A project that the caller may see. Only `Control` makes one. If it does not exist, the calls throw `not_found`.
class ProjectHandle {
 public:
  /// Throws `forbidden` if the caller is a viewer. Every call that changes something does so too.
  void require_to_work() const { caller_.require_to_work_in(id_); }

  [[nodiscard]] core::Project get() const;
  /// Those that its ceiling lets it use.
  [[nodiscard]] Page<UsableTemplate> templates(const PageRequest& page) const;
  /// Has the drive's service answer as it would a sandbox with the whole drive. It blocks for as long as that takes.
  [[nodiscard]] HttpResponse call_drive(const HttpRequest& request) const;
  /// Makes a snapshot from a tar file. It blocks until it has read that.
  [[nodiscard]] Snapshot import_snapshot(const SnapshotRequest& request, Reader& tar,
                                         const std::stop_token& stop) const;

 private:
  friend Control;
  ProjectHandle(ControlParts& parts, Caller caller, std::string id)
      : parts_(parts), caller_(std::move(caller)), id_(std::move(id)) {}

  ControlParts& parts_;
  Caller caller_;
  std::string id_;
};

/// What only an administrator may do. Only `Control` makes one.
class Administration {
 public:
  [[nodiscard]] const std::string& actor() const { return actor_; }

  /// The services that this host has, by the names that a ceiling gives them.
  [[nodiscard]] std::vector<std::string> service_names() const;
  /// Returns the project as it was stored.
  core::Project create_project(const core::Project& project) const;  // NOLINT(modernize-use-nodiscard)
  /// `change` may be called again if another caller changed the project meanwhile.
  [[nodiscard]] core::Project update_project(const std::string& id,
                                             const std::function<void(core::Project&)>& change) const;
  /// Refused while it has runs, snapshots, or data in a service.
  void delete_project(const std::string& id) const;

  [[nodiscard]] core::Projects::NewKey create_key(const std::string& project, const std::string& name, AccessRole role,
                                                  std::optional<Time> expires_at) const;
  [[nodiscard]] Page<KeyRecord> keys(const std::string& project, const PageRequest& page) const;
  void revoke_key(const std::string& project, const std::string& id) const;

  // These are about this host alone, and do not block.
  void start_drain(Duration timeout) const;
  void cancel_drain() const;
  [[nodiscard]] core::DrainStatus drain_status() const;

 private:
  friend Control;
  Administration(ControlParts& parts, std::string actor) : parts_(parts), actor_(std::move(actor)) {}

  ControlParts& parts_;
  std::string actor_;
};

}  // namespace sandmoat::host
