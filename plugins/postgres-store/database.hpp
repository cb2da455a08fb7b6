#pragma once

#include <sandmoat/scope_guard.hpp>

#include "leases.hpp"

namespace sandmoat::postgres {

class PostgresDatabase : public sql::Database {
 public:
  PostgresDatabase(Address address, Duration lease, Host& host)
      : host_(host), address_(std::move(address)), leases_(address_, lease, host) {}

  void read(const Work& work) override { pool_.use(work); }
  void write(const Work& work) override;
  void write_with(const sql::WriteOptions& options, const Work& work) override;
  [[nodiscard]] std::string serial_type() const override { return "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"; }
  [[nodiscard]] std::vector<std::string> own_schema(int format) const override;
  [[nodiscard]] std::string byte_length(const std::string& column) const override {
    return "octet_length(" + column + ")";
  }
  [[nodiscard]] std::string bytewise(const std::string& column) const override { return column + R"( COLLATE "C")"; }
  bool has_table(sql::Connection& connection, const std::string& name) override;
  void join(const std::string& host) override { leases_.join(host); }
  bool is_alive(const std::string& host) override { return leases_.is_alive(host); }
  void announce(sql::Connection& connection, const EventSource& source, bool changed) override;
  ScopeGuard watch(Store::Watcher watcher) override;

 private:
  Host& host_;
  Address address_;
  Pool pool_{address_};
  Leases leases_;
};

}  // namespace sandmoat::postgres
