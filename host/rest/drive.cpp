// A project's drive, from outside. The service answers these as it does a sandbox.
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

HttpResponse pass_to_drive(const Call& call) {
  const core::Project project = call.engine.projects().require(call.params.at("project"));
  const auto drive = call.engine.services().find(core::drive_route);
  if (drive == call.engine.services().end()) {
    throw Error(code::unsupported, "this host has no drive: add \"drive\" to `plugins.services`");
  }
  const bool reads = call.request.method == "GET" || call.request.method == "HEAD";
  const DriveGrant grant{reads ? DriveGrant::Access::read : DriveGrant::Access::write};
  if (!call.caller.is_admin()) core::require_servable({.drive = grant}, project, *call.engine.policy());

  HttpRequest request{call.request.method,
                      "/" + percent_encode(call.params.at("path"), true),
                      {},
                      call.request.body,
                      call.request.stop};
  for (char mark = '?'; const auto& [name, value] : call.query) {
    request.target += std::exchange(mark, '&') + name + "=" + percent_encode(call.text(name).value_or(""));
  }
  for (const char* name : {"content-length", "range"}) {
    if (call.request.headers.contains(name)) request.headers[name] = call.header(name);
  }
  const auto record = [&](const std::string& action, const std::string& refusal) {
    if (reads || !refusal.empty()) return;
    const core::Note note{"drive.changed", {{"action", action}}, call.caller.actor};
    try {
      call.engine.journal().append(project.id, "", note);
    } catch (const Error& error) {
      // A deletion is how a full disk gets room again, so it goes first and is recorded afterwards.
      if (request.method != "DELETE" || error.code() != code::no_space) throw;
      call.engine.journal().defer(project.id, "", note);
    }
  };
  return drive->second->serve({project.id, "", {.drive = grant}, project.quota.drive, record}, request);
}

}  // namespace

std::vector<Route> drive_routes() {
  return {
      {"GET", "/v1/projects/{project}/drive/{path}", pass_to_drive, {"search", "limit", "cursor"}, Route::waits},
      {"PUT", "/v1/projects/{project}/drive/{path}", pass_to_drive, {}, Route::waits},
      {"DELETE", "/v1/projects/{project}/drive/{path}", pass_to_drive, {"recursive", "all"}, Route::waits},
  };
}

}  // namespace sandmoat::host
