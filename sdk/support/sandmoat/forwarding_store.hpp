#pragma once

#include <sandmoat/forwarding.hpp>
#include <sandmoat/kept.hpp>
#include <sandmoat/sink.hpp>
#include <sandmoat/store.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a store.
class ForwardingStore : public ForwardingPlugin<Store> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  RunStore& runs() override { return inner_->runs(); }
  EpochStore& epochs() override { return inner_->epochs(); }
  ProjectStore& projects() override { return inner_->projects(); }
  void prune(Time before, Time now) override { inner_->prune(before, now); }
  [[nodiscard]] ScopeGuard watch(Watcher watcher) override { return inner_->watch(std::move(watcher)); }
  std::string id() override { return inner_->id(); }
  void check() override { inner_->check(); }
};
static_assert(!std::is_abstract_v<ForwardingStore>);

/// To change what `Store::runs` gives, derive from this and override that method.
class ForwardingRunStore : public RunStore {
 public:
  explicit ForwardingRunStore(RunStore& inner) : inner_(inner) {}

  void join(const std::string& host) override { inner_.join(host); }
  bool is_alive(const std::string& host) override { return inner_.is_alive(host); }
  bool adopt_orphans(const std::string& host) override { return inner_.adopt_orphans(host); }
  void publish(const std::string& host, const std::string& address) override { inner_.publish(host, address); }
  std::string address_of(const std::string& host) override { return inner_.address_of(host); }
  bool has_server() override { return inner_.has_server(); }
  std::vector<std::string> servers() override { return inner_.servers(); }
  void insert(const RunRecord& run, std::span<Event> events, const Admission& admission) override {
    inner_.insert(run, events, admission);
  }
  [[nodiscard]] bool update(const RunRecord& run, std::span<Event> events, const Admission& admission) override {
    return inner_.update(run, events, admission);
  }
  std::optional<RunRecord> find(const std::string& id) override { return inner_.find(id); }
  std::vector<RunRecord> list(const RunQuery& query) override { return inner_.list(query); }
  void append(std::span<Event> events) override { inner_.append(events); }
  EventPage events(const EventQuery& query) override { return inner_.events(query); }
  News news(std::optional<std::int64_t> after) override { return inner_.news(after); }
  void spend(const std::string& project, const std::string& run, Time day, const Tokens& tokens,
             std::span<Event> events) override {
    inner_.spend(project, run, day, tokens, events);
  }
  std::int64_t spent(const std::string& project, Time day) override { return inner_.spent(project, day); }
  void reserve(const Reservation& reservation) override { inner_.reserve(reservation); }
  void unreserve(const std::vector<std::string>& sandboxes) override { inner_.unreserve(sandboxes); }
  std::vector<Reservation> reservations() override { return inner_.reservations(); }
  std::optional<Retention> retention() override { return inner_.retention(); }
  void set_retention(const Retention& retention) override { inner_.set_retention(retention); }

 protected:
  RunStore& inner_;
};
static_assert(!std::is_abstract_v<ForwardingRunStore>);

/// To change what `Store::epochs` gives, derive from this and override that method.
class ForwardingEpochStore : public EpochStore {
 public:
  explicit ForwardingEpochStore(EpochStore& inner) : inner_(inner) {}

  void open(const Epoch& pending) override { inner_.open(pending); }
  std::optional<Epoch> find(const std::string& bootstrap_hash) override { return inner_.find(bootstrap_hash); }
  std::optional<Epoch> live_at(const std::string& address) override { return inner_.live_at(address); }
  [[nodiscard]] bool activate(const Epoch& live) override { return inner_.activate(live); }
  [[nodiscard]] bool renew(const std::string& token_hash, const std::string& address, Time now, Time until) override {
    return inner_.renew(token_hash, address, now, until);
  }
  void revoke(const std::string& run, Time now) override { inner_.revoke(run, now); }
  std::optional<Time> last_revocation(const std::string& address) override { return inner_.last_revocation(address); }

 protected:
  EpochStore& inner_;
};
static_assert(!std::is_abstract_v<ForwardingEpochStore>);

/// To change what `Store::projects` gives, derive from this and override that method.
class ForwardingProjectStore : public ProjectStore {
 public:
  explicit ForwardingProjectStore(ProjectStore& inner) : inner_(inner) {}

  [[nodiscard]] bool swap(const ProjectRecord& project, const std::string& expected, std::span<Event> events) override {
    return inner_.swap(project, expected, events);
  }
  std::optional<ProjectRecord> find(const std::string& id) override { return inner_.find(id); }
  std::vector<ProjectRecord> list(const ProjectQuery& query) override { return inner_.list(query); }
  std::int64_t count(const std::vector<std::string>& except) override { return inner_.count(except); }
  ProjectStart start_of(const std::string& project) override { return inner_.start_of(project); }
  void add_key(const KeyRecord& key, std::span<Event> events) override { inner_.add_key(key, events); }
  [[nodiscard]] bool remove_key(const std::string& project, const std::string& id, std::span<Event> events) override {
    return inner_.remove_key(project, id, events);
  }
  std::optional<KeyRecord> find_key(const std::string& hash) override { return inner_.find_key(hash); }
  std::vector<KeyRecord> keys(const std::string& project) override { return inner_.keys(project); }
  [[nodiscard]] bool swap_receipt(const Receipt& receipt, const std::string& expected) override {
    return inner_.swap_receipt(receipt, expected);
  }
  std::optional<Receipt> find_receipt(const std::string& id) override { return inner_.find_receipt(id); }

 protected:
  ProjectStore& inner_;
};
static_assert(!std::is_abstract_v<ForwardingProjectStore>);

/// To change this optional interface, derive from this and override `query`.
class ForwardingKeptStore : public KeptStore {
 public:
  explicit ForwardingKeptStore(KeptStore& inner) : inner_(inner) {}

  void begin(const KeptRecord& record) override { inner_.begin(record); }
  [[nodiscard]] bool finish(const KeptRecord& record, const std::function<void(std::int64_t used)>& check,
                            std::span<Event> events) override {
    return inner_.finish(record, check, events);
  }
  std::vector<KeptRecord> list(const KeptQuery& query, Time now) override { return inner_.list(query, now); }
  std::int64_t used(const std::string& project, Time now) override { return inner_.used(project, now); }
  void set_expiry(const std::string& id, std::optional<Time> time) override { inner_.set_expiry(id, time); }
  [[nodiscard]] bool discard(const KeptRecord& record, std::span<Event> events) override {
    return inner_.discard(record, events);
  }
  std::vector<KeptRecord> unsettled(Time now) override { return inner_.unsettled(now); }
  void erase(const std::string& id) override { inner_.erase(id); }

 protected:
  KeptStore& inner_;
};
static_assert(!std::is_abstract_v<ForwardingKeptStore>);

/// To change this optional interface, derive from this and override `query`.
class ForwardingCursorStore : public CursorStore {
 public:
  explicit ForwardingCursorStore(CursorStore& inner) : inner_(inner) {}

  SinkCursor claim(const std::string& sink, const std::string& host, Time now) override {
    return inner_.claim(sink, host, now);
  }
  [[nodiscard]] bool advance(const std::string& sink, const SinkCursor& cursor, Time now) override {
    return inner_.advance(sink, cursor, now);
  }

 protected:
  CursorStore& inner_;
};
static_assert(!std::is_abstract_v<ForwardingCursorStore>);

}  // namespace sandmoat
