#include "host/kept/snapshots.hpp"

#include <sandmoat/random.hpp>

#include "core/document.hpp"
#include "host/archive/snapshot_tar.hpp"
#include "host/input/snapshot_names.hpp"
#include "host/install/install.hpp"
#include "protocol/snapshot/checker.hpp"
#include "protocol/wire/printable.hpp"

namespace sandmoat {

template <>
struct core::document::Members<host::Snapshot::Skipped> {
  static void of(auto& skipped, const auto& member) {
    member("path", skipped.path);
    member("reason", skipped.reason);
  }
};

template <>
struct core::document::Members<host::Snapshot> {
  static void of(auto& snapshot, const auto& member) {
    member("template", snapshot.template_name);
    member("image", snapshot.image);
    member("files_since", snapshot.files_since);
    member("asked_expiry", snapshot.asked_expiry);
    member("files", snapshot.files);
    member("data_size", snapshot.data_size);
    member("skipped_count", snapshot.skipped_count);
    member("skipped", snapshot.skipped);
    member("fills_workspace", snapshot.fills_workspace);
  }
};

namespace host {
namespace {

constexpr std::int64_t snapshot_format = 1;
constexpr std::uint64_t max_imported_data = std::uint64_t{1024} * GiB;

const SnapshotTarModule& snapshot_tar() { return load_module<SnapshotTarModule>(); }

// A tar file that was made by hand need not have a manifest.
Field manifest_of(const SnapshotContents& contents) {
  if (contents.manifest().empty()) return {};
  Field manifest = parse_json(contents.manifest());
  const std::int64_t format = manifest["format"].required(manifest["format"].integer(1, INT32_MAX));
  if (format == snapshot_format) return manifest;
  throw Error(code::unsupported, "it has the format " + std::to_string(format) + " of snapshots, which needs a later " +
                                     "sandmoat than this " SANDMOAT_VERSION);
}

}  // namespace

Snapshot snapshot_in(const KeptRecord& record) {
  Snapshot snapshot{.record = record};
  core::document::read(Json::parse(record.document), snapshot);
  return snapshot;
}

std::optional<Snapshot> Snapshots::find(const std::string& project, const std::string& id_or_name) const {
  KeptQuery query{.project = project, .kind = snapshot_kind};
  const bool is_id = id_or_name.starts_with(snapshot_id_start);
  if (!is_id && (project.empty() || id_or_name.empty())) return std::nullopt;
  (is_id ? query.id : query.name) = id_or_name;
  const auto record = kept_.find(query);
  return record ? std::optional(snapshot_in(*record)) : std::nullopt;
}

Snapshot Snapshots::write(Snapshot wanted, snapshot::Source& items, std::uint64_t max_data, const Announce& announce,
                          const std::stop_token& stop) const {
  const bool is_snapshot = wanted.record.kind.empty();
  if (is_snapshot) wanted.record.kind = snapshot_kind;
  wanted.record.id = random_name(is_snapshot ? snapshot_id_start : wanted.record.kind + "-");
  wanted.record.expires_at = wanted.asked_expiry;
  const auto draft = kept_.begin(wanted.record, stop);
  snapshot::Checker checked(items, max_data);
  const Json manifest{{"format", snapshot_format}, {"template", wanted.template_name}, {"image", wanted.image}};
  snapshot_tar().pack(to_text(manifest) + "\n", checked, [&](std::string_view bytes) { draft->write(bytes); });

  wanted.files = static_cast<std::int64_t>(checked.count());
  wanted.data_size = static_cast<std::int64_t>(checked.data_size());
  wanted.fills_workspace = checked.fills_workspace();
  wanted.skipped_count = static_cast<std::int64_t>(checked.skipped().count);
  for (const snapshot::Item& item : checked.skipped().first) {
    wanted.skipped.push_back({wire::printable(snapshot::path_in_sandbox(item.path)), wire::printable(item.target)});
  }
  draft->item().document = to_text(core::document::write(wanted));
  wanted.record = announce ? draft->commit({announce(wanted)}) : draft->commit();
  if (is_snapshot) settle_name(wanted.record);
  return wanted;
}

Snapshot Snapshots::import(Snapshot wanted, Reader& tar, const Announce& announce, const std::stop_token& stop) const {
  const auto contents = snapshot_tar().unpack(tar);
  const Field manifest = manifest_of(*contents);
  wanted.template_name = manifest["template"].text(256).value_or("");
  wanted.image = manifest["image"].text().value_or("");
  return write(std::move(wanted), *contents, max_imported_data, announce, stop);
}

std::unique_ptr<Reader> Snapshots::as_tar(const Snapshot& snapshot, const std::stop_token& stop) const {
  return snapshot_tar().decompress(kept_.open(snapshot.record, stop));
}

void Snapshots::read(const Snapshot& snapshot, const std::function<void(snapshot::Source&)>& take,
                     const std::stop_token& stop) const {
  const auto tar = as_tar(snapshot, stop);
  const auto contents = snapshot_tar().unpack(*tar);
  manifest_of(*contents);
  snapshot::Checker checked(*contents, static_cast<std::uint64_t>(snapshot.data_size));
  take(checked);
}

bool Snapshots::remove(const Snapshot& snapshot, core::Note note) const {
  if (!kept_.remove(snapshot.record, {std::move(note)})) return false;
  settle_name(snapshot.record);
  return true;
}

// A name keeps its newest snapshot and the one before it. Older ones expire, unless the newer ones will do so too.
void Snapshots::settle_name(const KeptRecord& changed) const {
  if (changed.name.empty()) return;
  // The change has been made, and the next one makes up for a failure here.
  core::attempt(kept_.host(), changed.id, [&] {
    const Time replaced_expiry = kept_.host().now() + policy_->storage.keep_replaced;
    int lasting = 0;
    for (const KeptRecord& record :
         kept_.list({.project = changed.project, .kind = snapshot_kind, .name = changed.name})) {
      const std::optional<Time> asked = snapshot_in(record).asked_expiry;
      const auto expiry = lasting < 2 ? asked : std::min(record.expires_at.value_or(replaced_expiry), replaced_expiry);
      if (expiry != record.expires_at) kept_.expire(record, expiry);
      if (!asked) ++lasting;
    }
  });
}

}  // namespace host
}  // namespace sandmoat
