#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <stop_token>

#include "host/control/caller.hpp"

namespace sandmoat::host {

struct ControlParts;

/// Says who holds an API key, and notices when a key that is in use stops being valid.
class Keys {
 public:
  /// A key that calls are using now. They share it, so that any number of streams cost one check.
  class InUse {
   public:
    InUse(std::string secret, Caller caller) : secret_(std::move(secret)), caller_(std::move(caller)) {}

    [[nodiscard]] const Caller& caller() const { return caller_; }
    /// Fires once the key is known to be revoked or expired.
    [[nodiscard]] std::stop_token refused() const { return refused_.get_token(); }
    /// Whether it was found valid within the last second. If not, `Keys::confirm` it before passing on any data.
    [[nodiscard]] bool is_fresh() const;

   private:
    friend Keys;
    std::string secret_;
    Caller caller_;
    std::stop_source refused_;
    std::atomic<std::chrono::steady_clock::time_point> confirmed_at_;
  };

  explicit Keys(ControlParts& parts) : parts_(parts) {}

  void set_admin_keys(const std::vector<std::string>& keys);

  /// Who held this key when it was last accepted. It does not block, and is only for choosing whose share of the host
  /// `authenticate` takes.
  std::optional<Caller> last_holder(const std::string& secret);

  // These two throw `unauthorized`, and may wait for the store, though never to confirm an admin key.
  std::shared_ptr<InUse> authenticate(const std::string& secret);
  void confirm(InUse& key);

  /// Confirms the keys that are in use. One thread calls it twice a second.
  void confirm_all();

  static Error refusal();

 private:
  std::optional<Caller> admin_with(const std::string& hash);
  std::optional<Caller> look_up(const std::string& secret, const std::string& hash);

  struct Known {
    Caller caller;
    std::weak_ptr<InUse> in_use;
  };

  ControlParts& parts_;
  std::mutex mutex_;  // Never held across a call to the store.
  // Both go by the keys' hashes.
  std::set<std::string> admin_keys_;
  std::map<std::string, Known> known_;
};

}  // namespace sandmoat::host
