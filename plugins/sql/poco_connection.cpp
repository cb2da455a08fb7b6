#include "sql/poco_connection.hpp"

#include <Poco/Data/Session.h>

namespace sandmoat::sql {
namespace {

// Binds a query's values as a statement's parameters.
class ValueBinding : public Poco::Data::AbstractBinding {
 public:
  void set(const std::vector<Value>& values) { values_ = &values; }

  [[nodiscard]] std::size_t numOfColumnsHandled() const override { return values_->size(); }
  [[nodiscard]] std::size_t numOfRowsHandled() const override { return 1; }
  [[nodiscard]] bool canBind() const override { return !bound_; }
  void reset() override { bound_ = false; }
  void bind(std::size_t position) override {
    for (const Value& value : *values_) {
      std::visit([&](const auto& held) { getBinder()->bind(position, held, getDirection()); }, value);
      ++position;
    }
    bound_ = true;
  }

 private:
  const std::vector<Value>* values_ = nullptr;
  bool bound_ = false;
};

// Poco shows how many columns a statement returns only to the classes that derive from its implementation.
struct ColumnCount : Poco::Data::StatementImpl {
  static std::size_t of(const StatementImpl& statement) { return (statement.*&ColumnCount::columnsReturned)(); }
};

// Collects a statement's rows, with every column as text.
class RowExtraction : public Poco::Data::AbstractExtraction {
 public:
  explicit RowExtraction(const Poco::Data::StatementImpl& statement) : statement_(statement) {}

  std::vector<Row> take_rows() { return std::exchange(rows_, {}); }

  [[nodiscard]] std::size_t numOfColumnsHandled() const override { return ColumnCount::of(statement_); }
  [[nodiscard]] std::size_t numOfRowsHandled() const override { return rows_.size(); }
  [[nodiscard]] std::size_t numOfRowsAllowed() const override { return getLimit(); }
  std::size_t extract(std::size_t position) override {
    auto extractor = getExtractor();
    for (std::string& column : rows_.emplace_back(std::vector<std::string>(numOfColumnsHandled())).columns) {
      extractor->extract(position++, column);
    }
    return 1;
  }
  // Only connectors such as ODBC's call this.
  Poco::Data::AbstractPreparation::Ptr createPreparation(PreparatorPtr& /*preparator*/,
                                                         std::size_t /*position*/) override {
    throw Poco::NotImplementedException();
  }

 private:
  const Poco::Data::StatementImpl& statement_;
  std::vector<Row> rows_;
};

}  // namespace

class PocoConnection::Statement : private Poco::Data::Statement {
 public:
  Statement(const Poco::Data::Statement& empty, const std::string& text, bool has_values)
      : Poco::Data::Statement(empty) {
    *this << text;
    if (has_values) addBind(binding_);
    addExtract(extraction_);
  }

  Outcome run(const Query& query) {
    binding_->set(query.values());
    const std::size_t changed = execute();
    return {extraction_->take_rows(), changed};
  }
  using Poco::Data::Statement::impl;

 private:
  Poco::SharedPtr<ValueBinding> binding_ = Poco::makeShared<ValueBinding>();
  Poco::SharedPtr<RowExtraction> extraction_ = Poco::makeShared<RowExtraction>(*impl());
};

PocoConnection::PocoConnection(const Poco::Data::Session& session, std::size_t max_prepared)
    : session_(std::make_unique<Poco::Data::Session>(session)), max_prepared_(max_prepared) {}

PocoConnection::~PocoConnection() = default;

Poco::Data::Statement PocoConnection::new_statement() { return Poco::Data::Statement(*session_); }

void PocoConnection::close() {
  session_->close();  // First, so that freeing the statements takes no round trips.
  prepared_.clear();
  failed_.clear();
  session_.reset();
}

Connection::Outcome PocoConnection::run(const Query& query) {
  std::string text = query.sql();
  auto kept = prepared_.extract(text);
  std::unique_ptr<Statement> statement = kept ? std::move(kept.mapped()) : nullptr;
  Outcome outcome;
  try {
    if (!statement) statement = std::make_unique<Statement>(new_statement(), text, !query.values().empty());
    outcome = statement->run(query);
  } catch (const Poco::Exception& failure) {
    // Poco cannot run this statement again. PostgreSQL cannot free it until the failed transaction has ended, which
    // the next statement that succeeds shows.
    failed_.push_back(std::move(statement));
    if (failed_.size() > max_prepared_) failed_.clear();
    throw explain(failure);
  }
  free_result(*statement->impl());
  failed_.clear();
  if (prepared_.size() == max_prepared_) prepared_.erase(prepared_.begin());
  prepared_.emplace(std::move(text), std::move(statement));
  return outcome;
}

}  // namespace sandmoat::sql
