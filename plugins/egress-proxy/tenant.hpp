#pragma once

#include <atomic>
#include <list>
#include <map>

#include "channel.hpp"
#include "gateway.hpp"
#include "judge/audit.hpp"
#include "resources.hpp"

namespace sandmoat::egress {

/// What the connections of one thread work with.
struct Shared {
  const Setup& setup;
  TlsClient& tls;
  Resources& resources;
  Io& io;
  std::map<std::string, double> results;  ///< Requests that the metrics do not have yet.
  bool stopping = false;

  [[nodiscard]] const Matcher& matcher() const { return setup.host.matcher(); }
  [[nodiscard]] Time now() const { return setup.host.now(); }
  /// Logs what a task has thrown, if anything, unless it is an `Error`: those are answered where they arise.
  void log_unexpected(const std::exception_ptr& failure) const;
};

/// What the gateway keeps for one run. Runs share no connection to a server.
class Tenant : public std::enable_shared_from_this<Tenant> {
 public:
  Tenant(Shared& shared, Identity who);

  /// These run `work` on another thread: the first for work that may wait for the store, and the second for work that
  /// only computes. A run has two such threads at a time. Any failure that is not a refusal becomes `unavailable`.
  Task<> use_store(std::function<void()> work) { return offload(&shared_.resources.store_pool, std::move(work)); }
  Task<> compute(std::function<void()> work) { return offload(&shared_.resources.compute_pool, std::move(work)); }
  /// For a request that is about to go on. Returns once the decision is stored, or counted as part of a flood, and
  /// throws `unavailable` if the store has failed.
  Task<> record_before(Decision decision);
  /// For a decision that stands whether or not the store works. If it does not, the decision goes into a later summary.
  Task<> record_after(Decision decision);
  /// Starts to store the decisions that have only been counted.
  void summarise();
  /// The run has ended or fallen idle, so nothing will ask for a summary again.
  void dismiss();
  Task<TlsContext> certificate_for(std::string host);

  /// Whether a person could still approve this host, which the run may not reach yet.
  [[nodiscard]] bool may_ask_about(const HostPort& to) const;
  /// Puts the question, unless it is open already. False if too many others are.
  Task<bool> ask_about(HostPort to, Time open_until);
  /// Takes a renewed identity. Returns whether its grants differ.
  bool renew(Identity renewed);

  /// A kept connection to that server, or null.
  std::unique_ptr<Channel> take_spare(const std::string& key);
  void keep_spare(std::string key, std::unique_ptr<Channel> channel);
  void drop_spares(Time kept_before);

  Identity identity;  ///< Each renewal replaces it, so keep no reference into it across a `co_await`.
  Audit audit;
  Semaphore lookups;
  /// How many threads are looking up names for this run, counting those whose answer nobody waits for any more.
  std::shared_ptr<std::atomic<int>> lookup_threads = std::make_shared<std::atomic<int>>();
  Semaphore model_calls;
  Semaphore large_body;
  Semaphore budget_queue;
  Semaphore service_calls;
  Semaphore inspections;

 private:
  struct Spare {
    std::string key;
    std::unique_ptr<Channel> channel;
    Time since;
  };

  Task<> offload(WorkerPool* pool, std::function<void()> work);
  /// False, and logged, if the store fails.
  Task<bool> store(std::vector<Decision> decisions);
  Task<> store_summary(std::vector<Decision> summary);

  Shared& shared_;
  Semaphore threads_;
  bool store_has_failed_ = false;  // The latest attempt to store a decision failed.
  bool dismissed_ = false;
  struct Question {
    HostPort to;
    Time open_until;
  };
  std::vector<Question> questions_;
  std::list<Spare> spares_;  // Newest first.
  std::map<std::string, std::pair<TlsContext, Time>> certificates_;
};

}  // namespace sandmoat::egress
