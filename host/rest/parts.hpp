#pragma once

#include "host/control/control.hpp"
#include "host/control/keys.hpp"
#include "host/control/receipts.hpp"

namespace sandmoat::host {

/// What the API tells an operator, and asks the server about itself.
class Operations : public Interface {
 public:
  virtual Task<bool> is_ready() = 0;
  /// In Prometheus's text format, with the runs in each state.
  virtual std::string metrics(const std::map<core::State, std::int64_t>& census) = 0;
  /// Has the server read its configuration again.
  virtual ReloadReport reload(const Administration& administration) = 0;
  virtual void count_request(const std::string& route, int status) = 0;
  virtual void log(LogLevel level, std::string_view message) = 0;
};

/// All that the API works with.
struct ApiParts {
  const Control& control;
  Keys& keys;
  SignOn& sign_on;
  const Receipts& receipts;
  Workers& workers;
  Operations& operations;
  MemoryBudget& answers;

  /// For an answer that is kept in memory until its caller has read it.
  [[nodiscard]] std::unique_ptr<MemoryBudget::Claim> claim_memory(const std::string& project) const {
    return std::make_unique<MemoryBudget::Claim>(answers, project);
  }
};

}  // namespace sandmoat::host
