#pragma once

#include "core/admission.hpp"
#include "core/projects.hpp"
#include "core/runs/writer.hpp"

namespace sandmoat::core {

/// Changes the limits, the deadline and the allowed hosts of a living run.
class Updater {
 public:
  struct Parts {
    Clock& clock;
    Runtime& runtime;
    const CurrentPolicy& policy;
    const Sandboxes& sandboxes;
    Projects& projects;
    Callers& callers;
    const RunWriter::Parts& writing;
  };
  explicit Updater(const Parts& parts) : parts_(parts) {}

  /// Returns the run as it is after the change.
  [[nodiscard]] Run update(const DrivenRun::Ptr& driven, const Change& change, const std::string& actor) const;
  /// What `update` would make of the run. Throws as that would if the change is not allowed.
  [[nodiscard]] Run preview(const Run& before, const Change& change) const;

 private:
  [[nodiscard]] Project project_of(const Run& run) const;
  [[nodiscard]] Run changed(const Run& before, const Change& change, const Project& project, Time now) const;
  void resize(RunWriter& run, const Project& project, const Resources& wanted, Time now) const;
  void save_with_deadline(RunWriter& run, const Run& after, Note note) const;

  Parts parts_;
};

}  // namespace sandmoat::core
