#pragma once

#include <memory>
#include <optional>

#include <sandmoat/store.hpp>

#include "host/async/memory_budget.hpp"
#include "host/async/workers.hpp"

namespace sandmoat::host {

struct ControlParts;
class Control;
class RunHandle;

struct EventBatch {
  std::vector<Event> events;
  bool more = false;                            ///< Further events are stored already.
  bool ended = false;                           ///< The events are those of one run, and it will have no more.
  std::unique_ptr<MemoryBudget::Claim> memory;  ///< Keep it until the caller has been sent the events.
};

/// The events that a query finds and its caller may see, in order. Each call goes on where the last one stopped.
class EventFeed {
 public:
  /// Up to the query's limit of events and `max_page_bytes`. It may block, so it needs a `Lane`.
  Task<EventBatch> next_page(std::stop_token stop);
  /// Waits until there are events, the feed has ended, `timeout` has passed or `stop` has fired. It may be awaited on
  /// an event loop.
  Task<EventBatch> follow(Duration timeout, std::stop_token stop);

 private:
  friend Control;
  friend RunHandle;
  /// With `start`, it leaves out what belongs to an earlier project of the same name.
  EventFeed(ControlParts& parts, std::string project, EventQuery query, std::optional<ProjectStart> start);

  Task<EventBatch> read(std::int64_t max_bytes, std::stop_token stop);
  Task<EventBatch> read_as_follower(std::stop_token stop);
  void keep_own(std::vector<Event>& events, const ProjectStart& start) const;

  struct Follower {
    Follower(ControlParts& parts, const std::string& project, const EventQuery& query);
    Lane lane;
    Signal news;
    ScopeGuard subscription;
  };

  ControlParts& parts_;
  std::string project_;  // Whose share of the host it takes.
  EventQuery query_;
  std::optional<ProjectStart> start_;
  std::unique_ptr<Follower> follower_;
};

}  // namespace sandmoat::host
