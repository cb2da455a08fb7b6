#pragma once

#include <string_view>
#include <variant>

#include <sandmoat/egress.hpp>

#include "core/admission.hpp"
#include "core/journal.hpp"

/// The events that the core writes. docs/reference/events.md lists them, and events.cpp has their stored form.
namespace sandmoat::core {

struct StateEntered {
  static constexpr std::string_view type = "state";
  State state;
  std::string end_reason;  ///< Empty until the run is revoked.
};

struct RunUpdated {
  static constexpr std::string_view type = "run.updated";
  Change change;
};

struct RunTakenOver {
  static constexpr std::string_view type = "run.taken_over";
};

struct SaveFailed {
  static constexpr std::string_view type = "snapshot.failed";
  std::string name;
  std::string error;
};

/// The checks that a pooled sandbox must pass before a run gets it.
enum class ClaimCheck : std::uint8_t { alive, limits, harness, identity };

struct ClaimRejected {
  static constexpr std::string_view type = "claim.rejected";
  std::string sandbox;
  ClaimCheck check;
  std::string detail;
};

struct PoolStateEntered {
  static constexpr std::string_view type = "pool.state";
  std::string sandbox;
  std::string template_name;
  State state;
  std::string reason;  ///< Why it was deleted, if it was.
};

/// Gives a project the form that the API shows, which its events have too.
using ProjectPresenter = nlohmann::ordered_json (*)(const Project& project);

struct ProjectCreated {
  static constexpr std::string_view type = "project.created";
  Project project;
  ProjectPresenter present;
};

struct ProjectUpdated {
  static constexpr std::string_view type = "project.updated";
  Project project;
  ProjectPresenter present;
};

struct ProjectDeleted {
  static constexpr std::string_view type = "project.deleted";
  std::string id;
};

struct KeyCreated {
  static constexpr std::string_view type = "key.created";
  std::string id;
  std::string name;
  std::string role;
};

struct KeyRevoked {
  static constexpr std::string_view type = "key.revoked";
  std::string id;
};

struct EgressAllowed {
  static constexpr std::string_view type = "egress.allowed";
  Decision decision;
};

struct EgressDenied {
  static constexpr std::string_view type = "egress.denied";
  Decision decision;
};

struct EgressAsked {
  static constexpr std::string_view type = "egress.asked";
  Decision decision;
};

struct TokensSpent {
  static constexpr std::string_view type = "usage";
  Spending spending;
};

struct DrainStarted {
  static constexpr std::string_view type = "drain.started";
  std::string server;
  Duration timeout;
};

struct DrainCancelled {
  static constexpr std::string_view type = "drain.cancelled";
  std::string server;
};

using CoreEvent = std::variant<StateEntered, RunUpdated, RunTakenOver, SaveFailed, ClaimRejected, PoolStateEntered,
                               ProjectCreated, ProjectUpdated, ProjectDeleted, KeyCreated, KeyRevoked, EgressAllowed,
                               EgressDenied, EgressAsked, TokensSpent, DrainStarted, DrainCancelled>;

Note note_of(const CoreEvent& event, std::string actor = host_actor);

/// The note that a run has entered the state that it is in.
Note state_note(const Run& run, std::string actor);

/// The host and port of a stored event of the gateway's. The host is empty if the event names none.
HostPort destination_of(const Event& event);

/// All of a stored event but its `data`, as the API and the log show it.
nlohmann::ordered_json envelope_of(const Event& event);

/// The whole of a stored event as the API shows it.
std::string event_as_json(const Event& event);

}  // namespace sandmoat::core
