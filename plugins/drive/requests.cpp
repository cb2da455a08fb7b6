// WebDAV of class 1, without properties of the client's own. A folder's URL also takes GET, for JSON.
#include "requests.hpp"

#include "paths.hpp"

namespace sandmoat::drive {
namespace {

constexpr const char* methods = "OPTIONS, GET, HEAD, PROPFIND, PUT, MKCOL, DELETE, MOVE, COPY";
constexpr std::string_view route = "/drive";

bool names_folder(const HttpRequest& request) {
  const std::string path = path_in(request.target);
  return path.empty() || path.ends_with('/');
}

bool is_from_rclone(const HttpRequest& request) {
  return value_of(request.headers, "user-agent").starts_with("rclone/");
}

bool flag_of(const Asked& asked, const std::string& name, bool usual) {
  if (!asked.parameters.contains(name)) return usual;
  const std::string value = lower(asked.parameters.at(name));
  if (value != "true" && value != "false") throw Error(code::invalid, "`" + name + "` must be true or false");
  return value == "true";
}

Error outside(const Asked& asked, const std::string& path) {
  return {code::not_granted,
          "'" + path + "' is outside '" + asked.prefix() + "', the folder that this run was granted"};
}

struct Range {
  std::int64_t first;
  std::int64_t length;  // Not above 0 if none of it is in the file.
};

// Any header but one range of bytes may be ignored, and is.
std::optional<Range> range_in(std::string_view header, std::int64_t size) {
  const std::size_t dash = header.find('-');
  if (!header.starts_with("bytes=") || dash == std::string_view::npos) return std::nullopt;
  const std::string_view start = header.substr(0, dash).substr(std::strlen("bytes="));
  const auto first = whole_number(start);
  const auto last = dash + 1 == header.size() && first ? INT64_MAX : whole_number(header.substr(dash + 1));
  if (!last || (!first && !start.empty()) || (first && *last < *first)) return std::nullopt;
  if (!first) return Range{size - std::min(*last, size), std::min(*last, size)};
  return Range{*first, *first >= size ? 0 : std::min(*last, size - 1) - *first + 1};
}

// Calls `open` until it has had the version of the file that it was shown.
void with_file(const Asked& asked, const std::function<bool(const Entry&)>& open) {
  for (int tries = 0; tries < 10; ++tries) {
    const auto file = asked.volume->find_file(asked.path);
    if (file && open(*file)) return;
    if (file) continue;
    asked.volume->with_index(asked.order.stop, [&](Index& index) {
      if (!index.find(asked.path).value_or(Entry()).folder) throw missing(asked.path);
    });
    throw Error(code::conflict, "'" + asked.path + "' is a folder");
  }
  throw Error(code::conflict, "'" + asked.path + "' is replaced faster than it can be opened");
}

HttpResponse download(const Asked& asked) {
  HttpResponse response;
  with_file(asked, [&](const Entry& file) {
    const std::string tag = "\"" + file.version + "\"";
    const Headers& given = asked.request.headers;
    const bool stale = given.contains("if-range") && given.at("if-range") != tag;
    const auto range = stale ? std::nullopt : range_in(value_of(given, "range"), file.size);
    const auto [first, length] = range.value_or(Range{0, file.size});
    const std::string whole = "/" + std::to_string(file.size);
    if (range && length <= 0) {
      response = {.status = 416, .headers = {{"content-range", "bytes *" + whole}}, .length = 0};
      return true;
    }
    response = {.status = range ? 206 : 200,
                .headers = {{"content-type", "application/octet-stream"},
                            {"accept-ranges", "bytes"},
                            {"etag", tag},
                            {"last-modified", http_time(file.modified)}},
                .length = length};
    if (range)
      response.headers["content-range"] =
          "bytes " + std::to_string(first) + "-" + std::to_string(first + length - 1) + whole;
    if (asked.request.method == "HEAD") return true;
    response.body = asked.volume->read(file, first, length, asked.order.stop);
    return response.body != nullptr;
  });
  return response;
}

HttpResponse written(bool is_new) {
  return is_new ? HttpResponse{.status = 201, .length = 0} : HttpResponse{.status = 204};
}

std::string destination_of(const Asked& asked) {
  const std::string url = value_of(asked.request.headers, "destination");
  const std::size_t scheme = url.starts_with('/') ? std::string::npos : url.find("://");
  const std::string path =
      url.substr(scheme == std::string::npos ? 0 : std::min(url.find('/', scheme + 3), url.size()));
  if (!path.starts_with(std::string(route) + "/")) throw Error(code::invalid, "the Destination must be on the drive");
  return read_path(path.substr(route.size()));
}

HttpResponse move_or_copy(const Asked& asked) {
  const std::string to = destination_of(asked);
  if (!is_within(to, asked.prefix())) throw outside(asked, to);
  asked.call.record(lower(asked.request.method) + " /" + asked.path + " to /" + to, "");
  bool taken = false;
  // rclone 1.60 sends this with every copy, also when it means to replace a file.
  const bool meant = !is_from_rclone(asked.request) || asked.request.method == "MOVE";
  if (meant && lower(value_of(asked.request.headers, "overwrite")) == "f") {
    asked.volume->with_index(asked.order.stop, [&](Index& index) { taken = index.find(to).has_value(); });
  }
  if (taken) return {.status = 412};
  if (asked.request.method == "MOVE") return written(asked.volume->move(asked.order, asked.path, to));
  bool is_new = false;
  with_file(asked, [&](const Entry& file) {
    const auto body = asked.volume->read(file, 0, file.size, asked.order.stop);
    if (body) is_new = asked.volume->write(asked.order, to, body.get(), file.size);
    return body != nullptr;
  });
  return written(is_new);
}

HttpResponse remove_entry(const Asked& asked) {
  // rclone deletes each file that it thinks it has failed to upload. The relay in guest/commands/rclone_relay.hpp holds
  // those requests back, and adds `recursive` to the others.
  if (is_from_rclone(asked.request) && !asked.parameters.contains("recursive")) {
    throw Error(
        code::invalid,
        "to delete with rclone, use the `rclone` that comes first on the sandbox's PATH, and the remote `drive:`");
  }
  const bool all = flag_of(asked, "all", false);
  // A sandbox speaks WebDAV, which has no other kind of deletion.
  const bool recursive = flag_of(asked, "recursive", !asked.call.run.empty()) || all;
  if (all && !asked.path.empty()) throw Error(code::invalid, "`all` empties the whole drive, and takes no path");
  // An empty path may come from a variable that was not set. rclone also removes the root once it has seen it empty.
  if (asked.path.empty() && !all && (recursive || !is_from_rclone(asked.request))) {
    throw Error(code::invalid, "name a file or a folder; only `all=true` empties the whole drive");
  }
  asked.call.record("delete /" + asked.path, "");
  asked.volume->remove(asked.order, asked.path, recursive);
  return {.status = 204};
}

HttpResponse look(const Asked& asked) {
  const bool properties = asked.request.method == "PROPFIND";
  const bool listing = properties || names_folder(asked.request);
  if (!is_within(asked.path, asked.prefix()) && !(listing && is_within(asked.prefix(), asked.path))) {
    throw outside(asked, asked.path);
  }
  const bool searching = !properties && asked.parameters.contains("search");
  if (searching && !listing) throw Error(code::invalid, "`search` goes with a folder, whose path ends in a slash");
  asked.call.record((searching ? "search /" : listing ? "list /" : "read /") + asked.path, "");
  if (searching) return search(asked);
  if (!listing) return download(asked);
  return properties ? list_as_webdav(asked) : list_as_json(asked);
}

HttpResponse alter(const Asked& asked) {
  const std::string& method = asked.request.method;
  if (!asked.may_write()) {
    throw Error(code::not_granted, "this run was granted the drive for reading alone");
  }
  // Clients make each folder on the way to a file, and take 405 to mean that it is there.
  const auto exists = [] { return HttpResponse{.status = 405, .headers = {{"allow", "OPTIONS, GET, PROPFIND"}}}; };
  const bool inside = is_within(asked.path, asked.prefix());
  if (method == "MKCOL" && !inside && is_within(asked.prefix(), asked.path)) return exists();
  if (!inside) throw outside(asked, asked.path);
  if (method == "MOVE" || method == "COPY") return move_or_copy(asked);
  if (method == "DELETE") return remove_entry(asked);

  if (method == "MKCOL" || names_folder(asked.request)) {
    if (std::array<char, 1> byte{}; asked.request.body != nullptr && asked.request.body->read(byte) > 0) {
      throw Error(code::invalid, "a path that ends in a slash makes a folder, and takes no body");
    }
    asked.call.record("make /" + asked.path, "");
    const bool is_new = asked.volume->make_folder(asked.order, asked.path);
    return is_new || method != "MKCOL" ? written(is_new) : exists();
  }
  if (asked.request.headers.contains("content-range")) throw Error(code::invalid, "a file can only be written whole");
  asked.call.record("write /" + asked.path, "");
  const std::int64_t length = whole_number(value_of(asked.request.headers, "content-length")).value_or(0);
  return written(asked.volume->write(asked.order, asked.path, asked.request.body, length));
}

}  // namespace

HttpResponse answer(const ServiceCall& call, const HttpRequest& request, std::shared_ptr<Volume> volume,
                    Bounds bounds) {
  const Asked asked{call,
                    request,
                    std::move(volume),
                    {bounds, request.stop},
                    read_path(path_in(request.target)),
                    parameters_in(request.target, {"search", "limit", "cursor", "recursive", "all"})};
  const std::string& method = request.method;
  if (method == "OPTIONS") return {.headers = {{"dav", "1"}, {"allow", methods}}};
  if (method == "GET" || method == "HEAD" || method == "PROPFIND") return look(asked);
  if (method == "PUT" || method == "MKCOL" || method == "DELETE" || method == "MOVE" || method == "COPY")
    return alter(asked);
  throw Error(code::method_not_allowed, std::string("the drive takes ") + methods);
}

}  // namespace sandmoat::drive
