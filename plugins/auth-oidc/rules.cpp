#include "rules.hpp"

#include <sandmoat/roles.hpp>
#include <sandmoat/setting_helpers.hpp>

namespace sandmoat::oidc {
namespace {

// A name with dots is first taken whole, since some providers' claims are URLs, and then as a path into objects.
const json::Json& claim_in(const json::Json& claims, const std::string& name) {
  static const json::Json none;
  // At many providers a person can give any address as their own. Amazon's says "true" as text.
  const json::Json& verified = json::member(claims, "email_verified");
  if (name == "email" && verified != true && verified != "true") return none;
  if (claims.contains(name)) return claims.at(name);
  const json::Json* inner = &claims;
  for (const std::string& part : split(name, '.')) inner = &json::member(*inner, part.c_str());
  return *inner;
}

bool is_value(const json::Json& claim, const std::string& value) {
  return claim.is_string() ? claim == value
                           : (claim.is_boolean() || claim.is_number_integer()) && claim.dump() == value;
}

bool has_value(const json::Json& claim, const std::string& value) {
  if (!claim.is_array()) return is_value(claim, value);
  return std::any_of(claim.begin(), claim.end(), [&](const json::Json& item) { return is_value(item, value); });
}

bool is_project_name(const std::string& name) {
  return name == every_project ||
         (!name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos);
}

}  // namespace

Rules::Rules(const Settings& settings) : name_claim_(settings.get<std::string>("name_claim").value_or("email")) {
  const CheckedSettings checked("auth-oidc", settings);
  for (const Settings& table : settings.tables("rules")) {
    const std::string key = "rules[" + std::to_string(rules_.size()) + "].";
    const auto role = role_named(table.get<std::string>("role").value_or(""));
    if (!role) throw checked.fault(key + "role", "must be admin, member, viewer or metrics");
    const auto projects = table.get<std::vector<std::string>>("projects").value_or(std::vector<std::string>());
    if (is_project_role(*role) == projects.empty()) {
      throw checked.fault(key + "projects", projects.empty()
                                                ? R"(is required for this role; "*" stands for all)"
                                                : "cannot go with this role, which holds for the whole server");
    }
    if (!std::ranges::all_of(projects, is_project_name)) {
      throw checked.fault(key + "projects", R"(must have the names of projects, or "*")");
    }
    rules_.push_back({table.get<std::string>("claim").value_or(""),
                      table.get<std::string>("value").value_or(""),
                      {*role, projects}});
  }
}

std::vector<std::string> Rules::named_projects() const {
  std::vector<std::string> names;
  for (const Rule& rule : rules_) names.insert(names.end(), rule.gives.projects.begin(), rule.gives.projects.end());
  return names;
}

Principal Rules::apply(const json::Json& claims) const {
  const json::Json& name = claim_in(claims, name_claim_);
  Principal principal{name.is_string() ? name.get<std::string>() : json::text_in(claims, "sub")};
  if (principal.subject.empty()) throw Error(code::unauthorized, "it has no `sub`");
  for (const Rule& rule : rules_) {
    if (has_value(claim_in(claims, rule.claim), rule.value)) principal.roles.push_back(rule.gives);
  }
  return principal;
}

}  // namespace sandmoat::oidc
