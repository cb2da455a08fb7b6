#pragma once

#include <sandmoat/kept.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/sink.hpp>

#include "sql/migrations.hpp"

namespace sandmoat::sql {

/// A whole store, on any `Database`. Making one migrates it.
class SqlStore : public Store {
 public:
  /// `later` stands for the migrations of a later release, in tests.
  explicit SqlStore(std::unique_ptr<Database> database, const std::vector<Migration>& later = {});

  RunStore& runs() override { return *runs_; }
  EpochStore& epochs() override { return *epochs_; }
  ProjectStore& projects() override { return *projects_; }
  void prune(Time before, Time now) override;
  ScopeGuard watch(Watcher watcher) override { return database_->watch(std::move(watcher)); }
  std::string id() override;
  void check() override;
  Interface* query(std::string_view name) override;

 private:
  std::unique_ptr<Database> database_;
  std::unique_ptr<RunStore> runs_;
  std::unique_ptr<EpochStore> epochs_;
  std::unique_ptr<ProjectStore> projects_;
  std::unique_ptr<KeptStore> kept_;
  std::unique_ptr<CursorStore> cursors_;
};

std::unique_ptr<RunStore> make_run_store(Database& database);
std::unique_ptr<EpochStore> make_epoch_store(Database& database);
std::unique_ptr<ProjectStore> make_project_store(Database& database);
std::unique_ptr<KeptStore> make_kept_store(Database& database);
std::unique_ptr<CursorStore> make_cursor_store(Database& database);

}  // namespace sandmoat::sql
