#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <sandmoat/http.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

using GrantValue = std::variant<bool, std::int64_t, std::string, std::vector<std::string>>;
/// The values of a grant's parameters, by name.
using GrantValues = std::map<std::string, GrantValue>;

/// One thing that a run may ask for when it is granted a service. A project's ceiling has a value for each parameter
/// too, and the type says how that bounds the run's.
struct GrantParameter {
  enum class Type : std::uint8_t {
    boolean,  ///< A `bool`. It may be true only if the ceiling's is.
    integer,  ///< A `std::int64_t` from `least` to `most`. It may not exceed the ceiling's.
    level,    ///< A `std::string` among `levels`. It may not come after the ceiling's.
    text,     ///< A `std::string`. It must equal the ceiling's.
    folder,   ///< A `std::string` such as "a/b", or empty for everything. It must be the ceiling's, or beneath it.
    /// A `std::vector<std::string>`. Each entry must be in the ceiling's, where `a` also stands for every `a:b`.
    names,
    /// As `names`, where each entry is `UPSTREAM` or `UPSTREAM:OPERATION`. They select `ServiceGrant::upstreams`.
    upstreams,
  };

  std::string name;  ///< Lower-case letters, digits and underscores.
  Type type = Type::boolean;
  std::string help;  ///< A sentence, which is shown to a caller who gives a wrong value.
  /// For a run or a ceiling that leaves it out. A run's is then lowered to the ceiling. Without one, the default is
  /// false, `least`, the first level, or empty.
  std::optional<GrantValue> default_value;
  std::int64_t least = 0;
  std::int64_t most = std::int64_t{1} << 50U;
  std::vector<std::string> levels;  ///< From the weakest to the strongest.
};

/// A server that the operator has configured for one service, in `[upstreams.SERVICE.NAME]`.
struct Upstream {
  std::string name;
  Url url;
  std::string header;  ///< With `value`, its credential. Empty for none.
  std::string value;
  std::vector<std::string> secrets;  ///< The texts that must not come back to a sandbox.
  /// All that the caller may ask of it. Missing if that is not limited. The service says what an operation is.
  std::optional<std::vector<std::string>> operations;
  bool operator==(const Upstream&) const = default;
};

/// What a caller may ask of one service.
struct ServiceGrant {
  std::string route;  ///< Where the service is at the gateway, such as "services/greeter".
  GrantValues parameters;
  /// As they are configured now. Only the service itself is given more of one than its name and operations.
  std::vector<Upstream> upstreams;
  bool operator==(const ServiceGrant&) const = default;

  /// In `ServiceCall` and `GrantDeclaration::variables`, every declared parameter has a value of its type.
  template <class T>
  [[nodiscard]] const T& get(const std::string& name) const {
    return std::get<T>(parameters.at(name));
  }
};

/// At most one for each route.
using ServiceGrants = std::vector<ServiceGrant>;

/// What it means to be granted a service. The host checks requests, templates and ceilings against this.
struct GrantDeclaration {
  std::vector<GrantParameter> parameters;  ///< At most 64, of which one may have the type `upstreams`.
  bool has_quota = false;                  ///< A project may be given a number, which is `ServiceCall::quota`.
  /// The variables for a sandbox that has the grant and finds the service at `url`. The run's own win over them.
  /// The sandbox reads them, so they hold no secret. It may outlive the service, so it captures only by value.
  std::function<Environment(const ServiceGrant& grant, const std::string& url)> variables;
};

/// Stores what a caller is about to do, in a few words and with no secret, as an event. With a `refusal`, which says
/// why, it stores that they were kept from it. It blocks, and if it throws, the request must not go on.
using Recorder = std::function<void(const std::string& action, const std::string& refusal)>;

/// Who is asking. The host has checked that they have `grant`. The service must hold the request to it.
struct ServiceCall {
  std::string project;
  std::string run;  ///< Empty for a key at the API.
  ServiceGrant grant;
  std::optional<std::int64_t> quota;  ///< The project's, if it has one. The service counts and enforces it.
  /// Call it once the request is judged, and before it has any effect. Only until `serve` returns.
  Recorder record;
};

/// Answers a sandbox's requests at the gateway, at /services/NAME. All that a sandbox sends is hostile.
class Service : public Plugin {
 public:
  static constexpr const char* kind = "service";

  /// It may be called before `start`. The answer may depend on the settings, but on nothing else. If it changes so that
  /// a living run's grant no longer fits it, the host refuses that run's requests.
  [[nodiscard]] virtual GrantDeclaration declare_grant() const { return {}; }
  /// Called once, before any request. Until then the plugin touches nothing, as it may only be there for `config
  /// check`. `client` outlives it.
  virtual void start(HttpClient& client) = 0;
  /// The target is what follows the service's route: empty, or starting with `/` or `?`. The request's stop token fires
  /// when the caller has gone or been revoked, and nothing may be changed for them after that. An `Error` becomes a
  /// problem document. The message of one that is `unavailable` or `internal` goes to the log, and not to a sandbox.
  virtual HttpResponse serve(const ServiceCall& call, const HttpRequest& request) = 0;
  /// Whether it keeps anything for the project, which then cannot be deleted.
  virtual bool holds_data(const std::string& /*project*/) { return false; }
};

}  // namespace sandmoat
