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

  [[nodiscard]] Time now() const { return setup.host.now(); }
};

/// What the gateway keeps for one run. Runs share no connection to a server.
class Tenant {
 public:
  Tenant(Shared& shared, Identity who);

  /// As `Io::offload`, but a run gets only two threads. What is not a refusal becomes `unavailable`.
  Task<> ask(std::function<void()> work);
  /// Returns once the decision is stored, or counted as part of a flood.
  Task<> record(Decision decision);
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

  Shared& shared_;
  Semaphore threads_;
  std::list<Spare> spares_;  // Newest first.
  std::map<std::string, std::pair<TlsContext, Time>> certificates_;
};

}  // namespace sandmoat::egress
