#include "host/archive/tar.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_skipped_names = 20;
constexpr std::size_t max_written_events = 20;
constexpr const char* bytes_type = "application/octet-stream";

std::string path_of(const Call& call) { return tree::normalize(call.params.at("path")); }
bool names_folder(const Call& call) { return call.params.at("path").empty() || call.params.at("path").ends_with('/'); }

std::uint64_t disk_of(const core::Run& run) {
  return static_cast<std::uint64_t>(run.resources.disk.value_or(run.resources.memory));
}

std::string describe(const tree::Entry& entry) {
  if (entry.kind == tree::Kind::other) return printable(entry.target.substr(0, 200));
  if (entry.kind == tree::Kind::file) return "a file";
  return entry.kind == tree::Kind::folder ? "a folder" : "a link";
}

tree::Entry root_of(tree::Source& entries) {
  auto root = entries.next();
  if (!root) throw wire::malformed();
  return std::move(*root);
}

core::Note file_note(const Call& call, const char* type, const std::string& path) {
  return {type, {{"path", path.empty() ? "." : path}}, call.caller.actor};
}

// A change is recorded before it is made, and is refused if it cannot be.
void record_change(const Call& call, const Call::Inside& inside, const char* type, const std::string& path) {
  call.engine.journal().append(inside.run.project, inside.run.id, file_note(call, type, path));
}

// A store that fails must not cost a run its results, so a download goes ahead without its event.
void record_download(const Call& call, const std::string& path) {
  call.engine.runs().try_record(call.run_id(), file_note(call, "files.read", path));
}

// What may leave a sandbox: files and folders. A link could point an unpacker anywhere, so it stays behind with
// devices and pipes, and an event says so. A caller that asks for `all` gets the links, and a marker for the rest.
class Export : public tree::Source {
 public:
  // With an empty `name`, the entries are what the folder at `path` holds.
  Export(const Call& call, const Call::Inside& inside, std::string path, std::string name)
      : runs_(call.engine.runs()),
        run_(inside.run.id),
        path_(std::move(path)),
        name_(std::move(name)),
        all_(call.flag("all", false)),
        entries_(inside.guest().get({path_, false, disk_of(inside.run)}, call.request.stop)),
        root_(root_of(*entries_)) {
    if (!name_.empty() && !is_sent(*root_)) {
      throw Error(code::conflict, quote(path_) + " cannot be copied: " + describe(*root_));
    }
    record_download(call, path_);
  }

  std::optional<tree::Entry> next() override {
    while (auto entry = root_ ? std::exchange(root_, std::nullopt) : entries_->next()) {
      const bool nameless = entry->path.empty() && name_.empty();
      if (nameless && entry->kind == tree::Kind::folder) continue;
      if (nameless || !is_sent(*entry)) {
        note_skipped(*entry);
        if (!all_) continue;
        entry->target = describe(*entry);
        entry->kind = tree::Kind::other;
        entry->size = 0;
      }
      entry->path = tree::join(name_, entry->path);
      return entry;
    }
    if (skipped_count_ > 0) {
      runs_.try_record(run_, core::Note("files.skipped",
                                        {{"count", skipped_count_}, {"unreadable", unreadable_}, {"files", skipped_}})
                                 .from_sandbox());
    }
    return std::nullopt;
  }

  std::size_t read(std::span<char> buffer) override { return entries_->read(buffer); }

 private:
  [[nodiscard]] bool is_sent(const tree::Entry& entry) const {
    return entry.kind == tree::Kind::file || entry.kind == tree::Kind::folder ||
           (all_ && entry.kind == tree::Kind::link && !entry.target.empty());
  }

  void note_skipped(const tree::Entry& entry) {
    if (tree::is_unreadable(entry)) ++unreadable_;
    if (++skipped_count_ <= max_skipped_names) {
      skipped_.push_back({{"path", tree::join(path_, entry.path)}, {"reason", describe(entry)}});
    }
  }

