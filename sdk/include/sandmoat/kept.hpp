#pragma once

#include <sandmoat/store.hpp>

namespace sandmoat {

/// Something that outlives a run, such as a snapshot. The host keeps its bytes elsewhere, under its id.
struct KeptRecord {
  enum class State : std::uint8_t {
    writing,   ///< Its bytes are on their way. Nobody can find it, and it has no size yet.
    ready,     ///< Its bytes are whole, and never change.
    deleting,  ///< It is gone for callers, but its bytes may still be there.
  };
  std::string id;
  std::string project;  ///< Empty for what belongs to the host.
  std::string kind;
  std::string name;  ///< Several records may have one name.
  std::string run;
  std::string host;  ///< The host that wrote it.
  State state = State::writing;
  std::int64_t size = 0;
  Time created_at;
  std::optional<Time> expires_at;
  std::string document;       ///< JSON.
  std::int64_t position = 0;  ///< Set by the store. It grows with each record that becomes ready.
};

/// An empty member matches everything.
struct KeptQuery {
  std::string id;
  std::string project;
  std::string kind;
  std::string name;
  std::string run;
  std::int64_t before = 0;  ///< Only records at a lower position.
  std::int64_t limit = 100;
};

/// What a store offers through `query` if it can record snapshots and the kept results of runs. The rules in store.hpp
/// hold here too. Deleting a project with `ProjectStore::swap` makes all of its records `deleting`.
class KeptStore : public Interface {
 public:
  static constexpr const char* name = "kept-store/1";

  /// Stores a record that is `writing`. Throws if the id is taken.
  virtual void begin(const KeptRecord& record) = 0;
  /// Replaces the `writing` record of that id by this one, which is `ready` and survives a power cut. False, with
  /// nothing written, if there is none. `check` is given what `used` would return, with no other write of the project
  /// in between. If it throws, nothing is written.
  [[nodiscard]] virtual bool finish(const KeptRecord& record, const std::function<void(std::int64_t used)>& check,
                                    std::span<Event> events) = 0;
  /// The ready records that have not expired by `now`, newest first.
  virtual std::vector<KeptRecord> list(const KeptQuery& query, Time now) = 0;
  /// The sum of the sizes of those records.
  virtual std::int64_t used(const std::string& project, Time now) = 0;
  /// Without a time, the record stays until it is discarded.
  virtual void set_expiry(const std::string& id, std::optional<Time> time) = 0;
  /// Makes the record `deleting`. False, with nothing written, unless it is still in `record.state`.
  [[nodiscard]] virtual bool discard(const KeptRecord& record, std::span<Event> events) = 0;
  /// Some of the records that are not ready, or have expired by `now`.
  virtual std::vector<KeptRecord> unsettled(Time now) = 0;
  /// Forgets a record that is `deleting`. May be repeated.
  virtual void erase(const std::string& id) = 0;
};

}  // namespace sandmoat
