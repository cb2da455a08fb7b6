#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include <sandmoat/flood_filter.hpp>

#include "host/async/workers.hpp"
#include "host/control/server_events.hpp"

namespace sandmoat::host {

/// A call, as the audit trail describes it if it is refused.
struct CallFacts {
  std::string route;
  std::string address;  ///< Where it came from. Empty for a call of this process's own.
  std::string project;  ///< The one that it is about, if that is known.
  std::string run;      ///< Empty unless the caller has a handle for it.
};

/// Turns failed sign-ins and refused requests into events. Each actor's flood is summarised apart from the others', and
/// all strangers count as one actor. No caller waits for the store here.
class Refusals {
 public:
  Refusals(Host& host, core::Journal& journal, Workers& workers) : host_(host), journal_(journal), workers_(workers) {}
  ~Refusals();
  Refusals(const Refusals&) = delete;
  Refusals& operator=(const Refusals&) = delete;

  /// Does nothing for an error that is no refusal. It does not block.
  void note(const std::string& actor, const CallFacts& call, const Error& error);
  /// Has the summaries that are due stored, and what the store could not take earlier. It does not block.
  void tick();

 private:
  struct Waiting {
    std::string project;
    std::string run;
    core::Note note;
  };
  using Key = std::tuple<std::string, std::string, std::string, std::string>;  // A project, route, code and address.
  struct Flood {
    FloodFilter<Key> filter{20};
    Time summary_at;
  };

  // These three need the mutex held.
  void add(const std::string& actor, const std::string& project, const std::string& run, const Refusal& refusal);
  void summarise(Time due_by);
  void start_storing();
  void store_waiting();

  Host& host_;
  core::Journal& journal_;
  Workers& workers_;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::map<std::string, Flood> floods_;  // By actor.
  std::deque<Waiting> waiting_;
  bool storing_ = false;
};

}  // namespace sandmoat::host
