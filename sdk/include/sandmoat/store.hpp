#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <sandmoat/plugin.hpp>

/// Each operation of a store is atomic, and what it wrote survives the host's death once it has returned. One that
/// throws may have taken effect all the same, so the core reads before it writes again. A store that cannot be reached
/// throws `unavailable`, and works again by itself once it can be. Texts hold no NUL. UTF-8 is kept exactly.
namespace sandmoat {

/// A run, as a store sees it: the fields that it must search by, and a document that it only keeps.
struct RunRecord {
  std::string id;
  std::string project;
  std::string host;  ///< The host that drives it.
  std::string state;
  bool finished = false;      ///< Nothing is left to do for it.
  std::string document;       ///< JSON.
  std::int64_t position = 0;  ///< Set by the store. It grows with each run, and is the cursor of a list.
  Tokens tokens;              ///< Set by the store: the sum of what `spend` was given.

  // These are for `list`, `Load` and `prune`. They need not be given back.
  Labels labels;  ///< Never changed after `insert`.
  std::int64_t cpu_millis = 0;
  std::int64_t memory = 0;
  Time created_at;
  std::optional<Time> ended_at;
};

/// What the other runs of a project use.
struct Load {
  std::int64_t runs = 0;  ///< These three count the runs that have not ended.
  std::int64_t cpu_millis = 0;
  std::int64_t memory = 0;
  std::int64_t started = 0;  ///< Created after `Admission::since`, ended or not.
};

/// A condition on a write. No other write of a run comes between the two, and if `check` throws nothing is written.
struct Admission {
  Time since;
  std::function<void(const Load&)> check;  ///< Empty for no condition.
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
  std::string host;  ///< The outside host that it is about, if any.
  std::string data;  ///< JSON.

  // The writer tells the store how to treat the event. These need not be given back.
  /// Unique to this event, or empty. An event whose id is stored already is not stored again, and gets the `seq` that
  /// it has there. So a write whose answer was lost can be repeated.
  std::string id;
  /// It records that work is stopping or has ended, or that room is being freed. A write that has such an event may
  /// use the room that the store keeps for when its disk is full.
  bool cleanup = false;
  /// It records a change to what its run may do, so watchers are told that the run has `changed`.
  bool changes_run = false;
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
  std::string host;
  std::vector<std::string> types;
  std::optional<Time> since;  ///< At or after.
  std::optional<Time> until;  ///< Before.
  std::int64_t after = 0;
  std::int64_t limit = 100;
  /// The most bytes of `data` in a page. If the first event that matches is larger, the page has only that one.
  std::int64_t max_bytes = 8 * MiB;
};

struct EventPage {
  std::vector<Event> events;
  /// Further events match now. A page that is shorter than `limit` need not be the last.
  bool more = false;
  /// The `after` with which to continue the same query. With `more` it is the last event's `seq`. Without, it has also
  /// passed the events that were examined and did not match. No event that is stored later will match at or below it.
  std::int64_t cursor = 0;
};

struct EventSource {
  std::string project;
  std::string run;  ///< Empty for the events that belong to no run.
  bool operator==(const EventSource&) const = default;
};

struct News {
  std::vector<EventSource> sources;
  std::int64_t cursor = 0;  ///< The `after` of the next call.
};

/// How long records are kept.
struct Retention {
  Duration length{};
  bool set_by_server = false;
  bool operator==(const Retention&) const = default;
};

/// A host's claim on a sandbox that belongs to no run yet.
struct Reservation {
  std::string sandbox;
  std::string host;
  std::string project;
  std::string template_name;
};

class RunStore : public Interface {
 public:
  /// Marks `host` as alive until this store is destroyed or its process dies.
  virtual void join(const std::string& host) = 0;
  /// Whether another host is.
  virtual bool is_alive(const std::string& host) = 0;
  /// Gives `host` every unfinished run whose host is dead. No run is given to two callers. False if none was.
  virtual bool adopt_orphans(const std::string& host) = 0;
  /// Says that `host` is a server, and where other hosts can pass calls to it. `address` is empty for nowhere.
  virtual void publish(const std::string& host, const std::string& address) = 0;
  /// Empty if it has published none.
  virtual std::string address_of(const std::string& host) = 0;
  /// Whether any other host that has published is alive.
  virtual bool has_server() = 0;
  /// The living hosts that have published. Without this, a draining server cannot pass new runs to another.
  virtual std::vector<std::string> servers() { return {}; }

