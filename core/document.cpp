#include "core/document.hpp"

namespace sandmoat::core::document {
namespace {

// `access` is "none", "read" or "write". The other members are the same in a run and in a ceiling.
void add_first_format_grants(const Json& stored, const std::string& access, ServiceGrants& grants) {
  using TextList = std::vector<std::string>;
  if (access != "none") {
    GrantValues values{{"access", access}};
    if (const std::string prefix = stored.value("drive_prefix", ""); !prefix.empty()) values["prefix"] = prefix;
    grants.push_back({"drive", values});
  }
  if (stored.value("search", false)) grants.push_back({"search"});
  if (const TextList names = stored.value("connectors", TextList()); !names.empty()) {
    grants.push_back({"connectors", {{"servers", names}}});
  }
  for (const std::string& name : stored.value("services", TextList())) {
    grants.push_back({std::string(services_prefix) + name});
  }
}

}  // namespace

GrantValues read_grant_values(const Json& stored) {
  GrantValues values;
  for (const auto& member : stored.items()) {
    const Json& value = member.value();
    if (value.is_boolean()) {
      values[member.key()] = value.get<bool>();
    } else if (value.is_number()) {
      values[member.key()] = value.get<std::int64_t>();
    } else if (value.is_string()) {
      values[member.key()] = value.get<std::string>();
    } else {
      values[member.key()] = value.get<std::vector<std::string>>();
    }
  }
  return values;
}

void read_first_format(const Json& stored_run, ServiceGrants& grants) {
  constexpr std::array accesses{"none", "read", "write"};
  add_first_format_grants(stored_run, accesses.at(stored_run.value("drive", 0U)), grants);
}

void read_first_format(const Json& stored_project, Project& project) {
  const Json quota = stored_project.value("quota", Json::object()).value("drive", Json());
  if (quota.is_number()) project.quota.services["drive"] = quota.get<std::int64_t>();
  if (!project.ceiling) return;
  const Json& ceiling = stored_project.at("ceiling");
  add_first_format_grants(ceiling, ceiling.value("drive", "none"), project.ceiling->services);
}

}  // namespace sandmoat::core::document
