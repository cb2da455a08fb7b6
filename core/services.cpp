#include "core/services.hpp"

#include <set>

#include <sandmoat/grants.hpp>
#include <sandmoat/text.hpp>

#include "core/grants.hpp"
#include "core/spelling.hpp"

namespace sandmoat::core {
namespace {

using ParameterType = GrantParameter::Type;
using Entries = std::vector<std::string>;

const GrantWording& wording_of(const std::string& route, const Policy& policy) {
  static const GrantWording general;
  const auto found = policy.short_routes.find(route);
  return found == policy.short_routes.end() ? general : found->second;
}

// It suggests only what the project may use, so that a project cannot find out which services exist beyond its ceiling.
std::string suggest_service(const std::string& name, const Project& project, const Policy& policy) {
  Entries usable;
  for (const auto& [route, declared] : policy.services) {
    const bool permitted = !project.ceiling || find_grant(project.ceiling->services, route) != nullptr;
    if (permitted && route.starts_with(services_prefix)) usable.push_back(service_name(route));
  }
  return suggestion(name, std::vector<std::string_view>(usable.begin(), usable.end()), "");
}

const GrantDeclaration& require_running(const std::string& route, const Project& project, const Policy& policy) {
  if (const auto found = policy.services.find(route); found != policy.services.end()) return found->second;
  const std::string& usual = wording_of(route, policy).plugin;
  throw Error(code::unsupported,
              "this host has no such service to grant: add \"" + (usual.empty() ? service_name(route) : usual) +
                  "\" to `plugins.services`, and restart it" + suggest_service(service_name(route), project, policy));
}

// A command line does not know the types, so one text may hold a list with commas between its entries.
GrantValue with_commas_split(const GrantParameter& parameter, const GrantValue& value) {
  const auto* text = std::get_if<std::string>(&value);
  const bool is_list = parameter.type == ParameterType::names || parameter.type == ParameterType::upstreams;
  return text != nullptr && is_list ? GrantValue(split(*text, ',')) : value;
}

// The start of a complaint about several values for a parameter that takes one. Otherwise it is empty.
std::string given_too_often(const GrantParameter& parameter, const GrantValue& value) {
  const auto* entries = std::get_if<Entries>(&value);
  if (entries == nullptr || entries->size() < 2 || std::holds_alternative<Entries>(default_of(parameter))) return "";
  return " is given " + (entries->size() == 2 ? "twice" : std::to_string(entries->size()) + " times") + ", but";
}

std::string value_for_message(const GrantValue& value) {
  constexpr std::size_t most_shown = 10;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* number = std::get_if<std::int64_t>(&value)) return std::to_string(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return "'" + *text + "'";
  Entries shown = std::get<Entries>(value);
  if (shown.size() > most_shown) {
    shown.resize(most_shown);
    shown.emplace_back("...");
  }
  return "[" + join(shown, ", ") + "]";
}

// A value for every declared parameter, in its type. `section` is where the grant was written, for messages.
GrantValues complete_values(const ServiceGrant& grant, const GrantDeclaration& declared, const std::string& section) {
  const auto key_of = [&](const std::string& name) {
    return "`" + section + "." + service_name(grant.route) + "." + name + "`";
  };
  GrantValues values;
  Entries known;
  for (const GrantParameter& parameter : declared.parameters) {
    const auto given = grant.parameters.find(parameter.name);
    const GrantValue written = given == grant.parameters.end() ? default_of(parameter) : given->second;
    const auto value = typed_for(parameter, with_commas_split(parameter, written));
    if (!value) {
      throw Error(code::invalid, key_of(parameter.name) + given_too_often(parameter, written) + " must be " +
                                     expected_for(parameter) + (parameter.help.empty() ? "" : ". " + parameter.help));
    }
    values[parameter.name] = *value;
    known.push_back(parameter.name);
  }
  for (const auto& [name, value] : grant.parameters) {
    if (values.contains(name)) continue;
    throw Error(code::invalid, key_of(name) + " is not a parameter of that service, which has " +
                                   (known.empty() ? "none" : join(known, ", ")));
  }
  return values;
}

// The most of `value` that `bound` permits. It equals `value` exactly when that is within the bound.
GrantValue lowered_to(const GrantValue& bound, const GrantValue& value, const GrantParameter& parameter) {
  switch (parameter.type) {
    case ParameterType::boolean:
    case ParameterType::integer:
      return std::min(value, bound);
    case ParameterType::level: {
      const auto place = [&](const GrantValue& level) {
        return std::ranges::find(parameter.levels, std::get<std::string>(level));
      };
      return place(value) <= place(bound) ? value : bound;
    }
    case ParameterType::text:
      return bound;
    case ParameterType::folder: {
      const auto& outer = std::get<std::string>(bound);
      return outer.empty() || std::get<std::string>(value).starts_with(outer + "/") ? value : bound;
    }
    case ParameterType::names:
    case ParameterType::upstreams:
      break;
  }
  const std::set<std::string> permitted(std::get<Entries>(bound).begin(), std::get<Entries>(bound).end());
  Entries kept = std::get<Entries>(value);
  std::erase_if(kept, [&](const std::string& entry) {
    return !permitted.contains(entry) && !permitted.contains(name_and_part(entry).first);
  });
  return kept;
}

// For a ceiling that lacks the service altogether.
Error service_above_ceiling(const ServiceGrant& wanted, const Project& project, const Policy& policy) {
  const GrantWording& wording = wording_of(wanted.route, policy);
  const std::string name = service_name(wanted.route);
  const std::string service = "the service '" + name + "'";
  if (wording.excess) {
    const std::string what = wording.excess(wanted.parameters);
    return above_ceiling(what.empty() ? service : what, name, project);
  }
  return {code::forbidden, service + " is not within `ceiling.services` or `ceiling.grants` of the project " +
                               project.id + suggest_service(name, project, policy)};
}

// `excess` is the part of a parameter's value that `bound` does not permit.
Error value_above_ceiling(const std::string& route, const GrantParameter& parameter, const GrantValue& excess,
                          const GrantValue& bound, const Project& project, const Policy& policy) {
  const GrantWording& wording = wording_of(route, policy);
  const std::string name = service_name(route);
  if (const std::string what = wording.excess ? wording.excess({{parameter.name, excess}}) : ""; !what.empty()) {
    return above_ceiling(what, name, project);
  }
  const bool is_ordered = parameter.type == ParameterType::integer || parameter.type == ParameterType::level;
  const Error refusal =
      above_ceiling("that `" + parameter.name + "`", "grants." + name + "." + parameter.name, project);
  return {code::forbidden, std::string(refusal.what()) + ": the run asked for " + value_for_message(excess) + ", but " +
                               project.id + (is_ordered ? " allows at most " : " allows only ") +
                               value_for_message(bound)};
}

// Of a list, the first entry that was dropped. Any other value is too much as a whole.
GrantValue excess_of(const GrantValue& value, const GrantValue& lowered) {
  const auto* entries = std::get_if<Entries>(&value);
  if (entries == nullptr) return value;
  return Entries{*std::ranges::mismatch(*entries, std::get<Entries>(lowered)).in1};
}

const Entries& upstream_entries(const ServiceGrant& complete, const GrantDeclaration& declared) {
  static const Entries none;
  const auto parameter = std::ranges::find(declared.parameters, ParameterType::upstreams, &GrantParameter::type);
  return parameter == declared.parameters.end() ? none : complete.get<Entries>(parameter->name);
}

bool offers(const Upstream& upstream, const std::string& operation) {
  return !upstream.operations || std::ranges::count(*upstream.operations, operation) > 0;
}

void require_upstream(const std::string& route, const std::string& entry, const Policy& policy) {
  const GrantWording& wording = wording_of(route, policy);
  const bool general = wording.upstream.empty();
  const std::string section = general ? "upstreams." + service_name(route) : wording.upstream + "s";
  const auto [name, operation] = name_and_part(entry);
  const Upstream* upstream = find_upstream(policy, route, name);
  require_configured(general ? "upstream" : wording.upstream, section, name, upstream != nullptr, policy);
  if (upstream != nullptr && !operation.empty() && !offers(*upstream, operation)) {
    throw Error(code::invalid, "'" + operation + "' is not among `" + section + "." + name + "." +
                                   (general ? "operations" : wording.operations) + "`");
  }
}

// A stored grant as its service is to see it. An upstream that has left the configuration is left out.
// Throws `unavailable` if this host has no service there, or one whose declaration the grant does not fit.
ServiceGrant resolve_grant(const ServiceGrant& stored, const Policy& policy) {
  const auto declared = policy.services.find(stored.route);
  if (declared == policy.services.end())
    throw Error(code::unavailable, "it is not among this host's `plugins.services`");
  ServiceGrant grant{.route = stored.route};
  try {
    grant.parameters = complete_values(stored, declared->second, "grants");
  } catch (const Error& error) {
    throw Error(code::unavailable,
                std::string("the caller's grant does not fit what it declares now: ") + error.what());
  }
  std::map<std::string, Entries> operations;
  for (const std::string& entry : upstream_entries(grant, declared->second)) {
    auto [name, operation] = name_and_part(entry);
    operations[name].push_back(std::move(operation));
  }
  for (auto& [name, named] : operations) {
    const Upstream* configured = find_upstream(policy, grant.route, name);
    if (configured == nullptr) continue;
    Upstream& upstream = grant.upstreams.emplace_back(*configured);
    const bool granted_whole = std::ranges::count(named, "") > 0;
    if (granted_whole) continue;
    std::erase_if(named, [&](const std::string& operation) { return !offers(upstream, operation); });
    upstream.operations = std::move(named);
  }
  return grant;
}

ServiceGrant without_secret(const ServiceGrant& stored, const Policy& policy) {
  try {
    ServiceGrant grant = resolve_grant(stored, policy);
    for (Upstream& upstream : grant.upstreams) upstream = {.name = upstream.name, .operations = upstream.operations};
    return grant;
  } catch (const Error&) {
    return stored;  // The run keeps its other grants. `call_service` refuses this one, and says why.
  }
}

}  // namespace

std::string route_at(const std::string& path, const Policy& policy) {
  if (!path.starts_with('/')) return "";
  const std::string_view rest = std::string_view(path).substr(1);
  const bool general = rest.starts_with(services_prefix);
  const std::string route(rest.substr(0, rest.find('/', general ? services_prefix.size() : 0)));
  return general || policy.short_routes.contains(route) ? route : "";
}

const Upstream* find_upstream(const Policy& policy, const std::string& route, const std::string& name) {
  const auto tables = policy.upstreams.find(route);
  if (tables == policy.upstreams.end() || !tables->second.contains(name)) return nullptr;
  return &tables->second.at(name);
}

// The ceiling comes first, so that a project cannot find out which services and upstreams exist beyond it.
ServiceGrant admit_service(const ServiceGrant& wanted, const Project& project, const Policy& policy) {
  const std::string name = service_name(wanted.route);
  if (name != wanted.route && policy.short_routes.contains(name) && !policy.services.contains(wanted.route)) {
    throw Error(code::invalid, "'" + name + "' has a grant of its own, and does not belong in `services`");
  }
  const ServiceGrant* bound = project.ceiling ? find_grant(project.ceiling->services, wanted.route) : nullptr;
  if (project.ceiling && bound == nullptr) throw service_above_ceiling(wanted, project, policy);
  const GrantDeclaration& declared = require_running(wanted.route, project, policy);
  ServiceGrant grant{wanted.route, complete_values(wanted, declared, "grants")};
  if (bound != nullptr) {
    const GrantValues most = complete_values(*bound, declared, "ceiling.grants");
    for (const GrantParameter& parameter : declared.parameters) {
      GrantValue& value = grant.parameters.at(parameter.name);
      GrantValue lowered = lowered_to(most.at(parameter.name), value, parameter);
      // What the caller asks for is refused above the ceiling. What they leave open is lowered to it.
      if (lowered != value && wanted.parameters.contains(parameter.name)) {
        throw value_above_ceiling(grant.route, parameter, excess_of(value, lowered), most.at(parameter.name), project,
                                  policy);
      }
      value = std::move(lowered);
    }
  }
  for (const std::string& entry : upstream_entries(grant, declared)) require_upstream(grant.route, entry, policy);
  return grant;
}

ServiceGrants admit_services(const ServiceGrants& wanted, const ServiceGrants& of_template, const Project& project,
                             const Policy& policy) {
  ServiceGrants granted;
  for (const ServiceGrant& grant : wanted) granted.push_back(admit_service(grant, project, policy));
  const Project unbounded{.id = project.id};
  for (const ServiceGrant& grant : of_template) {
    if (find_grant(wanted, grant.route) == nullptr) granted.push_back(admit_service(grant, unbounded, policy));
  }
  return granted;
}

void fit_service_bounds(Project& project, const Policy& policy) {
  for (const auto& [route, declared] : policy.services) {
    if (project.quota.services.contains(route) && !declared.has_quota) {
      throw Error(code::invalid,
                  "`quota.services." + service_name(route) + "` cannot be set: that service has no quota");
    }
    ServiceGrant* bound = project.ceiling ? find_grant(project.ceiling->services, route) : nullptr;
    if (bound == nullptr) continue;
    const GrantValues typed = complete_values(*bound, declared, "ceiling.grants");
    for (auto& [name, value] : bound->parameters) value = typed.at(name);
  }
}

ServiceGrants without_secrets(const ServiceGrants& granted, const Policy& policy) {
  ServiceGrants shown;
  for (const ServiceGrant& grant : granted) shown.push_back(without_secret(grant, policy));
  return shown;
}

Environment service_variables(const ServiceGrants& granted, const std::string& gateway_url, const Policy& policy) {
  Environment variables;
  for (const auto& [route, declared] : policy.services) {
    const ServiceGrant* grant = find_grant(granted, route);
    if (grant == nullptr || !declared.variables) continue;
    variables.merge(declared.variables(without_secret(*grant, policy), gateway_url + "/" + route));
  }
  return variables;
}

HttpResponse call_service(const Services& services, const Policy& policy, const Project& project,
                          const std::string& run, const ServiceGrant& grant, const HttpRequest& request,
                          const Recorder& record) {
  ServiceCall call{.project = project.id, .run = run, .grant = resolve_grant(grant, policy), .record = record};
  if (project.quota.services.contains(grant.route)) call.quota = project.quota.services.at(grant.route);
  return services.at(grant.route)->serve(call, request);
}

}  // namespace sandmoat::core
