#include "reusable_statement.hpp"

#include <Poco/Data/DataException.h>

namespace sandmoat::sqlite {

void ReusableStatement::compileImpl() {
  if (statement_) return;
  sqlite3_stmt* prepared = nullptr;
  if (::sqlite3_prepare_v2(database_, toString().c_str(), -1, &prepared, nullptr) != SQLITE_OK) {
    throw Poco::Data::DataException(::sqlite3_errmsg(database_));
  }
  statement_.reset(prepared);
  binder_ = Poco::makeShared<Poco::Data::SQLite::Binder>(prepared);
  extractor_ = Poco::makeShared<Poco::Data::SQLite::Extractor>(prepared);
}

void ReusableStatement::bindImpl() {
  step_ = Step::due;
  std::size_t position = 1;
  for (auto& binding : bindings()) {
    binding->bind(position);
    position += binding->numOfColumnsHandled();
  }
  if (position != 1 + static_cast<std::size_t>(::sqlite3_bind_parameter_count(statement_.get()))) {
    throw Poco::Data::BindingException("a statement has fewer values than parameters");
  }
}

bool ReusableStatement::hasNext() {
  if (step_ != Step::due) return step_ == Step::has_row;
  const int status = ::sqlite3_step(statement_.get());
  step_ = status == SQLITE_ROW ? Step::has_row : Step::done;
  if (step_ == Step::has_row) return true;
  // A statement that is kept must hold no lock, and no copy of its values.
  ::sqlite3_reset(statement_.get());
  ::sqlite3_clear_bindings(statement_.get());
  if (status != SQLITE_DONE) throw Poco::Data::DataException(::sqlite3_errmsg(database_));
  return false;
}

std::size_t ReusableStatement::next() {
  extractor_->reset();  // It remembers which columns of the last row were null.
  std::size_t position = 0;
  for (auto& extraction : extractions()) {
    extraction->extract(position);
    position += extraction->numOfColumnsHandled();
  }
  step_ = Step::due;
  return 1;
}

std::size_t ReusableStatement::columnsReturned() const {
  return static_cast<std::size_t>(::sqlite3_column_count(statement_.get()));
}

int ReusableStatement::affectedRowCount() const {
  return ::sqlite3_stmt_readonly(statement_.get()) != 0 ? 0 : ::sqlite3_changes(database_);
}

// Poco asks only for a statement that was given nothing to extract its rows into.
const Poco::Data::MetaColumn& ReusableStatement::metaColumn(std::size_t /*position*/) const {
  throw Poco::NotImplementedException();
}

}  // namespace sandmoat::sqlite
