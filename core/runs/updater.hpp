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

 private:
  void resize(RunWriter& run, const Project& project, const Resources& wanted, Time now) const;
  void save_with_deadline(RunWriter& run, const Run& after, Note note) const;

  Parts parts_;
};

}  // namespace sandmoat::core
