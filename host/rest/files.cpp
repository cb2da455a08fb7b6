#include "host/control/files.hpp"

#include "host/archive/tar.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

std::string path_of(const Call& call) { return tree::sandbox_path(call.params.at("path")); }
bool names_folder(const Call& call) { return call.params.at("path").empty() || call.params.at("path").ends_with('/'); }

Json present_entry(const tree::Entry& entry) {
  constexpr std::array types{"file", "folder", "link", "link", "other"};
  Json shown{{"name", entry.path},
             {"type", types.at(static_cast<std::size_t>(entry.kind))},
             {"size", entry.size},
             {"modified", format_time(Time(std::chrono::seconds(entry.modified)))}};
  // JSON cannot hold a name that is not UTF-8.
  if (!wire::is_utf8(entry.path)) shown["encoded_name"] = percent_encode(entry.path);
  return shown;
}

Response tar_response(const Call& call, std::unique_ptr<tree::Source> entries) {
  const TarModule& tar = load_module<TarModule>();
  const auto pack = call.flag("all", false) ? tar.pack_all : tar.pack;
  return call.download(pack(std::move(entries)), "application/x-tar");
}

Task<Response> get_file(const Call* call) {
  const std::string path = path_of(*call);
  if (names_folder(*call))
    co_return page_response(list_folder(call->run().readable(), path, call->page(1000)), present_entry);
  const RunFiles files = co_await call->run().await_files(path, call->request.stop);
  Download file = read_file_in(files, path, call->request.stop);
  Response response = call->download(std::move(file.contents), "application/octet-stream");
  response.length = file.size;
  co_return response;
}

Task<Response> put_file(const Call* call) {
  const WorkingSandbox sandbox = call->run().working();
  const auto length = static_cast<std::uint64_t>(whole_number(call->header("content-length")).value_or(0));
  if (length > disk_limit(sandbox)) throw Error(code::too_large, "the file is larger than the run's `disk` limit");
  tree::Entry entry;
  entry.path = path_of(*call);
  if (call->flag("executable", false) || names_folder(*call)) entry.mode = 0755;
  if (names_folder(*call)) entry.kind = tree::Kind::folder;
  if (names_folder(*call) && call->request.body != nullptr) {
    const std::string start = co_await call->request.body->next();
    if (!start.empty()) throw Error(code::invalid, "a path that ends in a slash makes a folder, and takes no body");
  }
  co_await write_entry(sandbox, std::move(entry), call->request.body);
  co_return no_content();
}

Response delete_file(const Call& call) {
  const WorkingSandbox sandbox = call.run().working();
  delete_path(sandbox, path_of(call));
  return no_content();
}

Task<Response> get_archive(const Call* call) {
  const std::string path = path_of(*call);
  const RunFiles files = co_await call->run().await_files(path, call->request.stop);
  const TreeRequest request{path, names_folder(*call) ? "" : tree::name_of(path), call->flag("all", false),
                            call->flag("follow", false)};
  co_return tar_response(*call, read_tree(files, request, call->request.stop));
}

// libarchive pulls its bytes, so this keeps a thread while it waits for the client.
Task<Response> put_archive(const Call* call) {
  const WorkingSandbox sandbox = call->run().working();
  if (call->request.body == nullptr) throw Error(code::invalid, "the body must be a tar file");
  const std::string folder = path_of(*call);
  const std::unique_ptr<Reader> archive = blocking_reader(borrowed(*call->request.body));
  const auto entries = load_module<TarModule>().unpack(*archive, disk_limit(sandbox));
  co_await write_tree(sandbox, folder, entries.get(), call->flag("follow", false));
  co_return no_content();
}

Task<Response> get_artifacts(const Call* call) {
  const RunFiles files = co_await call->run().await_files("out", call->request.stop);
  co_return tar_response(*call, read_artifacts(files, call->flag("all", false), call->request.stop));
}

}  // namespace

std::vector<Route> file_routes() {
  return {
      {"GET", "/v1/runs/{run}/files/{path}", get_file, {"limit", "cursor"}, {.descriptors = 2}},
      {"PUT", "/v1/runs/{run}/files/{path}", put_file, {"executable"}, {.descriptors = 2, .streams_body = true}},
      {"DELETE", "/v1/runs/{run}/files/{path}", delete_file},
      {"GET", "/v1/runs/{run}/archive/{path}", get_archive, {"all", "follow"}, {.descriptors = 2}},
      {"PUT",
       "/v1/runs/{run}/archive/{path}",
       put_archive,
       {"follow"},
       {.descriptors = 2, .blocks = true, .streams_body = true}},
      {"GET", "/v1/runs/{run}/artifacts", get_artifacts, {"all"}, {.descriptors = 2}},
  };
}

}  // namespace sandmoat::host
