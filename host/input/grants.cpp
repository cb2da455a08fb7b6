#include "host/input/grants.hpp"

#include <sandmoat/grants.hpp>

#include "host/input/shapes.hpp"
#include "host/input/text.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_grants = 100;
constexpr std::size_t max_grant_parameters = 64;
constexpr std::size_t max_grant_text = 800;

std::vector<std::string> read_connectors(const Field& list) {
  std::vector<std::string> entries;
  for (const Field& item : list.items(1000)) {
    std::string entry = item.required(item.text(63 + 1 + 128));
    if (!is_dns_label(entry.substr(0, entry.find(':'))) || entry.ends_with(':') || printable(entry) != entry ||
        entry.find_first_of(",*") != std::string::npos) {
      item.fail("must be a connector's name, or NAME:TOOL for one tool, not " + quote(entry));
    }
    if (std::ranges::count(entries, entry) == 0) entries.push_back(std::move(entry));
  }
  return entries;
}

std::optional<ServiceGrant> read_drive(const Field& field) {
  const std::string text = field.text(max_grant_text).value_or("none");
  if (text == "none") return std::nullopt;
  const auto [access, prefix] = name_and_part(text);
  if (access != "read" && access != "write") {
    field.fail("must be none, read, write, read:PREFIX or write:PREFIX, not " + quote(text));
  }
  ServiceGrant grant = drive_grant(access == "write");
  if (access == text) return grant;
  std::string folder;
  try {
    folder = tree::normalize(prefix.substr(std::min(prefix.find_first_not_of('/'), prefix.size())));
  } catch (const Error& error) {
    field.fail(std::string("has a prefix that is no folder's path: ") + error.what());
  }
  // An empty prefix may come from a variable that was not set, and would grant the whole drive.
  if (folder.empty() || printable(prefix) != prefix || prefix.find('\\') != std::string::npos) {
    field.fail("must name a folder after its colon, not " + quote(prefix));
  }
  grant.parameters["prefix"] = folder;
  return grant;
}

// The core checks the value against its service's declaration.
GrantValue read_grant_value(const Field& field) {
  const auto text_in = [](const Field& item) {
    std::string text = item.required(item.text(max_grant_text));
    // Empty text may come from a variable that was not set, and as a folder it would grant everything.
    if (text.empty()) item.fail("must not be empty; leave it out for the default");
    if (printable(text) != text) item.fail("must be printable UTF-8");
    return text;
  };
  if (field.is_text()) return text_in(field);
  if (field.is_boolean()) return field.required(field.boolean());
  if (field.is_number()) return field.required(field.integer(-max_count, max_count));
  if (!field.is_list()) field.fail("must be true, false, a whole number, text or a list of texts");
  std::vector<std::string> texts;
  for (const Field& item : field.items(1000)) texts.push_back(text_in(item));
  return texts;
}

ServiceGrant read_grant(const Field& table) {
  ServiceGrant grant{route_named(table.key())};
  for (const Field& parameter : table.members(max_grant_parameters)) {
    if (parameter.key().size() > 64 || printable(parameter.key()) != parameter.key()) {
      parameter.fail("must have a printable name of at most 64 bytes");
    }
    if (parameter) grant.parameters[parameter.key()] = read_grant_value(parameter);
  }
  return grant;
}

std::string general_route(const std::string& name) { return std::string(services_prefix) + name; }

ServiceGrant& find_or_add_grant(ServiceGrants& grants, const std::string& route) {
  ServiceGrant* known = find_grant(grants, route);
  return known != nullptr ? *known : grants.emplace_back(ServiceGrant{route});
}

void remove_grant(ServiceGrants& grants, const std::string& route) {
  std::erase_if(grants, [&](const ServiceGrant& grant) { return grant.route == route; });
}

void require_known_service(const Field& table, const std::vector<std::string>& configured) {
  std::vector<std::string_view> names(configured.begin(), configured.end());
  for (const auto& [route, wording] : short_routes()) names.emplace_back(route);
  if (std::ranges::count(names, table.key()) > 0) return;
  table.fail("is not the name of a service in `plugins.services`" + suggestion(table.key(), names, ""));
}

