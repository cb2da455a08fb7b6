// A project's drive, from outside. The service answers these as it does a sandbox.
#include "host/api/call.hpp"
#include "host/input/text.hpp"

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
  std::string unrecorded;
  const auto append = [&](const std::string& action) {
    call.engine.journal().append(project.id, "", {"drive.changed", {{"action", action}}, call.caller.actor});
  };
  const auto record = [&](const std::string& action, const std::string& refusal) {
    if (reads || !refusal.empty()) return;
    try {
      append(action);
    } catch (const Error& error) {
      // A deletion is how a full disk gets room again, so it goes first and is recorded afterwards.
      if (request.method != "DELETE" || error.code() != code::no_space) throw;
      unrecorded = action;
    }
  };
  HttpResponse response =
      drive->second->serve({project.id, "", {.drive = grant}, project.quota.drive, record}, request);
  try {
    if (!unrecorded.empty()) append(unrecorded);
  } catch (const Error& error) {
    call.engine.telemetry().log(LogLevel::error, "no event records that " + call.caller.actor + " did " +
                                                     quote(unrecorded) + " on the drive of " + project.id + ": " +
                                                     error.what());
  }
  return response;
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