  /// Throws if the id is taken. Wherever events are written, each gets its `seq`.
  virtual void insert(const RunRecord& run, std::span<Event> events, const Admission& admission) = 0;
  /// False, with nothing written, if the stored run is missing or belongs to another host than `run.host`.
  [[nodiscard]] virtual bool update(const RunRecord& run, std::span<Event> events, const Admission& admission) = 0;
  virtual std::optional<RunRecord> find(const std::string& id) = 0;
  /// Newest first.
  virtual std::vector<RunRecord> list(const RunQuery& query) = 0;

  virtual void append(std::span<Event> events) = 0;
  /// Oldest first. A query for a run or a project sees every write that has returned. A query for all projects may
  /// stop short of those for as long as an earlier write is stalled.
  virtual EventPage events(const EventQuery& query) = 0;
  /// Who has events after the cursor `after`, each named once. A later call may name a source again for the same
  /// event, but none is missed. Without `after`, it gives only a cursor from which to start.
  virtual News news(std::optional<std::int64_t> after) = 0;

  /// Adds to a run's tokens, whichever host drives it, and to its project's for the day that starts at `day`.
  /// If the id of the last of `events` is stored already, the call is a repetition, and adds no tokens.
  virtual void spend(const std::string& project, const std::string& run, Time day, const Tokens& tokens,
                     std::span<Event> events) = 0;
  virtual std::int64_t spent(const std::string& project, Time day) = 0;

  virtual void reserve(const Reservation& reservation) = 0;
  virtual void unreserve(const std::vector<std::string>& sandboxes) = 0;
  virtual std::vector<Reservation> reservations() = 0;

  /// The retention is kept with the records, so that a host which lacks the configuration does not shorten it. It is
  /// empty until one is set.
  virtual std::optional<Retention> retention() = 0;
  virtual void set_retention(const Retention& retention) = 0;
};

/// One attested identity of one sandbox. Secrets are here only as hashes.
struct Epoch {
  enum class State : std::uint8_t { pending, live, revoked };
  std::string bootstrap_hash;  ///< Also its id.
  std::string run;
  std::string project;
  std::string sandbox;
  State state = State::pending;
  Time expires_at;  ///< Of the bootstrap value while it is pending, and of the lease once it is live.
  // Set when it becomes live.
  std::string uid;
  std::string address;
  std::string token_hash;
};

class EpochStore : public Interface {
 public:
  virtual void open(const Epoch& pending) = 0;
  virtual std::optional<Epoch> find(const std::string& bootstrap_hash) = 0;
  virtual std::optional<Epoch> live_at(const std::string& address) = 0;
  /// Makes a pending epoch into `live`. False, with nothing changed, if it is not pending or its address has a live
  /// epoch: the store never holds two for one address.
  [[nodiscard]] virtual bool activate(const Epoch& live) = 0;
  /// False unless the token's epoch is live, at `address`, with a lease that lasts beyond `now`.
  [[nodiscard]] virtual bool renew(const std::string& token_hash, const std::string& address, Time now, Time until) = 0;
  /// Revokes the run's pending and live epochs, for good. May be repeated.
  virtual void revoke(const std::string& run, Time now) = 0;
  virtual std::optional<Time> last_revocation(const std::string& address) = 0;
};

struct ProjectRecord {
  std::string id;
  std::string document;  ///< JSON.
};

struct ProjectQuery {
  std::vector<std::string> except;  ///< Projects with these ids are left out, before `offset` is counted.
  std::int64_t offset = 0;
  std::int64_t limit = 100;
};

/// Where a project's own records start. Those of its name up to here belong to earlier projects.
struct ProjectStart {
  std::int64_t generation = 0;    ///< It grows whenever the start moves.
  std::int64_t run_position = 0;  ///< That of their last run, or 0 if they have none.
  std::int64_t event_seq = 0;     ///< Their events have no greater one, unless one of their runs has a late event.
};

struct KeyRecord {
  std::string id;
  std::string project;
  std::string name;
  std::string hash;
  Time created_at;
  std::optional<Time> expires_at;
};

/// What became of a request that carried an idempotency key.
struct Receipt {
  /// The most bytes of answers that a store keeps for one project. To make room it drops the project's oldest answers,
  /// but not their receipts, whose `answer` then reads as empty.
  static constexpr std::int64_t max_answer_bytes = 64 * MiB;

