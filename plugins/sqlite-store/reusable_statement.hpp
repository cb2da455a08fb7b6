#pragma once

#include <memory>

#include <Poco/Data/SQLite/Binder.h>
#include <Poco/Data/SQLite/Extractor.h>
#include <Poco/Data/StatementImpl.h>
#include <sqlite3.h>

namespace sandmoat::sqlite {

/// A Poco::Data statement that is prepared once. The one in Poco's connector is prepared each time that it runs, which
/// takes longer than most of the store's statements do. This one takes a single statement, with one row of values.
class ReusableStatement : public Poco::Data::StatementImpl {
 public:
  ReusableStatement(Poco::Data::SessionImpl& session, sqlite3* database)
      : StatementImpl(session), database_(database) {}

 protected:
  void compileImpl() override;
  void bindImpl() override;
  bool hasNext() override;
  std::size_t next() override;

  [[nodiscard]] bool canCompile() const override { return false; }
  [[nodiscard]] bool canBind() const override { return false; }
  [[nodiscard]] std::size_t columnsReturned() const override;
  [[nodiscard]] int affectedRowCount() const override;
  [[nodiscard]] const Poco::Data::MetaColumn& metaColumn(std::size_t position) const override;
  Poco::Data::AbstractExtraction::ExtractorPtr extractor() override { return extractor_; }
  Poco::Data::AbstractBinding::BinderPtr binder() override { return binder_; }

 private:
  enum class Step : std::uint8_t { due, has_row, done };

  sqlite3* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, ::sqlite3_finalize};
  Poco::SharedPtr<Poco::Data::SQLite::Binder> binder_;
  Poco::SharedPtr<Poco::Data::SQLite::Extractor> extractor_;
  Step step_ = Step::due;
};

}  // namespace sandmoat::sqlite
