#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/http.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

struct DriveGrant {
  enum class Access : std::uint8_t { none, read, write };
  Access access = Access::none;
  std::string prefix;  ///< A folder's path, with no slash at either end. Empty for the whole drive.
  bool operator==(const DriveGrant&) const = default;
};

/// An MCP server that the operator has named.
struct Connector {
  std::string name;
  Url url;
  std::string header;  ///< With `value`, its credential. Empty for none.
  std::string value;
  std::vector<std::string> secrets;               ///< The texts that must not come back to a sandbox.
  std::optional<std::vector<std::string>> tools;  ///< Missing for all that it offers.
  bool operator==(const Connector&) const = default;
};

/// What a caller may ask of the services.
struct ServiceGrants {
  DriveGrant drive;
  std::vector<Connector> connectors;
  bool search = false;
  std::vector<std::string> others;  ///< By the names of their plugins.
  bool operator==(const ServiceGrants&) const = default;
};

/// Stores what a caller is about to do, in a few words and with no secret, as an event. With a `refusal`, which says
/// why, it stores that they were kept from it. It blocks, and if it throws, the request must not go on.
using Recorder = std::function<void(const std::string& action, const std::string& refusal)>;

/// Who is asking. The host has checked that they were granted this service at all; the rest is the service's to check.
struct ServiceCall {
  std::string project;
  std::string run;  ///< Empty for a key at the API.
  ServiceGrants grants;
  std::optional<std::int64_t> drive_quota;  ///< The project's, in bytes.
  /// Call it once the request is judged, and before it has any effect. Only until `serve` returns.
  Recorder record;
};

/// Reaches servers that the operator chose, as `[egress]` says. No address is refused, so a URL must never be a
/// sandbox's choice. It follows no redirect.
class HttpClient : public Interface {
 public:
  /// The request's target is the whole path and query. It throws `unavailable`, as the answer's body does, when the
  /// server fails or is silent for `timeout`.
  virtual HttpResponse send(const Url& server, const HttpRequest& request, Duration timeout) = 0;
};

/// Answers a sandbox's requests at the gateway. With the capability "drive", "search" or "connectors" it is at the
/// route of that name, and otherwise at /services/NAME. All that a sandbox sends is hostile.
class Service : public Plugin {
 public:
  static constexpr const char* kind = "service";

  /// Called once, first. Until then the plugin touches nothing, as it may only be there for `config check`.
  /// `client` outlives it.
  virtual void start(HttpClient& client) = 0;
  /// The target is what follows the service's route: empty, or starting with `/` or `?`. The request's stop token fires
  /// when the caller has gone or been revoked, and nothing may be changed for them after that. An `Error` becomes a
  /// problem document. The message of one that is `unavailable` or `internal` goes to the log, and not to a sandbox.
  virtual HttpResponse serve(const ServiceCall& call, const HttpRequest& request) = 0;
  /// Whether it keeps anything for the project, which then cannot be deleted.
  virtual bool holds_data(const std::string& /*project*/) { return false; }
};

}  // namespace sandmoat
