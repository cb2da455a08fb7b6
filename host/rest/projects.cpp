#include "core/admission.hpp"
#include "host/input/shapes.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

const std::string& project_id(const Call& call) { return call.params.at("project"); }

// A page of items that are all in memory.
template <class Items, class Present>
HttpResponse page_of(const Call& call, const Items& all, Present present) {
  const std::int64_t first = std::min(call.number("cursor", 0), std::ssize(all));
  const std::int64_t end = std::min(first + call.page_size(), std::ssize(all));
  Json items = Json::array();
  std::transform(all.begin() + first, all.begin() + end, std::back_inserter(items), present);
  return list_response(std::move(items), end < std::ssize(all) ? std::optional(end) : std::nullopt);
}

Json present_key(const KeyRecord& key) {
  return {{"id", key.id},
          {"project", key.project},
          {"name", key.name},
          {"created_at", format_time(key.created_at)},
          {"expires_at", key.expires_at ? Json(format_time(*key.expires_at)) : Json()}};
}

void require_templates(const Call& call, const Field& body) {
  for (const Field& name : body["ceiling"]["templates"].items(1000)) {
    core::find_template(*call.engine.policy(), name.required(name.name()));
  }
}

// The next project of this name would get what was left.
void require_no_data(const Call& call, const std::string& project, const std::string& subject, const char* advice) {
  const core::Services& services = call.engine.services();
  const auto holder = std::ranges::find_if(services, [&](const auto& one) { return one.second->holds_data(project); });
  if (holder == services.end()) return;
  throw Error(code::conflict, subject + " '" + project + "' still has data in /" + holder->first + "; " + advice);
}

HttpResponse create_project(const Call& call) {
  const Field body = call.body({"id", "quota", "ceiling"});
  core::Project project{.id = body["id"].required(body["id"].name()), .ceiling = core::Ceiling()};
  read_project(body, project);
  require_templates(call, body);
  // A project that was taken out of the configuration was never made to empty its drive.
  if (!call.engine.projects().find(project.id) &&
      (!call.engine.projects().own_runs({.project = project.id, .limit = 1}).empty() ||
       !call.engine.store().projects().keys(project.id).empty())) {
    require_no_data(call, project.id, "an earlier project", "declare it in the configuration again to remove that");
  }
  call.engine.projects().create(project, call.caller.actor);
  HttpResponse response = json_response(core::describe(project), 201);
  response.headers["location"] = "/v1/projects/" + project.id;
  return response;
}

HttpResponse list_projects(const Call& call) {
  core::Projects& projects = call.engine.projects();
  if (!call.caller.is_admin()) return page_of(call, std::vector{projects.require(call.caller.project)}, core::describe);
  const std::int64_t offset = call.number("cursor", 0);
  const std::int64_t limit = call.page_size();
  auto page = projects.list(offset, limit + 1);
  const bool more = std::ssize(page) > limit;
  if (more) page.pop_back();
  Json items = Json::array();
  std::ranges::transform(page, std::back_inserter(items), core::describe);
  return list_response(std::move(items), more ? std::optional(offset + limit) : std::nullopt);
}

HttpResponse get_project(const Call& call) {
  return json_response(core::describe(call.engine.projects().require(project_id(call))));
}

HttpResponse update_project(const Call& call) {
  const Field body = call.body({"quota", "ceiling"});
  require_templates(call, body);
  const auto change = [&](core::Project& project) { read_project(body, project); };
  return json_response(core::describe(call.engine.projects().update(project_id(call), change, call.caller.actor)));
}

HttpResponse delete_project(const Call& call) {
  const core::Project project = call.engine.projects().require(project_id(call));
  if (!project.declared && project.id != core::default_name) {
    require_no_data(call, project.id, "the project", "remove that first");
  }
  call.engine.projects().remove(project_id(call), call.caller.actor);
  return no_content();
}

HttpResponse create_key(const Call& call) {
  const Field body = call.body({"name", "expires_at", "expires_in"});
  std::optional<Time> expires_at;
  if (const auto text = body["expires_at"].text()) {
    expires_at = parse_time(*text);
    if (!expires_at) body["expires_at"].fail("must be an RFC 3339 time, such as 2030-01-31T12:00:00Z");
  }
  if (const auto life = body["expires_in"].duration(std::chrono::seconds(1), std::chrono::days(3650))) {
    if (expires_at) body["expires_in"].fail("cannot go with `expires_at`");
    expires_at = system_now() + *life;
  }
  const auto key = call.engine.projects().create_key(project_id(call), body["name"].text(256).value_or(""), expires_at,
                                                     call.caller.actor);
  Json shown = present_key(key.record);
  shown["key"] = key.secret;
  return json_response(shown, 201);
}

HttpResponse list_keys(const Call& call) {
  // A project that was taken out of the configuration may have left keys, which can still be listed and revoked.
  const auto keys = call.engine.store().projects().keys(project_id(call));
  if (keys.empty()) call.engine.projects().require(project_id(call));
  return page_of(call, keys, present_key);
}

HttpResponse revoke_key(const Call& call) {
  call.engine.projects().revocations().revoke(project_id(call), call.params.at("key"), call.caller.actor);
  return no_content();
}

HttpResponse list_templates(const Call& call) {
  const core::Project project = call.engine.projects().require(project_id(call));
  const auto policy = call.engine.policy();
  std::vector<Json> usable;
  for (const auto& [name, base] : policy->templates) {
    if (core::may_use(project, name)) usable.push_back({{"name", name}, {"harness", base.harness}});
  }
  return page_of(call, usable, std::identity());
}

HttpResponse list_pools(const Call& call) {
  auto pools = call.engine.pool().status();
  std::erase_if(pools, [&](const auto& pool) { return !call.caller.sees(pool.project); });
  return page_of(call, pools, [](const core::Pool::Status& pool) {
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
      {"POST", "/v1/projects", create_project, {}, Route::admin},
      {"GET", "/v1/projects", list_projects, {"limit", "cursor"}},
      {"GET", "/v1/projects/{project}", get_project},
      {"PATCH", "/v1/projects/{project}", update_project, {}, Route::admin},
      {"DELETE", "/v1/projects/{project}", delete_project, {}, Route::admin},
      {"POST", "/v1/projects/{project}/keys", create_key, {}, Route::admin},
      {"GET", "/v1/projects/{project}/keys", list_keys, {"limit", "cursor"}, Route::admin},
      {"DELETE", "/v1/projects/{project}/keys/{key}", revoke_key, {}, Route::admin},
      {"GET", "/v1/projects/{project}/templates", list_templates, {"limit", "cursor"}},
      {"GET", "/v1/pools", list_pools, {"limit", "cursor"}},
  };
}

}  // namespace sandmoat::host
