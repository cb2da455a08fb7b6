#pragma once

#include <list>
#include <map>

#include "channel.hpp"
#include "gateway.hpp"
#include "judge/audit.hpp"

namespace sandmoat::egress {

/// What the connections of one thread work with.
struct Shared {
  const Setup& setup;
  TlsClient& tls;
  Io& io;
  std::map<std::string, double> results;  ///< Requests that the metrics do not have yet.
  bool stopping = false;

  [[nodiscard]] Time now() const { return setup.host.now(); }
  /// Logs what a task has thrown, if anything, unless it is an `Error`: those are answered where they arise.
  void log_unexpected(const std::exception_ptr& failure) const;
};

/// What the gateway keeps for one run. Runs share no connection to a server.
class Tenant : public std::enable_shared_from_this<Tenant> {
 public:
  Tenant(Shared& shared, Identity who);

  /// As `Io::offload`, but a run gets only two threads. What is not a refusal becomes `unavailable`.
  Task<> ask(std::function<void()> work);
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

  /// A kept connection to that server, or null.
  std::unique_ptr<Channel> take_spare(const std::string& key);
  void keep_spare(std::string key, std::unique_ptr<Channel> channel);
  void drop_spares(Time kept_before);

  Identity identity;  ///< It is replaced as it runs out, so no reference into it may outlast a wait.
  Audit audit;
  Semaphore lookups;
  /// Each lookup's thread holds a reference, also once nothing waits for it any more.
  std::shared_ptr<int> lookup_threads = std::make_shared<int>();
  Semaphore model_calls;
  Semaphore large_body;
  Semaphore budget_line;
  Semaphore service_calls;

 private:
  struct Spare {
    std::string key;
    std::unique_ptr<Channel> channel;
    Time since;
  };

  /// False, and logged, if the store fails.
  Task<bool> store(std::vector<Decision> decisions);
  Task<> store_summary(std::vector<Decision> summary);

  Shared& shared_;
  Semaphore threads_;
  bool store_has_failed_ = false;  // At the last try.
  bool dismissed_ = false;
  std::list<Spare> spares_;  // Newest first.
  std::map<std::string, std::pair<TlsContext, Time>> certificates_;
};

}  // namespace sandmoat::egress
