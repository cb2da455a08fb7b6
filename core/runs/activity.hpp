#pragma once

#include <sandmoat/scope_guard.hpp>

#include "core/runs/stopper.hpp"

namespace sandmoat::core {

/// Keeps track of what runs are used for: their work, its notes, and what they consume. `Runs` documents the methods.
class Activity {
 public:
  struct Parts {
    Host& host;
    Journal& journal;
    RunTable& table;
    const RunWriter::Parts& writing;
    const Stopper& stopper;
  };
  explicit Activity(const Parts& parts) : parts_(parts) {}

  ScopeGuard use(const std::string& id) const;
  void begin_work(const std::string& id, Note note) const;
  void finish_work(const std::string& id, Outcome outcome) const;
  void record_finish(const std::string& id, Note note) const;
  void try_record(const std::string& id, Note note) const;
  void save_usage() const;

 private:
  Parts parts_;
};

}  // namespace sandmoat::core
