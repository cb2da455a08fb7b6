#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include <sandmoat/http_helpers.hpp>

#include "host/server/engine.hpp"

namespace sandmoat::host {

/// Carries out a POST with an `Idempotency-Key` at most once. Its receipt in the store is written before it is
/// carried out, and then given its answer. That is encrypted with the key, which is not stored, because the output of a
/// command may hold secrets.
class Idempotency {
 public:
  static constexpr std::chrono::hours lifetime{24};

  explicit Idempotency(Engine& engine) : engine_(engine) {}

  struct Request {
    std::string scope;  ///< The project, or empty for the making of one.
    std::string key;
    std::string fingerprint;  ///< Of the route and the body.
    /// It makes a run. That can be taken up again after a crash, as the run's id is chosen with the receipt.
    bool creates_run = false;
    std::stop_token stop;
    bool in_memory = false;  ///< It must not wait for the store. This host remembers the latest such answers.
  };
  /// Calls `perform` with the id for a new run, or waits for the first request with this key and repeats its answer.
  HttpResponse once(const Request& request, const std::function<HttpResponse(const std::string& run)>& perform);

 private:
  HttpResponse carry_out(const std::string& key, const Receipt& pending, const std::function<HttpResponse()>& perform);
  HttpResponse repeat(const std::string& key, const Receipt& receipt);
  HttpResponse once_in_memory(const std::string& key, const std::string& id, const std::string& fingerprint,
                              const std::function<HttpResponse()>& perform);

  Engine& engine_;
  std::mutex mutex_;
  std::set<std::string> in_flight_;
  std::deque<Receipt> in_memory_;
  std::map<std::string, std::pair<Time, std::string>> secret_bodies_;  // Answers that hold a key are never stored.
};

}  // namespace sandmoat::host
