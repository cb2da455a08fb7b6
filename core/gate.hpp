#pragma once

#include <deque>
#include <mutex>

#include "core/callers.hpp"
#include "core/projects.hpp"
#include "core/services.hpp"

namespace sandmoat::core {

/// Answers the gateway: who is calling, what they may still spend, and which services they may use. Keeps the record of
/// what it decided.
class Gate : public Gatekeeper {
 public:
  struct Parts {
    Host& host;
    Store& store;
    Journal& journal;
    const CurrentPolicy& policy;
  };
  Gate(const Parts& parts, Callers& callers, Projects& projects, const Services& services)
      : parts_(parts), callers_(callers), projects_(projects), services_(services) {}

  std::optional<Identity> identify(const std::string& address, const std::string& key) override {
    return callers_.identify(address, key);
  }
  void record(const Identity& caller, const std::vector<Decision>& decisions) override;
  std::optional<std::int64_t> tokens_left(const Identity& caller) override;
  bool reserve(const Identity& caller, std::int64_t tokens) override;
  void release(const Identity& caller, std::int64_t tokens) override;
  void spend(const Identity& caller, const Spending& spending) override;
  std::string service_at(const std::string& path) override;
  HttpResponse serve(const Identity& caller, const HttpRequest& request, const Recorder& record) override;

  /// Stores the spending that the store could not take earlier.
  void catch_up();

 private:
  struct UncountedSpending {
    std::string project;
    std::string run;
    Tokens tokens;
    Note note;
  };

  struct Budget {
    std::string name;
    std::int64_t left = 0;
    bool shared = false;  // By the project's runs.
  };

  // Each project has its own, so that a write which is stuck holds up no other project's calls to models.
  struct Account {
    std::mutex counting;  // Held while `uncounted` is being stored.
    std::deque<UncountedSpending> uncounted;
    std::mutex reserving;  // Held from the reading of a budget until the reservation is made.
  };

  Account& account_of(const std::string& project);
  bool catch_up(Account& account);
  std::vector<Budget> budgets(const Identity& caller);

  Parts parts_;
  Callers& callers_;
  Projects& projects_;
  const Services& services_;
  std::mutex accounts_mutex_;
  std::map<std::string, Account> accounts_;  // None is ever removed.
  std::mutex reserved_mutex_;
  std::map<std::string, std::int64_t> reserved_by_run_;
  std::map<std::string, std::int64_t> reserved_by_project_;
};

}  // namespace sandmoat::core
