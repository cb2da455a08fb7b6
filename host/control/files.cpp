#include "host/control/files.hpp"

#include <sandmoat/sandbox_tree.hpp>
#include <sandmoat/system_error.hpp>

#include "host/control/parts.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"
#include "host/kept/artifacts.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_skipped_names = 20;
constexpr std::size_t max_written_events = 20;
constexpr std::uint64_t max_outside_volume = std::uint64_t{64} * 1024 * MiB;

std::string kind_of(const tree::Entry& entry) {
  if (entry.kind == tree::Kind::other) return printable(entry.target.substr(0, 200));
  if (entry.kind == tree::Kind::file) return "a file";
  return entry.kind == tree::Kind::folder ? "a folder" : "a link";
}

// For a path that is not what the caller can use, or that the sandbox's user may not read.
Error cannot_be(const std::string& done, const std::string& path, const tree::Entry& entry, const char* hint = "") {
  const bool denied = entry.kind == tree::Kind::other && entry.target == errno_text(EACCES);
  return {denied ? code::forbidden : code::conflict, quote(path) + " cannot be " + done + ": " + kind_of(entry) + hint};
}

tree::Entry root_of(tree::Source& entries) {
  auto root = entries.next();
  if (!root) throw wire::malformed();
  return std::move(*root);
}

bool is_in_volume(const std::string& path) {
  return !path.starts_with('/') ||
         std::ranges::any_of(writable_folders, [&](const char* folder) { return tree::within(path, folder); });
}

// Only the guest knows where a path leads, and it is not trusted. So a folder that is named as part of the volume gets
// no more than `disk`. A single file there may be a link to a program or to data of the image.
wire::Get download_of(const std::string& path, bool follow, std::uint64_t disk) {
  return {.path = path,
          .max_bytes = disk,
          .follow = follow,
          .max_outside_file_bytes = max_outside_volume,
          .max_outside_folder_bytes = is_in_volume(path) ? 0 : max_outside_volume};
}

// A download that has begun. It keeps the run from being idle, and its sandbox from being removed.
struct OpenDownload {
  explicit OpenDownload(ReadableSandbox from) : sandbox(std::move(from)) {}

  ReadableSandbox sandbox;
  ScopeGuard under_way = sandbox->workload->downloads->begin();
};

// A file or folder on its way out.
class Outgoing : public tree::Source {
 public:
  Outgoing(std::shared_ptr<const OpenDownload> download, const std::string& path, bool follow,
           const std::stop_token& stop)
      : download_(std::move(download)),
        workload_(*download_->sandbox->workload),
        entries_(workload_.downloads->guest().get(download_of(path, follow, disk_limit(download_->sandbox)), stop)),
        collects_(path == artifacts_folder && !workload_.commands->is_watching() && !download_->sandbox->only_reads) {}

  std::optional<tree::Entry> next() override {
    workload_.downloads->note_progress();
    auto entry = entries_->next();
    if (!entry && collects_) workload_.results->set_collected(true);
    return entry;
  }

  std::size_t read(std::span<char> buffer) override {
    workload_.downloads->note_progress();
    return entries_->read(buffer);
  }

 private:
  std::shared_ptr<const OpenDownload> download_;
  Workload& workload_;
  std::unique_ptr<tree::Source> entries_;
  bool collects_;  // Their owner takes all of the artifacts, and no command could add to them.
};

// The part of a tree that may leave the sandbox, as `TreeRequest` says.
class Export : public tree::Source {
 public:
  Export(const RunFiles& files, TreeRequest request, const std::stop_token& stop)
      : record_(files.record),
        request_(std::move(request)),
        entries_(files.open(request_.path, request_.follow, stop)),
        root_(root_of(*entries_)) {
    if (!request_.name.empty() && !is_sent(*root_)) throw cannot_be("copied", request_.path, *root_);
    record_(FilesRead{request_.path});
  }

  std::optional<tree::Entry> next() override {
    while (auto entry = root_ ? std::exchange(root_, std::nullopt) : entries_->next()) {
      const bool nameless = entry->path.empty() && request_.name.empty();
      if (nameless && entry->kind == tree::Kind::folder) continue;
      if (nameless || !is_sent(*entry)) {
        note_skipped(*entry);
        if (!request_.all) continue;
        entry->target = kind_of(*entry);
        entry->kind = tree::Kind::other;
        entry->size = 0;
      }
      entry->path = tree::join(request_.name, entry->path);
      return entry;
    }
    if (skipped_.count > 0) record_(skipped_);
    return std::nullopt;
  }

  std::size_t read(std::span<char> buffer) override { return entries_->read(buffer); }

 private:
  [[nodiscard]] bool is_sent(const tree::Entry& entry) const {
    return entry.kind == tree::Kind::file || entry.kind == tree::Kind::folder ||
           (request_.all && entry.kind == tree::Kind::link && !entry.target.empty());
  }

  void note_skipped(const tree::Entry& entry) {
    if (tree::is_unreadable(entry)) ++skipped_.unreadable;
    if (++skipped_.count <= max_skipped_names) {
      skipped_.files.push_back({tree::join(request_.path, entry.path), kind_of(entry)});
    }
  }

  std::function<void(const WorkEvent&)> record_;
  TreeRequest request_;
  std::unique_ptr<tree::Source> entries_;
  std::optional<tree::Entry> root_;
  FilesSkipped skipped_;
};

