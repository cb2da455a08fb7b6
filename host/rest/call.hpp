#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/scope_guard.hpp>

#include "core/json.hpp"
#include "host/input/field.hpp"
#include "host/rest/api.hpp"

namespace sandmoat::host {

/// One request that has found its route.
struct Call {
  static constexpr std::int64_t max_body_mebibytes = 8;

  Engine& engine;
  const HttpRequest& request;
  Caller caller;
  std::map<std::string, std::string> params;  ///< The route's `{names}`, decoded.
  std::multimap<std::string, std::string> query;
  std::string new_run;        ///< The id for a run that this call makes, if its idempotency key has chosen one.
  mutable ScopeGuard in_use;  ///< Keeps the run from being idle until the answer has gone.
  /// Set once the call has done something, so that a later error does not free its idempotency key.
  mutable bool took_effect = false;

  [[nodiscard]] std::string header(const std::string& name) const;
  [[nodiscard]] std::string raw_body() const;
  /// The JSON body, which may have no other keys than these.
  [[nodiscard]] Field body(const std::vector<std::string_view>& keys) const;

  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  /// Every value of a parameter that may be repeated.
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const;
  [[nodiscard]] std::int64_t number(const std::string& name, std::int64_t fallback, std::int64_t least = 0,
                                    std::int64_t most = INT64_MAX) const;
  [[nodiscard]] bool flag(const std::string& name, bool fallback) const;
  [[nodiscard]] std::int64_t page_size() const { return number("limit", 100, 1, 1000); }

  /// Returns `asked`, or throws if the caller's key is another project's.
  [[nodiscard]] std::string own_project(std::string asked) const;
  /// The project that a list is narrowed to: the one asked for, which for a project's key must be its own.
  [[nodiscard]] std::string project_filter() const;

  [[nodiscard]] const std::string& run_id() const { return params.at("run"); }
  /// The route's run, whichever host drives it.
  [[nodiscard]] core::Run run() const;

  struct Inside {
    core::Run run;
    std::shared_ptr<Workload> workload;
    [[nodiscard]] GuestClient& guest() const { return *workload->guest; }
  };
  /// The route's run and its sandbox, for work. Throws unless the run takes work.
  [[nodiscard]] Inside working() const;
  /// The same for reading, which goes on after a deadline until the sandbox is deleted.
  [[nodiscard]] Inside readable() const;
};

using Handler = HttpResponse (*)(const Call&);

struct Route {
  enum Kind : std::uint8_t {
    quick,
    /// Only so many requests that can wait for long are taken at once, so that there is always room for the others.
    waits,
    urgent,  ///< Quick, and never waits for the store, so its idempotency keys are kept in memory alone.
    admin,   ///< Quick, and for admin keys alone.
    page,    ///< Quick, and its handler sets the content security policy.
  };

  /// Which replica answers a call about a run.
  enum ServedBy : std::uint8_t {
    driver,
    driver_if_there,  ///< It knows more, but the store will do.
    any_host,
  };

  std::string_view method;
  std::string_view pattern;  ///< `{name}` takes one segment; `{path}`, which comes last, takes the rest.
  Handler handler;
  std::vector<std::string_view> query;
  Kind kind = quick;
  ServedBy served_by = driver;
};

std::vector<Route> run_routes();
std::vector<Route> process_routes();
std::vector<Route> file_routes();
std::vector<Route> port_routes();
std::vector<Route> turn_routes();
std::vector<Route> event_routes();
std::vector<Route> project_routes();
std::vector<Route> drive_routes();
std::vector<Route> operation_routes();
std::vector<Route> console_routes();

HttpResponse json_response(const Json& body, int status = 200);
HttpResponse stream_response(std::unique_ptr<Reader> body, const char* content_type);
HttpResponse list_response(Json items, std::optional<std::int64_t> next = std::nullopt);
inline HttpResponse no_content() { return {.status = 204}; }
/// An RFC 9457 problem document.
HttpResponse problem_response(const Error& error, const std::string& run = "");

}  // namespace sandmoat::host
