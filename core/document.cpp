#include "core/document.hpp"

#include <utility>

namespace sandmoat::core::document {
namespace {

using TextList = std::vector<std::string>;

constexpr std::array drive_accesses{"none", "read", "write"};

// Stores each grant in the first format's members if they can say all of it, and otherwise in `grants`. Release 0.1.0
// ignores `grants`, so it may see less than was granted, but never more. Only a run has a member for a drive's prefix.
void store_grants(const ServiceGrants& grants, bool is_run, Json& stored) {
  const auto store_access = [&](std::size_t level) {
    stored["drive"] = is_run ? Json(level) : Json(drive_accesses.at(level));
  };
  store_access(0);
  if (is_run) stored["drive_prefix"] = "";
  stored["search"] = false;
  stored["connectors"] = stored["services"] = stored["grants"] = Json::array();
  for (const ServiceGrant& grant : grants) {
    const auto access = parameter_or<std::string>(&grant, "access", "");
    const auto prefix = parameter_or<std::string>(&grant, "prefix", "");
    const auto servers = parameter_or(&grant, "servers", TextList());
    GrantValues plain{{"access", access}};
    if (grant.parameters.contains("prefix")) plain["prefix"] = prefix;
    const bool is_plain_drive =
        grant.route == "drive" && (access == "read" || access == "write") && grant.parameters == plain;
    if (is_plain_drive && (is_run || prefix.empty())) {
      store_access(access == "read" ? 1 : 2);
      if (is_run) stored["drive_prefix"] = prefix;
    } else if (grant.route == "search" && grant.parameters.empty()) {
      stored["search"] = true;
    } else if (grant.route == "connectors" && !servers.empty() && grant.parameters.size() == 1) {
      stored["connectors"] = servers;
    } else if (grant.route.starts_with(services_prefix) && grant.parameters.empty()) {
      stored["services"].push_back(service_name(grant.route));
    } else {
      stored["grants"].push_back(write(grant));
    }
  }
}

// `access` is "none", "read" or "write". The other members are the same in a run and in a ceiling.
void add_first_format_grants(const Json& stored, const std::string& access, ServiceGrants& grants) {
  const ServiceGrants others = std::exchange(grants, {});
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
  grants.insert(grants.end(), others.begin(), others.end());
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
  add_first_format_grants(stored_run, drive_accesses.at(stored_run.value("drive", 0U)), grants);
}

void read_first_format(const Json& stored_project, Project& project) {
  const Json quota = stored_project.value("quota", Json::object()).value("drive", Json());
  if (quota.is_number()) project.quota.services["drive"] = quota.get<std::int64_t>();
  if (!project.ceiling) return;
  const Json& ceiling = stored_project.at("ceiling");
  add_first_format_grants(ceiling, ceiling.value("drive", "none"), project.ceiling->services);
}

void write_first_format(const ServiceGrants& grants, Json& stored_run) { store_grants(grants, true, stored_run); }

void write_first_format(const Project& project, Json& stored_project) {
  if (const auto drive = project.quota.services.find("drive"); drive != project.quota.services.end()) {
    stored_project["quota"]["drive"] = drive->second;
    stored_project["quota"]["services"].erase("drive");
  }
  if (project.ceiling) store_grants(project.ceiling->services, false, stored_project["ceiling"]);
}

}  // namespace sandmoat::core::document
