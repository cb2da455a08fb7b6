#pragma once

#include <memory>
#include <unordered_map>

#include "sql/sql.hpp"

namespace Poco {
class Exception;
namespace Data {
class Session;
class Statement;
class StatementImpl;
}  // namespace Data
}  // namespace Poco

namespace sandmoat::sql {

/// A connection through Poco::Data, to either database.
class PocoConnection : public Connection {
 public:
  ~PocoConnection() override;

 protected:
  /// It keeps up to `max_prepared` statements for use again, by their SQL.
  PocoConnection(const Poco::Data::Session& session, std::size_t max_prepared);

  Outcome run(const Query& query) override;
  /// One that has no SQL yet.
  virtual Poco::Data::Statement new_statement();
  /// What `run` throws when Poco throws `failure`.
  virtual Error explain(const Poco::Exception& failure) = 0;
  /// Called when a statement has run and its rows have been read.
  virtual void free_result(Poco::Data::StatementImpl& /*statement*/) {}
  Poco::Data::Session& session() { return *session_; }
  /// Ends the session. Nothing can be run afterwards.
  void close();

 private:
  class Statement;

  std::unique_ptr<Poco::Data::Session> session_;
  std::size_t max_prepared_;
  std::unordered_map<std::string, std::unique_ptr<Statement>> prepared_;
  std::vector<std::unique_ptr<Statement>> failed_;
};

}  // namespace sandmoat::sql