class EmptyTree : public tree::Source {
 public:
  std::optional<tree::Entry> next() override { return std::nullopt; }
  std::size_t read(std::span<char> /*buffer*/) override { return 0; }
};

// A tree that is written into the workspace itself, or into the root. Each of its top paths gets an event before it is
// written. If there are too many, one event for the whole folder stands for the rest.
class RecordedUpload : public tree::Source {
 public:
  RecordedUpload(const WorkingSandbox& sandbox, std::string folder, tree::Source& entries)
      : sandbox_(sandbox), folder_(std::move(folder)), entries_(entries) {}

  std::optional<tree::Entry> next() override {
    auto entry = entries_.next();
    if (entry && std::ranges::none_of(tops_, [&](const std::string& top) { return tree::within(entry->path, top); })) {
      tops_.push_back(tops_.size() < max_written_events ? entry->path : "");
      sandbox_->record_before(FilesWritten{tree::sandbox_path(tree::join(folder_, tops_.back()))});
    }
    return entry;
  }
  std::size_t read(std::span<char> buffer) override { return entries_.read(buffer); }

 private:
  const WorkingSandbox& sandbox_;
  std::string folder_;
  tree::Source& entries_;
  std::vector<std::string> tops_;
};

Task<> name_limit_if_full(std::uint64_t limit, Task<> upload) {
  try {
    co_await upload;
  } catch (const Error& error) {
    if (error.code() != code::no_space) throw;
    throw Error(error.code(), std::string(error.what()) + "; the run's `disk` limit is " +
                                  format_size(static_cast<std::int64_t>(limit)));
  }
}

Listing open_listing(GuestClient& guest, const std::string& path) {
  // It may outlive this call, so it does not stop with it.
  Listing listing{.path = path, .entries = guest.get({.path = path, .listing = true, .follow = true}, {})};
  if (const tree::Entry root = root_of(*listing.entries); root.kind != tree::Kind::folder) {
    throw cannot_be("listed", path, root);
  }
  listing.current = listing.entries->next();
  return listing;
}

}  // namespace

std::uint64_t disk_limit(const ReadableSandbox& sandbox) {
  const Resources& resources = sandbox->run.resources;
  return static_cast<std::uint64_t>(resources.disk.value_or(resources.memory));
}

Page<tree::Entry> list_folder(const ReadableSandbox& sandbox, const std::string& path, const PageRequest& page) {
  GuestClient& guest = sandbox->guest();
  auto kept = guest.listings().take(path, page.cursor);
  Listing listing = kept ? std::move(*kept) : open_listing(guest, path);
  Page<tree::Entry> found;
  for (; listing.current; ++listing.index) {
    if (listing.index - page.cursor == page.limit) {
      found.next = listing.index;
      guest.listings().keep(std::move(listing));
      break;
    }
    if (listing.index >= page.cursor) found.items.push_back(*listing.current);
    listing.current = listing.entries->next();
  }
  return found;
}

RunFiles files_in(const ReadableSandbox& sandbox) {
  const auto download = std::make_shared<const OpenDownload>(sandbox);
  return {[download](const std::string& path, bool follow, const std::stop_token& stop) {
            // Elsewhere, /proc has the values of the run's variables.
            if (!is_in_volume(path)) download->sandbox->require_to_work();
            return std::make_unique<Outgoing>(download, path, follow, stop);
          },
          [sandbox](const WorkEvent& event) { sandbox->record_after(event); }};
}

Download read_file_in(const RunFiles& files, const std::string& path, const std::stop_token& stop) {
  auto file = files.open(path, true, stop);
  const tree::Entry entry = root_of(*file);
  if (entry.kind != tree::Kind::file) {
    throw cannot_be("read", path, entry, entry.kind == tree::Kind::folder ? "; add a slash to list it" : "");
  }
  files.record(FilesRead{path});
  return {std::move(file), entry.size};
}

std::unique_ptr<tree::Source> read_tree(const RunFiles& files, const TreeRequest& request,
                                        const std::stop_token& stop) {
  return std::make_unique<Export>(files, request, stop);
}

std::unique_ptr<tree::Source> read_artifacts(const RunFiles& files, bool all, const std::stop_token& stop) {
  try {
    return read_tree(files, {.path = artifacts_folder, .all = all}, stop);
  } catch (const Error& error) {
    if (error.code() != code::not_found) throw;
    return std::make_unique<EmptyTree>();
  }
}

Task<> write_entry(WorkingSandbox sandbox, tree::Entry entry, Body* contents) {
  sandbox->record_before(FilesWritten{entry.path});
  co_await name_limit_if_full(disk_limit(sandbox), sandbox->guest().put_one(std::move(entry), contents));
}

Task<> write_tree(WorkingSandbox sandbox, std::string folder, tree::Source* entries, bool follow) {
  RecordedUpload recorded(sandbox, folder, *entries);
  if (folder.empty() || folder == "/") {
    entries = &recorded;
  } else {
    sandbox->record_before(FilesWritten{folder});
  }
  const wire::Put request{.folder = std::move(folder), .follow = follow};
  co_await name_limit_if_full(disk_limit(sandbox), sandbox->guest().put(request, entries));
}

void delete_path(const WorkingSandbox& sandbox, const std::string& path) {
  sandbox->record_before(FilesDeleted{path});
  sandbox->guest().remove(path);
}

}  // namespace sandmoat::host
