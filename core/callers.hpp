#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>

#include <sandmoat/egress.hpp>

#include "core/ports.hpp"

namespace sandmoat::core {

/// Says who a sandbox is, by its address or its scoped key, through a short cache. Only a yes is cached.
class Callers {
 public:
  struct Parts {
    Host& host;
    Store& store;
    const CurrentPolicy& policy;
  };
  using Listener = std::function<void(const std::string& run)>;
  /// `on_denial` is told of each run that this host stops honouring, and `on_change` of each whose grants it changes.
  Callers(const Parts& parts, Listener on_denial, Listener on_change)
      : parts_(parts), on_denial_(std::move(on_denial)), on_change_(std::move(on_change)) {}

  std::optional<Identity> identify(const std::string& address, const std::string& key);

  /// The store has new grants for the run, which count from now on.
  void refresh(const std::string& run);
  /// Refuses the run from now on, even if the store cannot be told.
  void deny(const std::string& run);
  /// The store has the run's end, and now speaks for itself.
  void forget(const std::string& run);

  /// A scoped key, which names its run so that it can be looked up.
  static std::string make_key(const std::string& run);

 private:
  std::optional<Identity> look_up(const std::string& address, const std::string& key, Time now);

  Parts parts_;
  Listener on_denial_;
  Listener on_change_;
  std::mutex mutex_;
  std::map<std::string, Identity> cache_;  // By address, and with identity off by the key's hash too.
  std::set<std::string> denied_;
  std::uint64_t refreshes_ = 0;
  Time next_sweep_;
};

}  // namespace sandmoat::core
