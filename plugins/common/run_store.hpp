#pragma once

#include <sandmoat/store.hpp>

#include "common/sql.hpp"

namespace sandmoat::sql {

class SqlRunStore : public RunStore {
 public:
  explicit SqlRunStore(Database& database) : database_(database) {}

  void join(const std::string& host) override { database_.join(host); }
  std::vector<RunRecord> adopt_orphans(const std::string& host) override;
  void insert(const RunRecord& run, std::span<Event> events) override;
  bool update(const RunRecord& run, std::span<Event> events) override;
  std::optional<RunRecord> find(const std::string& id) override;
  std::vector<RunRecord> list(const RunQuery& query) override;
  void append(std::span<Event> events) override;
  std::vector<Event> events(const EventQuery& query) override;

 private:
  std::vector<RunRecord> select_runs(const Query& query);

  Database& database_;
};

}  // namespace sandmoat::sql