// Parameters that `table` does not name keep their bounds. A service that `bounds` has already is not looked up, since
// it may have left the configuration.
void merge_bounds(const Field& table, const std::vector<std::string>& configured, ServiceGrants& bounds) {
  const ServiceGrant given = read_grant(table);
  const std::vector<Field> parameters = table.members(max_grant_parameters);
  if (find_grant(bounds, given.route) == nullptr) {
    require_known_service(table, configured);
    // Removing a bound must not give the project a service that it did not have.
    if (!parameters.empty() && given.parameters.empty()) return;
  }
  GrantValues& held = find_or_add_grant(bounds, given.route).parameters;
  for (const Field& parameter : parameters) held.erase(parameter.key());
  held.insert(given.parameters.begin(), given.parameters.end());
  if (held.size() > max_grant_parameters) table.fail("would have more than 64 parameters", code::too_large);
}

// The list replaces the services that have no key of their own. Those that stay keep the bounds on their parameters.
void read_listed_services(const Field& ceiling, ServiceGrants& bounds) {
  ServiceGrants listed;
  for (const std::string& name : read_names(ceiling["services"])) {
    listed.push_back(find_or_add_grant(bounds, general_route(name)));
  }
  for (const Field& table : ceiling["grants"].named_members(max_grants)) {
    if (table && !short_routes().contains(table.key()) && find_grant(listed, general_route(table.key())) == nullptr) {
      table.fail("is for a service that `services` leaves out; add it to that list, or give no list");
    }
  }
  std::erase_if(bounds, [](const ServiceGrant& grant) { return grant.route.starts_with(services_prefix); });
  bounds.insert(bounds.end(), listed.begin(), listed.end());
}

std::string excess_of_drive(const GrantValues& excess) {
  const ServiceGrant grant{drive_route, excess};
  const auto access = parameter_or<std::string>(&grant, "access", "");
  return access.empty() ? "" : "'" + access + "'";
}

std::string excess_of_search(const GrantValues& excess) { return excess.empty() ? "web search" : ""; }

std::string excess_of_connectors(const GrantValues& excess) {
  const ServiceGrant grant{connectors_route, excess};
  const auto entries = parameter_or<std::vector<std::string>>(&grant, "servers", {});
  return entries.empty() ? "" : "the connector '" + entries.front() + "'";
}

}  // namespace

const std::map<std::string, core::GrantWording>& short_routes() {
  static const std::map<std::string, core::GrantWording> routes{
      {drive_route, {"drive", excess_of_drive}},
      {search_route, {"web-search", excess_of_search}},
      {connectors_route, {"mcp-connectors", excess_of_connectors, "connector", "tools"}},
  };
  return routes;
}

std::string route_named(const std::string& name) { return short_routes().contains(name) ? name : general_route(name); }

ServiceGrant drive_grant(bool may_write) {
  return {drive_route, {{"access", std::string(may_write ? "write" : "read")}}};
}

ServiceGrants read_service_request(const Field& table) {
  ServiceGrants grants;
  if (const auto drive = read_drive(table["drive"])) grants.push_back(*drive);
  const std::vector<std::string> connectors = read_connectors(table["connectors"]);
  if (table["search"].boolean().value_or(false)) grants.push_back({search_route});
  if (!connectors.empty()) grants.push_back({connectors_route, {{"servers", connectors}}});
  for (const std::string& name : read_names(table["services"])) grants.push_back({general_route(name)});
  for (const Field& given : table["grants"].named_members(max_grants)) {
    if (!given) continue;
    const ServiceGrant grant = read_grant(given);
    GrantValues& values = find_or_add_grant(grants, grant.route).parameters;
    for (const auto& [name, value] : grant.parameters) {
      if (values.emplace(name, value).first->second != value) given[name].fail("differs from `" + given.key() + "`");
    }
  }
  return grants;
}

// The short keys come last. A client that knows only those may send `grants` back as it got it, and must still be able
// to take a service away.
void read_service_ceiling(const Field& ceiling, const std::vector<std::string>& configured, ServiceGrants& bounds) {
  if (ceiling["grants"].is_given() && !ceiling["grants"]) {
    ceiling["grants"].fail("cannot be null; give null for each service that is to be removed");
  }
  for (const Field& table : ceiling["grants"].named_members(max_grants)) {
    if (table) {
      merge_bounds(table, configured, bounds);
    } else {
      remove_grant(bounds, route_named(table.key()));
    }
  }
  const auto lay_over = [&](const char* route, bool granted, const GrantValues& values) {
    if (!ceiling[route].is_given()) return;
    if (!granted) {
      remove_grant(bounds, route);
      return;
    }
    GrantValues& held = find_or_add_grant(bounds, route).parameters;
    for (const auto& [name, value] : values) held[name] = value;
  };
  const std::vector<std::string> connectors = read_connectors(ceiling["connectors"]);
  lay_over(connectors_route, !connectors.empty(), {{"servers", connectors}});
  if (ceiling["services"].is_given()) read_listed_services(ceiling, bounds);
  const std::string access = ceiling["drive"].choice({"none", "read", "write"}).value_or("none");
  lay_over(drive_route, access != "none", {{"access", access}});
  lay_over(search_route, ceiling["search"].boolean().value_or(false), {});
  if (bounds.size() > 1000 + short_routes().size()) ceiling.fail("has more than 1000 services", code::too_large);
}

