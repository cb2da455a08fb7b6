#pragma once

#include <variant>

#include "core/journal.hpp"

/// The events about who calls the server and how it is configured. event_json.cpp has their stored form.
namespace sandmoat::host {

/// The actor of a call whose key was not accepted.
inline constexpr const char* unknown_actor = "unknown";

struct SignedIn {
  static constexpr const char* type = "auth.signed_in";
  std::string address;
};

/// One refusal, or with a `count` above 1 the summary of a flood of them.
struct Refusal {
  std::string route;
  std::string code;
  std::string detail;
  std::string address;  ///< Where the call came from.
  std::int64_t count = 1;
};

struct SignInFailed : Refusal {
  static constexpr const char* type = "auth.failed";
};

struct RequestRefused : Refusal {
  static constexpr const char* type = "request.refused";
};

/// What became of a reload. It changed nothing if anything is `rejected`.
struct ReloadReport {
  std::string server;
  std::vector<std::string> applied;  ///< These two are keys of the configuration.
  std::vector<std::string> needs_restart;
  std::vector<std::string> rejected;  ///< Its errors.
  std::vector<std::string> warnings;
};

struct ConfigReloaded : ReloadReport {
  static constexpr const char* type = "config.reloaded";
};

struct ConfigRejected : ReloadReport {
  static constexpr const char* type = "config.rejected";
};

struct SecretStateEntered {
  static constexpr const char* type = "secret.state";
  std::string server;
  std::string key;
  std::string source;
  std::string state;
  std::string error;
  std::optional<Time> expires_at;
};

using ServerEvent =
    std::variant<SignedIn, SignInFailed, RequestRefused, ConfigReloaded, ConfigRejected, SecretStateEntered>;

/// Makes it ready for the journal.
core::Note note_of(const ServerEvent& event, std::string actor = core::host_actor);

}  // namespace sandmoat::host
