#pragma once

#include <mutex>
#include <set>

#include <sandmoat/kept.hpp>

#include "core/projects.hpp"
#include "storage/storage.hpp"

namespace sandmoat::host {

/// What outlives a run: snapshots, output and artifacts. Each item is a record in the store, and one file in a folder
/// or a bucket. An item is recorded before its file is written, and its file is removed before its record. So after a
/// crash at any point, `sweep` finds what was left.
///
/// Nothing here checks whose an item is, so a caller's query must name the caller's project. Every call may block.
class Kept {
 public:
  struct Parts {
    std::string host_id;
    Host& host;
    Store& store;
    core::Journal& journal;
    core::Projects& projects;
    const core::CurrentPolicy& policy;
    /// Called at the first need. Empty where the operator has turned the storage off.
    std::function<std::unique_ptr<storage::Storage>()> open_storage;
  };
  explicit Kept(Parts parts) : parts_(std::move(parts)), records_(offered_by<KeptStore>(parts_.store)) {}

  /// An item that is being written. If it is destroyed before `commit`, nothing of it stays.
  class Draft : public Interface {
   public:
    Draft(Kept& kept, KeptRecord item, const std::stop_token& stop);
    ~Draft() override;

    /// Its name, expiry and document can be changed until `commit`.
    KeptRecord& item() { return item_; }
    /// Throws `over_quota` or `no_space` as soon as the item cannot fit.
    void write(std::string_view bytes);
    /// Makes the item whole and ready, with the notes as events of its run.
    KeptRecord commit(std::vector<core::Note> notes = {});

   private:
    void abandon();

    Kept& kept_;
    KeptRecord item_;
    std::int64_t quota_;
    std::int64_t used_;  // By the project's other items, when this one was begun.
    std::unique_ptr<storage::Upload> upload_;
    ScopeGuard writing_;
  };

  /// False if the store or the configuration lets nothing be kept.
  [[nodiscard]] bool is_available() const { return records_ != nullptr && parts_.open_storage; }
  /// Throws `unsupported`, with the cause, unless it is available.
  void require_available() const;
  /// Throws `over_quota` unless the project can keep `bytes` more.
  void require_room(const std::string& project, std::int64_t bytes);

  /// `item` needs its `kind`, which is also a folder's name. It gets an id unless it has one. An item of no project
  /// counts against no quota.
  std::unique_ptr<Draft> begin(KeptRecord item, const std::stop_token& stop = {});
  /// The items that are ready and have not expired, newest first. There are none unless it is available.
  std::vector<KeptRecord> list(const KeptQuery& query);
  /// The newest of them.
  std::optional<KeptRecord> find(KeptQuery query);
  /// The item's bytes from `first` on: `length` of them, or all the rest.
  std::unique_ptr<Reader> open(const KeptRecord& item, const std::stop_token& stop = {}, std::int64_t first = 0,
                               std::optional<std::int64_t> length = {});
  /// False if the storage lacks its file, as when that was written to another machine's folder.
  bool has_file(const KeptRecord& item);

  /// Without a time, the item stays until it is removed.
  void expire(const KeptRecord& item, std::optional<Time> time) { records_->set_expiry(item.id, time); }
  /// False if the item was gone already. The notes become events of its project.
  bool remove(const KeptRecord& item, std::vector<core::Note> notes = {});
  /// Removes what has expired, what belonged to a deleted project, and what a dead host was writing.
  void sweep();
  [[nodiscard]] Host& host() const { return parts_.host; }

 private:
  storage::Storage& files();
  [[nodiscard]] std::int64_t quota_of(const std::string& project) const;
  bool is_being_written(const KeptRecord& item);
  void erase(const KeptRecord& item);

  Parts parts_;
  KeptStore* records_;
  std::mutex mutex_;
  std::unique_ptr<storage::Storage> files_;
  std::set<std::string> drafts_;  // The ids of this host's.
  std::atomic<bool> swept_ = false;
};

}  // namespace sandmoat::host