void read_service_quotas(const Field& quota, std::map<std::string, std::int64_t>& quotas) {
  const auto lay_over = [&](const Field& field) {
    if (const auto amount = field.size(0, largest_size)) {
      quotas[route_named(field.key())] = *amount;
    } else if (field.is_given()) {
      quotas.erase(route_named(field.key()));
    }
  };
  if (quota["services"].is_given() && !quota["services"]) {
    std::erase_if(quotas, [](const auto& one) { return one.first != drive_route; });
  }
  for (const Field& field : quota["services"].named_members(max_grants)) lay_over(field);
  lay_over(quota[drive_route]);
  if (quotas.size() > max_grants) quota["services"].fail("has more than 100 entries", code::too_large);
}

void add_parameter_text(Json& value, const std::string& text) {
  if (value.is_null()) {
    value = text;
    return;
  }
  // Empty text stays an entry, so that it is refused and not dropped.
  const auto entries_of = [](const std::string& one) { return one.empty() ? std::vector{one} : split(one, ','); };
  if (value.is_string()) value = entries_of(value.get<std::string>());
  for (const std::string& entry : entries_of(text)) value.push_back(entry);
}

void add_service_flag(Json& request, const std::string& flag) {
  const std::size_t colon = flag.find(':');
  if (colon == std::string::npos) {
    request["services"].push_back(flag);
    return;
  }
  const std::size_t equals = flag.find('=', colon);
  if (equals == std::string::npos) {
    throw Error(code::invalid, "`--service` must be NAME or NAME:KEY=VALUE, not " + quote(flag));
  }
  Json& value = request["grants"][flag.substr(0, colon)][flag.substr(colon + 1, equals - colon - 1)];
  add_parameter_text(value, flag.substr(equals + 1));
}

Json spell_grants(const ServiceGrants& grants, GrantHolder holder) {
  Json services = Json::array();
  Json general = Json::object();
  for (const ServiceGrant& grant : grants) {
    if (grant.route.starts_with(services_prefix)) services.push_back(service_name(grant.route));
    GrantValues unshown = grant.parameters;
    if (grant.route == drive_route) unshown.erase("access");
    if (grant.route == drive_route && holder == GrantHolder::run) unshown.erase("prefix");
    if (grant.route == connectors_route) unshown.erase("servers");
    if (!unshown.empty()) general[service_name(grant.route)] = values_as<Json>(grant.parameters);
  }
  const ServiceGrant* drive = find_grant(grants, drive_route);
  const auto access = parameter_or<std::string>(drive, "access", drive != nullptr ? "read" : "none");
  const std::string prefix = holder == GrantHolder::run ? parameter_or<std::string>(drive, "prefix", "") : "";
  const ServiceGrant* connectors = find_grant(grants, connectors_route);
  // A ceiling keeps one text for a list if it was written while the service was not configured.
  const auto alone = parameter_or<std::string>(connectors, "servers", "");
  const auto servers =
      alone.empty() ? parameter_or<std::vector<std::string>>(connectors, "servers", {}) : split(alone, ',');
  return {{"drive", prefix.empty() ? access : access + ":" + prefix},
          {"connectors", servers},
          {"search", find_grant(grants, search_route) != nullptr},
          {"services", services},
          {"grants", general}};
}

Json spell_quotas(const std::map<std::string, std::int64_t>& quotas) {
  Json spelled{{"drive", nullptr}};
  for (const auto& [route, amount] : quotas) {
    Json& table = route == drive_route ? spelled : spelled["services"];
    table[service_name(route)] = amount;
  }
  return spelled;
}

}  // namespace sandmoat::host
