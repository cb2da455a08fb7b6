#include "host/input/snapshot_names.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

Json present_snapshot(const Snapshot& snapshot) {
  const KeptRecord& record = snapshot.record;
  Json skipped = Json::array();
  for (const auto& file : snapshot.skipped) skipped.push_back({{"path", file.path}, {"reason", file.reason}});
  return {{"id", record.id},
          {"name", or_null(record.name)},
          {"project", record.project},
          {"run", or_null(record.run)},
          {"template", or_null(snapshot.template_name)},
          {"image", or_null(snapshot.image)},
          {"size", record.size},
          {"files", snapshot.files},
          {"data_size", snapshot.data_size},
          {"skipped", {{"count", snapshot.skipped_count}, {"files", std::move(skipped)}}},
          {"created_at", format_time(record.created_at)},
          {"expires_at", record.expires_at ? Json(format_time(*record.expires_at)) : Json()}};
}

Response snapshot_made(const Snapshot& snapshot) {
  Response response = json_response(present_snapshot(snapshot), 201);
  response.headers["location"] = "/v1/snapshots/" + snapshot.record.id;
  return response;
}

SnapshotRequest read_snapshot_request(const Field& given) {
  return {read_snapshot_name(given["name"]),
          given["expires_in"].duration(std::chrono::seconds(1), std::chrono::days(3650))};
}

SnapshotHandle named_snapshot(const Call& call) {
  const std::string& which = call.params.at("snapshot");
  if (!is_dns_label(which)) throw Error(code::not_found, quote(which) + " is neither a snapshot's id nor its name");
  const bool any_project = which.starts_with(snapshot_id_start) && !call.text("project");
  return call.control().snapshot(call.caller, any_project ? "" : call.project_in(call.query_fields()), which);
}

Response create_snapshot(const Call& call) {
  const SnapshotRequest request = read_snapshot_request(call.body({"name", "expires_in"}));
  return snapshot_made(save_snapshot(call.run().readable(), request, call.request.stop));
}

Task<Response> await_snapshot(const Call* call) {
  const std::string id = co_await call->run().await_saved(call->request.stop);
  co_return json_response(present_snapshot(call->control().snapshot(call->caller, "", id).get()));
}

// libarchive pulls its bytes, so this keeps a thread while it waits for the client.
Response import_snapshot(const Call& call) {
  const SnapshotRequest request = read_snapshot_request(call.query_fields());
  const ProjectHandle project = call.control().project(call.caller, call.project_in(call.query_fields()));
  if (call.request.body == nullptr) throw Error(code::invalid, "the body must be a tar file");
  return snapshot_made(
      project.import_snapshot(request, *blocking_reader(borrowed(*call.request.body)), call.request.stop));
}

Response list_snapshots(const Call& call) {
  const PageRequest page = call.page();
  const Field given = call.query_fields();
  const KeptQuery query{.project = given["project"].name().value_or(""),
                        .name = given["name"].name().value_or(""),
                        .run = given["run"].name().value_or(""),
                        .before = page.cursor,
                        .limit = page.limit};
  return page_response(call.control().snapshots(call.caller, query), present_snapshot);
}

Response get_snapshot(const Call& call) { return json_response(present_snapshot(named_snapshot(call).get())); }

Response export_snapshot(const Call& call) {
  return call.download(named_snapshot(call).as_tar(call.request.stop), "application/x-tar");
}

Response delete_snapshot(const Call& call) {
  named_snapshot(call).remove();
  return no_content();
}

}  // namespace

std::vector<Route> snapshot_routes() {
  return {
      {"POST", "/v1/runs/{run}/snapshots", create_snapshot, {}, {.descriptors = 3, .blocks = true}},
      {"GET",
       "/v1/runs/{run}/snapshot",
       await_snapshot,
       {},
       {.served_by = ServedBy::driver_if_there, .descriptors = 1}},
      {"POST",
       "/v1/snapshots",
       import_snapshot,
       {"project", "name", "expires_in"},
       {.descriptors = 2, .blocks = true, .streams_body = true}},
      {"GET", "/v1/snapshots", list_snapshots, {"project", "name", "run", "limit", "cursor"}},
      {"GET", "/v1/snapshots/{snapshot}", get_snapshot, {"project"}},
      {"DELETE", "/v1/snapshots/{snapshot}", delete_snapshot, {"project"}, {.descriptors = 1, .blocks = true}},
      {"GET", "/v1/snapshots/{snapshot}/archive", export_snapshot, {"project"}, {.descriptors = 2, .blocks = true}},
  };
}

}  // namespace sandmoat::host
