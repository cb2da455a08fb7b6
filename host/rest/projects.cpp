#include <sandmoat/roles.hpp>

#include "core/admission.hpp"
#include "host/input/shapes.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

const std::string& project_id(const Call& call) { return call.params.at("project"); }

Json present_key(const KeyRecord& key) {
  return {{"id", key.id},
          {"project", key.project},
          {"name", key.name},
          {"role", role_name(core::role_of(key))},
          {"created_at", format_time(key.created_at)},
          {"expires_at", key.expires_at ? Json(format_time(*key.expires_at)) : Json()}};
}

Json present_project(const core::Project& project) { return present(project); }

Response create_project(const Call& call) {
  const Field body = call.body({"id", "quota", "ceiling"});
  core::Project project;
  project.id = body["id"].required(body["id"].name());
  project.ceiling.emplace();
  read_project(body, call.admin().service_names(), project);
  Response response = json_response(present_project(call.admin().create_project(project)), 201);
  response.headers["location"] = "/v1/projects/" + project.id;
  return response;
}

Response list_projects(const Call& call) {
  return page_response(call.control().projects(call.caller, call.page()), present_project);
}

Response get_project(const Call& call) { return json_response(present_project(call.project().get())); }

Response update_project(const Call& call) {
  const Field body = call.body({"quota", "ceiling"});
  const std::vector<std::string> services = call.admin().service_names();
  const auto change = [&](core::Project& project) { read_project(body, services, project); };
  return json_response(present_project(call.admin().update_project(project_id(call), change)));
}

Response delete_project(const Call& call) {
  call.admin().delete_project(project_id(call));
  return no_content();
}

Response create_key(const Call& call) {
  const Field body = call.body({"name", "role", "expires_at", "expires_in"});
  const auto role = role_named(body["role"].choice({"member", "viewer", "metrics"}).value_or(""));
  std::optional<Time> expires_at;
  if (const auto text = body["expires_at"].text()) {
    expires_at = parse_time(*text);
    if (!expires_at) body["expires_at"].fail("must be an RFC 3339 time, such as 2030-01-31T12:00:00Z");
  }
  if (const auto life = body["expires_in"].duration(std::chrono::seconds(1), std::chrono::days(3650))) {
    if (expires_at) body["expires_in"].fail("cannot go with `expires_at`");
    expires_at = system_now() + *life;
  }
  const auto key = call.admin().create_key(project_id(call), body["name"].text(256).value_or(""),
                                           role.value_or(AccessRole::member), expires_at);
  Json shown = present_key(key.record);
  shown["key"] = key.secret;
  return json_response(shown, 201);
}

Response list_keys(const Call& call) {
  return page_response(call.admin().keys(project_id(call), call.page()), present_key);
}

Response revoke_key(const Call& call) {
  call.admin().revoke_key(project_id(call), call.params.at("key"));
  return no_content();
}

Response list_templates(const Call& call) {
  return page_response(call.project().templates(call.page()), [](const UsableTemplate& usable) {
    return Json{{"name", usable.name}, {"harness", usable.harness}};
  });
}

Response list_pools(const Call& call) {
  return page_response(call.control().pools(call.caller, call.page()), [](const core::Pool::Status& pool) {
    return Json{{"project", pool.project},
                {"template", pool.template_name},
                {"size", pool.size},
                {"ready", pool.ready},
                {"error", or_null(pool.error)}};
  });
}

}  // namespace

std::vector<Route> project_routes() {
  return {
      {"POST", "/v1/projects", create_project, {}, {.access = Access::admin_key}},
      {"GET", "/v1/projects", list_projects, {"limit", "cursor"}},
      {"GET", "/v1/projects/{project}", get_project},
      {"PATCH", "/v1/projects/{project}", update_project, {}, {.access = Access::admin_key}},
      {"DELETE", "/v1/projects/{project}", delete_project, {}, {.access = Access::admin_key}},
      {"POST", "/v1/projects/{project}/keys", create_key, {}, {.access = Access::admin_key, .secret = "key"}},
      {"GET", "/v1/projects/{project}/keys", list_keys, {"limit", "cursor"}, {.access = Access::admin_key}},
      {"DELETE", "/v1/projects/{project}/keys/{key}", revoke_key, {}, {.access = Access::admin_key, .urgent = true}},
      {"GET", "/v1/projects/{project}/templates", list_templates, {"limit", "cursor"}},
      {"GET", "/v1/pools", list_pools, {"limit", "cursor"}},
  };
}

}  // namespace sandmoat::host
