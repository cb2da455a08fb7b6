#include "leases.hpp"

#include <sandmoat/pause.hpp>

namespace sandmoat::postgres {
namespace {

constexpr int renewals_per_lease = 5;

}  // namespace

void Leases::renew() {
  const sql::Query query(
      "INSERT INTO hosts (id, expires_at) VALUES (?, now() + CAST(? AS BIGINT) * INTERVAL '1 millisecond')"
      " ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at",
      {id_, length_.count()});
  pool_.use([&](sql::Connection& connection) { connection.execute(query); });
  const auto now = Steady::now();
  if (now > renewed_at_.load() + length_ / 2) unbroken_since_ = now;
  renewed_at_ = now;
}

void Leases::join(const std::string& id) {
  id_ = id;
  pool_.use([](sql::Connection& connection) {
    connection.execute("DELETE FROM hosts WHERE expires_at < now() - INTERVAL '1 day'");
  });
  renew();
  renewer_ = std::jthread([this](const std::stop_token& stop) {
    bool failing = false;
    while (pause(length_ / renewals_per_lease, stop)) {
      try {
        renew();
        failing = false;
      } catch (const Error& error) {
        if (!std::exchange(failing, true)) {
          host_.log(LogLevel::warning, std::string("renewing this host's lease: ") + error.what());
        }
      }
    }
  });
}

Leases::~Leases() {
  if (!renewer_.joinable()) return;
  renewer_ = {};
  try {
    pool_.use(
        [&](sql::Connection& connection) { connection.execute(sql::Query("DELETE FROM hosts WHERE id = ?", {id_})); });
  } catch (const Error& error) {
    host_.log(LogLevel::warning, std::string("giving up this host's lease: ") + error.what());
  }
}

// While the server is down, every lease runs out. So a host believes that of another's only once its own renewals have
// gone through for a whole lease, or if that lease ran out long ago.
bool Leases::is_alive(const std::string& id) {
  const sql::Query query(
      "SELECT (expires_at > now())::int, (expires_at > now() - INTERVAL '1 hour' OR pg_postmaster_start_time() > now() "
      "- INTERVAL '1 hour')::int"
      " FROM hosts WHERE id = ?",
      {id});
  std::vector<sql::Row> rows;
  pool_.use([&](sql::Connection& connection) { rows = connection.select(query); });
  const auto now = Steady::now();
  const bool sure = now <= renewed_at_.load() + length_ / 2 && now - length_ >= unbroken_since_.load();
  return !rows.empty() && rows.front().integer(sure ? 0 : 1) == 1;
}

}  // namespace sandmoat::postgres
