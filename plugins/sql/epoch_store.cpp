#include "sql/store.hpp"

namespace sandmoat::sql {
namespace {

class SqlEpochStore : public EpochStore {
 public:
  explicit SqlEpochStore(Database& database) : database_(database) {}

  void open(const Epoch& pending) override {
    database_.change(
        Query("INSERT INTO epochs (bootstrap_hash, run, project, sandbox, state, expires_at, uid, address, token_hash,"
              " revoked_at) VALUES (?, ?, ?, ?, 'pending', ?, '', '', '', 0)",
              {pending.bootstrap_hash, pending.run, pending.project, pending.sandbox, stored(pending.expires_at)}));
  }

  std::optional<Epoch> find(const std::string& bootstrap_hash) override {
    return one("bootstrap_hash = ?", bootstrap_hash);
  }
  std::optional<Epoch> live_at(const std::string& address) override {
    return one("state = 'live' AND address = ?", address);
  }

  // The index `one_live_epoch` would refuse a second one too, but as an error.
  bool activate(const Epoch& live) override {
    const Query query(
        "UPDATE epochs SET state = 'live', expires_at = ?, uid = ?, address = ?, token_hash = ?"
        " WHERE bootstrap_hash = ? AND state = 'pending'"
        " AND NOT EXISTS (SELECT 1 FROM epochs WHERE state = 'live' AND address = ?)",
        {stored(live.expires_at), live.uid, live.address, live.token_hash, live.bootstrap_hash, live.address});
    return database_.change(query, {.locks = {"address " + live.address}}) == 1;
  }

  bool renew(const std::string& token_hash, const std::string& address, Time now, Time until) override {
    // Any sandbox can ask, so a wrong token must not cause a write.
    const auto live = live_at(address);
    if (!live || live->token_hash != token_hash) return false;
    const Query query("UPDATE epochs SET expires_at = ? WHERE bootstrap_hash = ? AND state = 'live' AND expires_at > ?",
                      {stored(until), live->bootstrap_hash, stored(now)});
    return database_.change(query) == 1;
  }

  void revoke(const std::string& run, Time now) override {
    database_.change(Query("UPDATE epochs SET state = 'revoked', revoked_at = ? WHERE run = ? AND state <> 'revoked'",
                           {stored(now), run}),
                     {Urgency::cleanup});
  }

  std::optional<Time> last_revocation(const std::string& address) override {
    const Query query("SELECT COALESCE(MAX(revoked_at), 0) FROM epochs WHERE address = ?", {address});
    return database_.select(query, [](const Row& row) { return row.optional_time(0); }).at(0);
  }

 private:
  static Epoch::State state_of(const std::string& name) {
    if (name == "pending") return Epoch::State::pending;
    return name == "live" ? Epoch::State::live : Epoch::State::revoked;
  }

  std::optional<Epoch> one(const std::string& condition, const std::string& value) {
    const Query query(
        "SELECT bootstrap_hash, run, project, sandbox, state, expires_at, uid, address, token_hash FROM epochs WHERE " +
            condition,
        {value});
    return first(database_.select(query, [](const Row& row) {
      return Epoch{row.text(0), row.text(1), row.text(2), row.text(3), state_of(row.text(4)),
                   row.time(5), row.text(6), row.text(7), row.text(8)};
    }));
  }

  Database& database_;
};

}  // namespace

std::unique_ptr<EpochStore> make_epoch_store(Database& database) { return std::make_unique<SqlEpochStore>(database); }

}  // namespace sandmoat::sql
