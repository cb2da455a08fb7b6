#pragma once

#include <string>

#include "core/runs.hpp"
#include "host/sandbox/guest_client.hpp"

namespace sandmoat::host {

/// What the commands and turns of one run work with.
struct RunContext {
  std::string project;
  std::string id;
  GuestClient& guest;
  core::Runs& runs;
  core::Journal& journal;
  core::Executor& executor;

  void record(core::Note note) const { journal.append(project, id, std::move(note)); }
};

}  // namespace sandmoat::host
