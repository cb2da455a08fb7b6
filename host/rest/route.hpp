#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "host/net/message.hpp"

namespace sandmoat::host {

struct Call;

/// A handler parses its call, asks host/control, and presents the result. It runs on a `Lane`, so it may block briefly.
/// One that may wait for long returns a `Task`.
using Handler = std::variant<Response (*)(const Call&), Task<Response> (*)(const Call*)>;

/// How a route differs from the usual: a quick call with a key, which the replica that drives its run answers.
struct RouteTraits {
  enum class Access : std::uint8_t { key, admin_key, anyone };
  enum class ServedBy : std::uint8_t {
    driver,
    driver_if_there,  ///< It knows more, but the store will do.
    any_host,
  };

  Access access = Access::key;
  ServedBy served_by = ServedBy::driver;
  /// For a call that may wait or stream: how many descriptors it holds meanwhile. Each project has a share of those.
  int descriptors = 0;
  /// It stops something, or must be answered while the store is stuck. It has threads of its own, and its idempotency
  /// keys are kept in memory alone.
  bool urgent = false;
  bool blocks = false;        ///< Its handler keeps a thread while it moves bytes or waits for a service.
  bool streams_body = false;  ///< Its handler reads the request's body itself, as it arrives.
  bool creates_run = false;   ///< A retry with its idempotency key can take the call up again.
  /// It is a page for browsers. Its handler sets the content security policy, and its query is for its scripts alone.
  bool is_page = false;
  /// An idempotency key counts for nothing, and its answer is not kept: it holds tokens, or must work without the
  /// store.
  bool never_stored = false;
  const char* secret = nullptr;  ///< The member of its answer that must never be stored.
};

struct Route {
  std::string_view method;
  std::string_view pattern;  ///< `{name}` takes one segment; `{path}`, which comes last, takes the rest.
  Handler handler;
  std::vector<std::string_view> query;  ///< The parameters that it takes.
  RouteTraits traits;

  [[nodiscard]] std::string name() const { return std::string(method) + " " + std::string(pattern); }
};

// Each of these is at the end of the file that has its handlers.
std::vector<Route> run_routes();
std::vector<Route> process_routes();
std::vector<Route> file_routes();
std::vector<Route> port_routes();
std::vector<Route> snapshot_routes();
std::vector<Route> result_routes();
std::vector<Route> turn_routes();
std::vector<Route> event_routes();
std::vector<Route> project_routes();
std::vector<Route> drive_routes();
std::vector<Route> drain_routes();
std::vector<Route> sign_in_routes();
std::vector<Route> operation_routes();
std::vector<Route> console_routes();

struct RouteMatch {
  const Route* route = nullptr;
  std::map<std::string, std::string> params;  ///< The pattern's `{names}`, decoded.
  std::multimap<std::string, std::string> query;
  std::vector<std::string> methods;  ///< Without a route: those that the path does take.
  bool needs_key = true;
  std::optional<Error> failure;  ///< What is wrong with the target. A caller without a key is not told.
};

RouteMatch find_route(const std::string& method, const std::string& target);

}  // namespace sandmoat::host
