#include "host/rest/route.hpp"

#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_query_parameters = 100;

const std::vector<Route>& routes() {
  static const std::vector<Route> all = [] {
    std::vector<Route> joined;
    for (const auto& group : {run_routes(), process_routes(), file_routes(), port_routes(), snapshot_routes(),
                              result_routes(), turn_routes(), event_routes(), project_routes(), drive_routes(),
                              drain_routes(), sign_in_routes(), operation_routes(), console_routes()}) {
      joined.insert(joined.end(), group.begin(), group.end());
    }
    return joined;
  }();
  return all;
}

// The values are still encoded.
std::optional<std::map<std::string, std::string_view>> match(std::string_view pattern, std::string_view path) {
  std::map<std::string, std::string_view> params;
  while (true) {
    const std::string_view literal = pattern.substr(0, pattern.find('{'));
    if (!path.starts_with(literal)) return std::nullopt;
    path.remove_prefix(literal.size());
    pattern.remove_prefix(literal.size());
    if (pattern.empty()) return path.empty() ? std::optional(params) : std::nullopt;

    const std::string name(pattern.substr(1, pattern.find('}') - 1));
    const std::string_view value = name == "path" ? path : path.substr(0, path.find('/'));
    if (value.empty() && name != "path") return std::nullopt;
    params[name] = value;
    path.remove_prefix(value.size());
    pattern.remove_prefix(name.size() + 2);
  }
}

std::multimap<std::string, std::string> parse_query(std::string text, const Route& route) {
  std::multimap<std::string, std::string> query;
  std::ranges::replace(text, '+', ' ');
  for (const std::string& pair : split(text, '&')) {
    if (pair.empty()) continue;
    const std::size_t equals = pair.find('=');
    const std::string name = percent_decode(pair.substr(0, equals));
    if (std::ranges::find(route.query, name) == route.query.end()) {
      const std::string hint = route.query.empty() ? "" : "; the nearest is `" + nearest(name, route.query) + "`";
      throw Error(code::invalid, quote(name) + " is not a parameter of this route" + hint);
    }
    if (query.size() == max_query_parameters) throw Error(code::too_large, "the URL has more than 100 parameters");
    query.emplace(name, equals == std::string::npos ? "" : percent_decode(pair.substr(equals + 1)));
  }
  return query;
}

}  // namespace

RouteMatch find_route(const std::string& method, const std::string& target) {
  const std::string path = path_in(target);
  RouteMatch found;
  try {
    for (const Route& route : routes()) {
      const auto params = match(route.pattern, path);
      if (!params) continue;
      found.needs_key = route.traits.access != RouteTraits::Access::anyone;
      found.methods.emplace_back(route.method);
      if (route.method != (method == "HEAD" ? "GET" : method)) continue;
      found.route = &route;
      for (const auto& [name, value] : *params) found.params[name] = percent_decode(value);
      if (path.size() < target.size() && !route.traits.is_page)
        found.query = parse_query(target.substr(path.size() + 1), route);
      return found;
    }
  } catch (const Error& error) {
    found.failure = error;
  }
  if (path.starts_with("/console/")) found.needs_key = false;
  if (!found.failure && found.methods.empty()) {
    found.failure = Error(code::not_found, "there is no route " + quote(path) + "; see /openapi.json");
  }
  return found;
}

}  // namespace sandmoat::host
