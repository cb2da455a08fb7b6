#include <Poco/DateTimeFormat.h>
#include <Poco/DateTimeFormatter.h>

#include <sandmoat/json.hpp>

#include "paths.hpp"
#include "requests.hpp"

namespace sandmoat::drive {
namespace {

using json::Json;

constexpr std::int64_t page_size = 1000;

std::int64_t limit_of(const Asked& asked, std::int64_t usual, std::int64_t most) {
  const auto limit = asked.parameters.contains("limit") ? whole_number(asked.parameters.at("limit")) : usual;
  if (limit && *limit >= 1 && *limit <= most) return *limit;
  throw Error(code::invalid, "`limit` must be a whole number from 1 to " + std::to_string(most));
}

// What a caller with `prefix` sees.
struct View {
  std::string prefix;

  Entry at(Index& index, const std::string& path) const {
    const auto entry = is_within(path, prefix) ? index.find(path) : std::nullopt;
    if (!entry && !is_within(prefix, path)) throw missing(path);
    return entry.value_or(Entry{path, true});
  }

  std::vector<Entry> below(Index& index, const std::string& folder, const std::string& after,
                           std::int64_t limit) const {
    if (is_within(folder, prefix)) return index.children(folder, after, limit);
    const std::string next = prefix.substr(0, prefix.find('/', folder.size() + 1));
    return next > after ? std::vector{at(index, next)} : std::vector<Entry>();
  }
};

Json describe(const Entry& entry) {
  return {{"name", name_of(entry.path)},
          {"path", entry.path},
          {"type", entry.folder ? "folder" : "file"},
          {"size", entry.size},
          {"modified", Poco::DateTimeFormatter::format(Poco::Timestamp::fromEpochTime(entry.modified),
                                                       Poco::DateTimeFormat::ISO8601_FORMAT)}};
}

std::string element(const std::string& name, const std::string& content) {
  return "<d:" + name + ">" + content + "</d:" + name + ">";
}

// A name appears only in the URL, where it is encoded, so nothing here needs escaping.
std::string properties_of(const Entry& entry, const std::string& more = "") {
  const std::string url =
      "/drive/" + percent_encode(entry.path, true) + (entry.folder && !entry.path.empty() ? "/" : "");
  const std::string properties = element("resourcetype", entry.folder ? "<d:collection/>" : "") +
                                 (entry.folder ? "" : element("getcontentlength", std::to_string(entry.size))) +
                                 element("getlastmodified", http_time(entry.modified)) + more;
  return element("response", element("href", url) + element("propstat", element("prop", properties) +
                                                                            element("status", "HTTP/1.1 200 OK"))) +
         "\n";
}

class Multistatus : public PieceReader {
 public:
  Multistatus(const Asked& asked, bool deep)
      : volume_(asked.volume), view_{asked.prefix()}, folder_(asked.path), stop_(asked.order.stop) {
    volume_->with_index(stop_, [&](Index& index) {
      const Entry entry = view_.at(index, folder_);
      const std::int64_t used = index.totals().bytes;
      const std::string quota =
          element("quota-used-bytes", std::to_string(used)) +
          element("quota-available-bytes", std::to_string(std::max<std::int64_t>(asked.order.bounds.bytes - used, 0)));
      ready_ += properties_of(entry, entry.folder ? quota : "");
      add_page(deep && entry.folder ? view_.below(index, folder_, "", page_size) : std::vector<Entry>());
    });
  }

 private:
  std::string next_piece() override {
    if (ready_.empty() && !last_.empty()) {
      volume_->with_index(stop_, [&](Index& index) { add_page(view_.below(index, folder_, last_, page_size)); });
    }
    return std::exchange(ready_, {});
  }

  void add_page(const std::vector<Entry>& page) {
    for (const Entry& entry : page) ready_ += properties_of(entry);
    last_ = std::ssize(page) == page_size ? page.back().path : "";
    if (last_.empty()) ready_ += "</d:multistatus>\n";
  }

  std::shared_ptr<Volume> volume_;
  View view_;
  std::string folder_;
  std::stop_token stop_;
  std::string ready_ = "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<d:multistatus xmlns:d=\"DAV:\">\n";
  std::string last_;  // Empty once there is no further page.
};

}  // namespace

std::string http_time(std::int64_t seconds) {
  return Poco::DateTimeFormatter::format(Poco::Timestamp::fromEpochTime(seconds), Poco::DateTimeFormat::HTTP_FORMAT);
}

HttpResponse list_as_webdav(const Asked& asked) {
  const std::string depth = value_of(asked.request.headers, "depth");
  if (!depth.empty() && depth != "0" && depth != "1") throw Error(code::invalid, "the Depth must be 0 or 1");
  read_all(asked.request.body, 1, "the request");  // It gets every property, whichever it asks for.
  return {
      207, {{"content-type", "application/xml; charset=utf-8"}}, std::make_unique<Multistatus>(asked, depth != "0")};
}

HttpResponse list_as_json(const Asked& asked) {
  const std::int64_t limit = limit_of(asked, page_size, page_size);
  const View view{asked.prefix()};
  std::vector<Entry> page;
  Totals totals;
  asked.volume->with_index(asked.order.stop, [&](Index& index) {
    if (!view.at(index, asked.path).folder) throw Error(code::conflict, "'" + asked.path + "' is a file");
    page = view.below(index, asked.path, joined(asked.path, value_of(asked.parameters, "cursor")), limit + 1);
    totals = index.totals();
  });
  const bool more = std::ssize(page) > limit;
  if (more) page.pop_back();
  Json items = Json::array();
  for (const Entry& entry : page) items.push_back(describe(entry));
  return json::response(
      {{"items", items},
       {"next", more ? Json(name_of(page.back().path)) : Json()},
       {"usage", {{"bytes", totals.bytes}, {"entries", totals.entries}, {"quota", asked.order.bounds.bytes}}}});
}

HttpResponse search(const Asked& asked) {
  const std::string& folder = is_within(asked.path, asked.prefix()) ? asked.path : asked.prefix();
  const Found found =
      asked.volume->search(asked.parameters.at("search"), folder, limit_of(asked, 20, 100), asked.order.stop);
  Json items = Json::array();
  for (const Hit& hit : found.hits) items.emplace_back(describe(hit.file))["snippet"] = hit.snippet;
  return json::response({{"items", items}, {"next", nullptr}, {"complete", found.complete}});
}

}  // namespace sandmoat::drive