  core::Runs& runs_;
  std::string run_;
  std::string path_;
  std::string name_;
  bool all_;
  std::unique_ptr<tree::Source> entries_;
  std::optional<tree::Entry> root_;
  Json skipped_ = Json::array();
  std::size_t skipped_count_ = 0;
  std::size_t unreadable_ = 0;
};

// A request's body as a tree of one file, or with no body, of nothing.
class Upload : public tree::Source {
 public:
  Upload(std::optional<tree::Entry> entry, Reader* body) : entry_(std::move(entry)), body_(body) {}
  std::optional<tree::Entry> next() override { return std::exchange(entry_, std::nullopt); }
  std::size_t read(std::span<char> buffer) override { return body_ != nullptr ? body_->read(buffer) : 0; }

 private:
  std::optional<tree::Entry> entry_;
  Reader* body_;
};

// A tar that is unpacked into the workspace itself. Each of its top paths gets an event before it is written. If
// there are too many, one event for the whole workspace stands for the rest.
class RecordedUpload : public tree::Source {
 public:
  RecordedUpload(const Call& call, const Call::Inside& inside, tree::Source& entries)
      : call_(call), inside_(inside), entries_(entries) {}

  std::optional<tree::Entry> next() override {
    auto entry = entries_.next();
    if (entry && std::ranges::none_of(tops_, [&](const std::string& top) { return tree::within(entry->path, top); })) {
      tops_.push_back(tops_.size() < max_written_events ? entry->path : "");
      record_change(call_, inside_, "files.written", tops_.back());
    }
    return entry;
  }
  std::size_t read(std::span<char> buffer) override { return entries_.read(buffer); }

 private:
  const Call& call_;
  const Call::Inside& inside_;
  tree::Source& entries_;
  std::vector<std::string> tops_;
};

HttpResponse tar_response(const Call& call, std::unique_ptr<tree::Source> entries) {
  const TarModule& tar = load_module<TarModule>();
  const auto pack = call.flag("all", false) ? tar.pack_all : tar.pack;
  return stream_response(pack(std::move(entries)), "application/x-tar");
}

void store(const Call::Inside& inside, const std::string& folder, tree::Source& entries) {
  try {
    inside.guest().put(folder, entries);
  } catch (const Error& error) {
    if (error.code() != code::no_space) throw;
    throw Error(error.code(), std::string(error.what()) + "; the run's `disk` limit is " +
                                  format_size(static_cast<std::int64_t>(disk_of(inside.run))));
  }
}

Listing open_listing(GuestClient& guest, const std::string& path) {
  // It may outlive this request, so it does not stop with it.
  Listing listing{.path = path, .entries = guest.get({path, true}, {})};
  if (const tree::Entry root = root_of(*listing.entries); root.kind != tree::Kind::folder) {
    throw Error(code::conflict, quote(path) + " cannot be listed: " + describe(root));
  }
  listing.current = listing.entries->next();
  return listing;
}

HttpResponse list_folder(const Call& call, GuestClient& guest, const std::string& path) {
  const std::int64_t first = call.number("cursor", 0);
  const std::int64_t limit = call.number("limit", 1000, 1, 1000);
  auto kept = guest.listings().take(path, first);
  Listing listing = kept ? std::move(*kept) : open_listing(guest, path);
  constexpr std::array types{"file", "folder", "link", "link", "other"};
  Json items = Json::array();
  for (; listing.current; ++listing.index) {
    if (listing.index - first == limit) {
      guest.listings().keep(std::move(listing));
      return list_response(std::move(items), first + limit);
    }
    const tree::Entry& entry = *listing.current;
    if (listing.index >= first) {
      items.push_back({{"name", entry.path},
                       {"type", types.at(static_cast<std::size_t>(entry.kind))},
                       {"size", entry.size},
                       {"modified", format_time(Time(std::chrono::seconds(entry.modified)))}});
    }
    listing.current = listing.entries->next();
  }
  return list_response(std::move(items));
}

