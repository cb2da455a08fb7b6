#pragma once

#include "host/kept/kept.hpp"
#include "protocol/snapshot/item.hpp"

namespace sandmoat::host {

inline constexpr const char* snapshot_kind = "snapshot";

struct Snapshot {
  struct Skipped {
    std::string path;
    std::string reason;
  };
  KeptRecord record;
  std::string template_name;
  std::string image;
  Time files_since;                  ///< As `core::files_since` says. For an import, it is the start of Unix time.
  std::optional<Time> asked_expiry;  ///< What its owner asked for. The record's is sooner once it has been replaced.
  std::int64_t files = 0;            ///< With folders and links.
  std::int64_t data_size = 0;        ///< Of its files, before compression.
  std::int64_t skipped_count = 0;    ///< Of the things that could not be saved.
  std::vector<Skipped> skipped;      ///< The first few.
  bool fills_workspace = true;       ///< As `snapshot::Checker` says.
};

Snapshot snapshot_in(const KeptRecord& record);

/// The snapshots among what is kept. Like `Kept`, this does not check whose one is, and every call may block.
class Snapshots {
 public:
  Snapshots(Kept& kept, const core::CurrentPolicy& policy) : kept_(kept), policy_(policy) {}

  using Announce = std::function<core::Note(const Snapshot&)>;

  /// By its id, or the newest of the project's with that name. With an id, `project` may be empty for any.
  [[nodiscard]] std::optional<Snapshot> find(const std::string& project, const std::string& id_or_name) const;
  /// Makes a snapshot of `items`, which need not be trusted, and moves its name to it. `wanted` needs its project.
  /// If it has a `kind`, it is an item of that kind which has the form of a snapshot, and `announce` may be empty.
  Snapshot write(Snapshot wanted, snapshot::Source& items, std::uint64_t max_data, const Announce& announce,
                 const std::stop_token& stop) const;
  /// The same from a tar file, as `as_tar` gives it.
  Snapshot import(Snapshot wanted, Reader& tar, const Announce& announce, const std::stop_token& stop) const;
  /// Passes its items to `take`. They are checked, and their end comes only if the stored file was whole.
  void read(const Snapshot& snapshot, const std::function<void(snapshot::Source&)>& take,
            const std::stop_token& stop) const;
  [[nodiscard]] std::unique_ptr<Reader> as_tar(const Snapshot& snapshot, const std::stop_token& stop) const;
  /// Its name goes back to the snapshot before it. False if it was gone already.
  [[nodiscard]] bool remove(const Snapshot& snapshot, core::Note note) const;

 private:
  void settle_name(const KeptRecord& changed) const;

  Kept& kept_;
  const core::CurrentPolicy& policy_;
};

}  // namespace sandmoat::host
