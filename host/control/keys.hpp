#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>

#include "host/config/admin_keys.hpp"
#include "host/control/sign_on.hpp"

namespace sandmoat::host {

struct ControlParts;

/// Says who holds a key or a token, and notices when one that is in use stops being valid.
class Keys {
  using Instant = std::chrono::steady_clock::time_point;

 public:
  /// Who is asked about it.
  enum class Issuer : std::uint8_t { configuration, store, plugin };

  /// A key that calls are using now. They share it, so that any number of streams cost one check.
  class InUse {
   public:
    InUse(std::string secret, TokenHolder holder, Issuer issuer)
        : secret_(std::move(secret)), holder_(std::move(holder)), issuer_(issuer) {}

    [[nodiscard]] const Caller& caller() const { return holder_.caller; }
    [[nodiscard]] Issuer issuer() const { return issuer_; }
    /// Fires once the key is known to be revoked or expired.
    [[nodiscard]] std::stop_token refused() const { return refused_.get_token(); }
    /// Whether it was found valid within the last second. If not, `Keys::confirm` it before passing on any data.
    [[nodiscard]] bool is_fresh() const;

   private:
    friend Keys;
    std::string secret_;
    TokenHolder holder_;
    Issuer issuer_;
    std::stop_source refused_;
    std::atomic<Instant> confirmed_at_;
  };

  Keys(ControlParts& parts, const SignOn& sign_on) : parts_(parts), sign_on_(sign_on) {}

  void set_admin_keys(const std::vector<AdminKey>& keys);

  /// Who held this key when it was last accepted. It does not block, and is only for choosing whose share of the host
  /// `authenticate` takes.
  std::optional<Caller> last_holder(const std::string& secret);

  // These two throw `unauthorized`. They may wait for the store or a plugin, though never to confirm an admin key.
  /// A refusal becomes an event about `call`.
  std::shared_ptr<InUse> authenticate(const std::string& secret, const CallFacts& call);
  void confirm(InUse& key);

  /// Confirms the keys that are in use. One thread calls it twice a second.
  void confirm_keys();
  /// The same for the tokens of plugins, on a thread of its own, since a plugin may be waiting for its provider.
  void confirm_tokens();

  static Error refusal();

 private:
  struct Answer {
    TokenHolder holder;
    Issuer issuer = Issuer::store;
    Instant asked_at;
  };
  struct Known {
    Answer answer;
    std::weak_ptr<InUse> in_use;
  };

  std::optional<Caller> admin_with(const std::string& hash);
  Answer ask_issuer(const std::string& secret, const std::string& hash);
  Answer look_up(const std::string& secret, const std::string& hash);
  std::vector<std::shared_ptr<InUse>> all_in_use();
  [[nodiscard]] bool has_expired(const TokenHolder& holder) const;

  ControlParts& parts_;
  const SignOn& sign_on_;
  std::mutex mutex_;  // Never held across a call to the store or a plugin.
  // Both go by the keys' hashes.
  std::map<std::string, std::string> admin_actors_;
  std::map<std::string, Known> known_;
};

}  // namespace sandmoat::host