HttpResponse get_file(const Call& call) {
  const Call::Inside inside = call.readable();
  const std::string path = path_of(call);
  if (names_folder(call)) return list_folder(call, inside.guest(), path);
  auto file = inside.guest().get({path, false, disk_of(inside.run)}, call.request.stop);
  const tree::Entry entry = root_of(*file);
  if (entry.kind != tree::Kind::file) {
    const char* hint = entry.kind == tree::Kind::folder ? "; add a slash to list it" : "";
    throw Error(code::conflict, quote(path) + " cannot be read: " + describe(entry) + hint);
  }
  record_download(call, path);
  HttpResponse response = stream_response(std::move(file), bytes_type);
  response.length = entry.size;
  return response;
}

HttpResponse put_file(const Call& call) {
  const Call::Inside inside = call.working();
  const auto length = static_cast<std::uint64_t>(whole_number(call.header("content-length")).value_or(0));
  if (length > disk_of(inside.run)) throw Error(code::too_large, "the file is larger than the run's `disk` limit");
  tree::Entry entry{
      .path = path_of(call),
      .mode = static_cast<std::uint16_t>(call.flag("executable", false) || names_folder(call) ? 0755 : 0644)};
  if (names_folder(call)) {
    entry.kind = tree::Kind::folder;
    if (std::array<char, 1> byte{}; call.request.body != nullptr && call.request.body->read(byte) > 0) {
      throw Error(code::invalid, "a path that ends in a slash makes a folder, and takes no body");
    }
  }
  Upload upload(entry, call.request.body);
  record_change(call, inside, "files.written", entry.path);
  store(inside, "", upload);
  return no_content();
}

HttpResponse delete_file(const Call& call) {
  const Call::Inside inside = call.working();
  const std::string path = path_of(call);
  record_change(call, inside, "files.deleted", path);
  inside.guest().remove(path);
  return no_content();
}

HttpResponse get_archive(const Call& call) {
  const std::string path = path_of(call);
  const std::string name = names_folder(call) ? "" : tree::name_of(path);
  return tar_response(call, std::make_unique<Export>(call, call.readable(), path, name));
}

HttpResponse put_archive(const Call& call) {
  const Call::Inside inside = call.working();
  if (call.request.body == nullptr) throw Error(code::invalid, "the body must be a tar file");
  const std::string folder = path_of(call);
  const auto entries = load_module<TarModule>().unpack(*call.request.body, disk_of(inside.run));
  if (folder.empty()) {
    RecordedUpload recorded(call, inside, *entries);
    store(inside, folder, recorded);
  } else {
    record_change(call, inside, "files.written", folder);
    store(inside, folder, *entries);
  }
  return no_content();
}

HttpResponse get_artifacts(const Call& call) {
  const Call::Inside inside = call.readable();
  try {
    return tar_response(call, std::make_unique<Export>(call, inside, "out", ""));
  } catch (const Error& error) {
    if (error.code() != code::not_found) throw;
    return tar_response(call, std::make_unique<Upload>(std::nullopt, nullptr));  // The run deleted the folder.
  }
}

}  // namespace

std::vector<Route> file_routes() {
  return {
      {"GET", "/v1/runs/{run}/files/{path}", get_file, {"limit", "cursor"}, Route::waits},
      {"PUT", "/v1/runs/{run}/files/{path}", put_file, {"executable"}, Route::waits},
      {"DELETE", "/v1/runs/{run}/files/{path}", delete_file},
      {"GET", "/v1/runs/{run}/archive/{path}", get_archive, {"all"}, Route::waits},
      {"PUT", "/v1/runs/{run}/archive/{path}", put_archive, {}, Route::waits},
      {"GET", "/v1/runs/{run}/artifacts", get_artifacts, {"all"}, Route::waits},
  };
}

}  // namespace sandmoat::host
