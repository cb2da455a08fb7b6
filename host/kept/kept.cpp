#include "host/kept/kept.hpp"

#include <sandmoat/random.hpp>

#include "host/input/quantity.hpp"

namespace sandmoat::host {
namespace {

std::string key_of(const KeptRecord& item) { return item.kind + "/" + item.id; }

void require_within(const std::string& project, std::int64_t quota, std::int64_t used, std::int64_t more) {
  if (more <= quota - used) return;
  throw Error(code::over_quota, "the project '" + project + "' keeps " + format_size(used) +
                                    " of its `quota.storage` of " + format_size(quota) + ", and needs room for " +
                                    format_size(more) +
                                    " or more; `sandmoat snapshot delete` and `sandmoat results delete` make room");
}

}  // namespace

Kept::Draft::Draft(Kept& kept, KeptRecord item, const std::stop_token& stop)
    : kept_(kept),
      item_(std::move(item)),
      quota_(kept.quota_of(item_.project)),
      used_(kept.records_->used(item_.project, kept.parts_.host.now())),
      upload_(kept.files().upload(key_of(item_), true, stop)) {
  item_.host = kept.parts_.host_id;
  item_.state = KeptRecord::State::writing;
  item_.size = 0;
  item_.created_at = kept.parts_.host.now();
  {
    const std::scoped_lock lock(kept.mutex_);
    kept.drafts_.insert(item_.id);
  }
  writing_ = ScopeGuard([&kept, id = item_.id] {
    const std::scoped_lock lock(kept.mutex_);
    kept.drafts_.erase(id);
  });
  kept.records_->begin(item_);
}

Kept::Draft::~Draft() {
  if (item_.state == KeptRecord::State::writing) core::attempt(kept_.parts_.host, item_.id, [this] { abandon(); });
}

// A `commit` that threw may have taken effect. The store then refuses to discard the item, and it stays whole.
void Kept::Draft::abandon() {
  upload_.reset();
  if (kept_.records_->discard(item_, {})) kept_.erase(item_);
}

void Kept::Draft::write(std::string_view bytes) {
  item_.size += std::ssize(bytes);
  require_within(item_.project, quota_, used_, item_.size);
  upload_->write(bytes);
}

KeptRecord Kept::Draft::commit(std::vector<core::Note> notes) {
  upload_->prepare();
  upload_->commit();
  item_.created_at = kept_.parts_.host.now();
  const auto check = [this](std::int64_t used) { require_within(item_.project, quota_, used, item_.size); };
  const auto finish = [&](std::span<Event> events) { return kept_.records_->finish(item_, check, events); };
  if (!kept_.parts_.journal.record(item_.project, item_.run, std::move(notes), finish)) {
    kept_.files().remove(key_of(item_), false);  // Whoever discarded the record may have looked for the file too early.
    throw Error(code::conflict, "it was discarded while it was written, as happens when its project is deleted");
  }
  item_.state = KeptRecord::State::ready;
  return item_;
}

void Kept::require_available() const {
  if (records_ == nullptr) throw Error(code::unsupported, "this host's store cannot record snapshots or kept results");
  if (!parts_.open_storage) {
    throw Error(code::unsupported, "this host has nowhere to keep snapshots or results: set `storage.bucket`");
  }
}

std::int64_t Kept::quota_of(const std::string& project) const {
  if (project.empty()) return INT64_MAX;
  return parts_.projects.require(project).quota.storage.value_or(parts_.policy->storage.quota);
}

void Kept::require_room(const std::string& project, std::int64_t bytes) {
  require_available();
  require_within(project, quota_of(project), records_->used(project, parts_.host.now()), bytes);
}

storage::Storage& Kept::files() {
  require_available();
  const std::scoped_lock lock(mutex_);
  if (!files_) files_ = parts_.open_storage();
  return *files_;
}

std::unique_ptr<Kept::Draft> Kept::begin(KeptRecord item, const std::stop_token& stop) {
  require_available();
  // A command's host may be gone before its first sweep is due.
  if (!swept_) core::attempt(parts_.host, "removing what has expired", [this] { sweep(); });
  if (item.id.empty()) item.id = random_name(item.kind + "-");
  if (item.document.empty()) item.document = "{}";
  return std::make_unique<Draft>(*this, std::move(item), stop);
}

std::vector<KeptRecord> Kept::list(const KeptQuery& query) {
  return is_available() ? records_->list(query, parts_.host.now()) : std::vector<KeptRecord>();
}

std::optional<KeptRecord> Kept::find(KeptQuery query) {
  query.limit = 1;
  std::vector<KeptRecord> found = list(query);
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

std::unique_ptr<Reader> Kept::open(const KeptRecord& item, const std::stop_token& stop, std::int64_t first,
                                   std::optional<std::int64_t> length) {
  first = std::clamp<std::int64_t>(first, 0, item.size);
  const std::int64_t count = std::clamp<std::int64_t>(length.value_or(item.size), 0, item.size - first);
  const auto file = files().find(key_of(item));
  auto reader = file && file->size == item.size ? files().read(*file, first, count, stop) : nullptr;
  if (reader) return reader;
  throw Error(code::conflict, "the file of " + item.id + " is missing from the storage, or has another size there. " +
                                  "Every replica needs the `[storage]` with which it was written");
}

bool Kept::has_file(const KeptRecord& item) { return files().find(key_of(item)).has_value(); }

bool Kept::remove(const KeptRecord& item, std::vector<core::Note> notes) {
  for (core::Note& note : notes) note.event.cleanup = true;
  const auto discard = [&](std::span<Event> events) { return records_->discard(item, events); };
  if (!parts_.journal.record(item.project, "", std::move(notes), discard)) return false;
  core::attempt(parts_.host, item.id, [&] { erase(item); });  // If this fails, `sweep` does it.
  return true;
}

void Kept::erase(const KeptRecord& item) {
  // Only an item that never became ready has no size.
  if (item.size == 0) files().abandon(key_of(item));
  files().remove(key_of(item), false);
  records_->erase(item.id);
}

bool Kept::is_being_written(const KeptRecord& item) {
  if (item.state != KeptRecord::State::writing) return false;
  if (item.host != parts_.host_id) return parts_.store.runs().is_alive(item.host);
  const std::scoped_lock lock(mutex_);
  return drafts_.contains(item.id);
}

void Kept::sweep() {
  if (!is_available()) return;
  swept_ = true;
  for (const KeptRecord& item : records_->unsettled(parts_.host.now())) {
    if (is_being_written(item)) continue;
    if (item.state == KeptRecord::State::deleting || records_->discard(item, {})) erase(item);
  }
}

}  // namespace sandmoat::host
