// A project's drive, from outside. The service answers these as it does a sandbox.
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

Response pass_to_drive(const Call& call) {
  const ProjectHandle project = call.project();
  const auto upload = call.request.body != nullptr ? blocking_reader(borrowed(*call.request.body)) : nullptr;
  HttpRequest request{
      call.request.method, "/" + percent_encode(call.params.at("path"), true), {}, upload.get(), call.request.stop};
  for (char mark = '?'; const auto& [name, value] : call.query) {
    request.target += std::exchange(mark, '&') + name + "=" + percent_encode(call.text(name).value_or(""));
  }
  for (const char* name : {"content-length", "range"}) {
    if (call.request.headers.contains(name)) request.headers[name] = call.header(name);
  }
  HttpResponse answer = project.call_drive(request);
  Response response{answer.status, std::move(answer.headers)};
  if (answer.body) response.body = read_on_lane(std::move(answer.body), call.parts, call.share);
  response.length = answer.length;
  return response;
}

}  // namespace

std::vector<Route> drive_routes() {
  const RouteTraits passed{.descriptors = 2, .blocks = true, .streams_body = true};
  return {
      {"GET", "/v1/projects/{project}/drive/{path}", pass_to_drive, {"search", "limit", "cursor"}, passed},
      {"PUT", "/v1/projects/{project}/drive/{path}", pass_to_drive, {}, passed},
      {"DELETE", "/v1/projects/{project}/drive/{path}", pass_to_drive, {"recursive", "all"}, passed},
  };
}

}  // namespace sandmoat::host
