#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <sandmoat/plugin.hpp>

namespace sandmoat {

/// A run, as a store sees it: the fields that it must search by, and a document that it only keeps.
struct RunRecord {
  std::string id;
  std::string project;
  std::string host;  ///< The host that drives it.
  std::string state;
  bool finished = false;      ///< Nothing is left to do for it.
  Labels labels;              ///< Read by `insert` for `list` to search by. They need not be given back.
  std::string document;       ///< JSON.
  std::int64_t position = 0;  ///< Set by the store. It grows with each run, and is the cursor of a list.
};

struct Event {
  std::int64_t seq = 0;  ///< Set by the store. Of two events of one run, the later has the greater.
  Time time;
  std::string type;
  std::string project;
  std::string run;
  std::string turn;
  std::string actor;
  std::string origin;
  std::string data;  ///< JSON.
};

/// In both queries, an empty member matches everything.
struct RunQuery {
  std::string project;
  std::vector<std::string> states;
  bool unfinished = false;
  Labels labels;            ///< A run must have them all.
  std::int64_t before = 0;  ///< Only runs at a lower position.
  std::int64_t limit = 100;
};

struct EventQuery {
  std::string project;
  std::string run;
  std::string turn;
  std::vector<std::string> types;
  std::int64_t after = 0;
  std::int64_t limit = 100;
};

/// Each operation is atomic, and what it wrote survives the host's death once it has returned.
class RunStore : public Interface {
 public:
  /// Marks `host` as alive until this store is destroyed or its process dies.
  virtual void join(const std::string& host) = 0;
  /// Gives `host` every unfinished run whose host is dead, and returns them. No run is given to two callers.
  virtual std::vector<RunRecord> adopt_orphans(const std::string& host) = 0;

  virtual void insert(const RunRecord& run, std::span<Event> events) = 0;
  /// False, with nothing written, if the stored run is missing or belongs to another host than `run.host`.
  [[nodiscard]] virtual bool update(const RunRecord& run, std::span<Event> events) = 0;
  virtual std::optional<RunRecord> find(const std::string& id) = 0;
  /// Newest first.
  virtual std::vector<RunRecord> list(const RunQuery& query) = 0;

  virtual void append(std::span<Event> events) = 0;
  /// Oldest first.
  virtual std::vector<Event> events(const EventQuery& query) = 0;
};

/// Opening a store migrates it, under a lock. One that a later release has put out of reach is refused untouched.
class Store : public Plugin {
 public:
  static constexpr const char* kind = "store";

  virtual RunStore& runs() = 0;
  /// Throws if the store cannot be read now.
  virtual void check() = 0;
};

}  // namespace sandmoat