  std::string id;
  std::string document;  ///< JSON. A receipt that release 0.1.0 wrote has its answer in here.
  Time expires_at;
  std::string project;  ///< Whose room the answer takes. It need not be given back.
  std::string answer;
};

/// Projects and what belongs to them. Where a write takes events, they are stored with it or not at all. A change to a
/// project or a key also survives a power cut once it has returned.
class ProjectStore : public Interface {
 public:
  /// Writes `project`, or without a document deletes it with its keys, if its stored document is still `expected`.
  /// That is empty for a project that is not stored.
  ///
  /// A deletion, even of a project that is not stored, moves the name's start past all that is stored. Earlier runs
  /// then no longer count in `Load` or `RunStore::spent`.
  [[nodiscard]] virtual bool swap(const ProjectRecord& project, const std::string& expected,
                                  std::span<Event> events) = 0;
  virtual std::optional<ProjectRecord> find(const std::string& id) = 0;
  /// In the order of their ids' bytes.
  virtual std::vector<ProjectRecord> list(const ProjectQuery& query) = 0;
  /// How many projects are stored, leaving out those with an id in `except`.
  virtual std::int64_t count(const std::vector<std::string>& except) = 0;
  /// All zero for a name that was never deleted.
  virtual ProjectStart start_of(const std::string& project) = 0;

  virtual void add_key(const KeyRecord& key, std::span<Event> events) = 0;
  [[nodiscard]] virtual bool remove_key(const std::string& project, const std::string& id, std::span<Event> events) = 0;
  virtual std::optional<KeyRecord> find_key(const std::string& hash) = 0;
  virtual std::vector<KeyRecord> keys(const std::string& project) = 0;

  /// As `swap` does for a project. `expected` is compared with `document` alone.
  [[nodiscard]] virtual bool swap_receipt(const Receipt& receipt, const std::string& expected) = 0;
  virtual std::optional<Receipt> find_receipt(const std::string& id) = 0;
};

/// Opening a store migrates it, under a lock. One that a later release has put out of reach is refused untouched.
/// If that happens while it is open, every write throws `unavailable` from then on.
class Store : public Plugin {
 public:
  static constexpr const char* kind = "store";

  /// These three live as long as the store.
  virtual RunStore& runs() = 0;
  virtual EpochStore& epochs() = 0;
  virtual ProjectStore& projects() = 0;
  /// Deletes finished runs that ended before `before` with their events and epochs, as old events of no run, and
  /// receipts that expired by `now`. It may leave some for the next call, so that no call takes long.
  virtual void prune(Time before, Time now) = 0;
  /// Told that a project has new events, of `run` unless that is empty. `changed` says that the run has ended, or that
  /// an event `changes_run`. A store may tell of that in a further call, which names no project. It must not block.
  using Watcher = std::function<void(const std::string& project, const std::string& run, bool changed)>;
  /// Until the result is destroyed, tells `watcher` of what any host writes. That only makes it count before the caches
  /// run out, so a store may miss some, or tell of none.
  [[nodiscard]] virtual ScopeGuard watch(Watcher watcher) = 0;
  /// A DNS label that all hosts on this store see, and that no other store has.
  virtual std::string id() = 0;
  /// Throws if the store could not keep a new record now. A host calls it at most ten times a second.
  virtual void check() = 0;
};

}  // namespace sandmoat
