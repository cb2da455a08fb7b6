#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "host/rest/stored_answer.hpp"

namespace sandmoat::host {

/// Carries out a POST with an `Idempotency-Key` at most once. Its receipt in the store is written before it is
/// carried out, and then given its answer. That is encrypted with the key, which is not stored, because the output of a
/// command may hold secrets.
class Idempotency {
 public:
  static constexpr std::chrono::hours lifetime{24};

  explicit Idempotency(const ApiParts& parts) : parts_(parts) {}

  /// It is given the id for a run, if the call makes one.
  using Perform = std::function<Task<Response>(const std::string& new_run)>;
  /// Calls `perform`, or waits for the first request with this key and repeats its answer. The call's body must have
  /// been read.
  Task<Response> once(const Route* route, const Call* call, Perform perform);

 private:
  struct Attempt {
    const Route* route = nullptr;
    const Call* call = nullptr;
    Perform perform;
    std::string project;
    std::string key;
    std::string id;           // Of its receipt.
    std::string fingerprint;  // Of the target and the body.
  };
  struct Remembered {
    std::string id;
    std::string fingerprint;
    StoredAnswer answer;
  };

  Task<Response> once_in_store(const Attempt* attempt);
  Task<Response> carry_out(const Attempt* attempt, Receipt pending, Json state);
  void store_answer(const Attempt& attempt, const Receipt& pending, Json state, const StoredAnswer& answer);
  StoredAnswer stored_answer(const Attempt& attempt, const Receipt& receipt, const Json& state);
  Task<Response> once_in_memory(const Attempt* attempt);
  Task<Response> repeat(const Attempt* attempt, StoredAnswer answer);

  const ApiParts& parts_;
  std::mutex mutex_;
  std::set<std::string> in_flight_;
  Condition landed_;
  std::deque<Remembered> in_memory_;  // The latest answers of the routes that must not wait for the store.
  std::map<std::string, std::pair<Time, std::string>> secret_bodies_;  // Answers that hold a secret are never stored.
};

}  // namespace sandmoat::host
