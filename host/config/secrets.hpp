#pragma once

#include <mutex>
#include <optional>

#include "host/config/secret_sources.hpp"

namespace sandmoat::host {

enum class SecretState : std::uint8_t {
  current,
  stale,          ///< Its source fails, and the last good value is still in use.
  expired,        ///< It has no value.
  needs_restart,  ///< It has a new value, which its reader takes only when it starts.
  unusable,       ///< Its reader has refused its value. `Secrets` itself never says so.
};

inline constexpr std::array secret_state_names{"current", "stale", "expired", "needs_restart", "unusable"};

/// A secret has a new value or a new state.
struct SecretNews {
  std::string key;
  std::string source;
  SecretState state = SecretState::current;
  std::string error;
  std::optional<Time> expires_at;
};

/// The secrets that this process has read from files and plugins, and their last good values. One is kept up to date
/// for as long as a configuration or a plugin holds it. Any thread may call this.
class Secrets : public std::enable_shared_from_this<Secrets> {
 public:
  /// For one reading of the configuration. The first time that it is asked for a secret, it goes to the source.
  /// Afterwards it gives the value that is kept here.
  std::shared_ptr<SecretReader> new_reader();
  SecretSources& sources() { return sources_; }

  /// Reads every file again, and withdraws the values that have expired. It waits for no plugin.
  void check_files_and_expiry();
  /// Asks the plugins for the values that are due.
  void fetch_due(const std::stop_token& stop);

  /// What has happened since the last call.
  std::vector<SecretNews> take_news();
  /// The present state of each.
  std::vector<SecretNews> census();

 private:
  struct Entry;
  class Reader;

  std::shared_ptr<Entry> open(const std::string& key, const SecretReference& reference, Following following,
                              std::map<std::string, Error>& down);
  std::vector<std::shared_ptr<Entry>> entries();
  /// Returns the failure, if any. `down` has the plugins that have just failed, which are not waited for again.
  std::optional<Error> refresh(Entry& entry, std::map<std::string, Error>& down, const std::stop_token& stop);
  void announce(const Entry& entry);  // Needs the entry's mutex held.

  SecretSources sources_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::weak_ptr<Entry>> entries_;  // By key and source.
  std::vector<SecretNews> news_;
};

}  // namespace sandmoat::host
