#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "core/ports.hpp"

namespace sandmoat::core {

/// Revokes API keys. This host refuses a key from the moment that it is asked to, whatever the store is doing, and
/// keeps trying to store the revocation.
class Revocations {
 public:
  struct Parts {
    Store& store;
    Journal& journal;
    Executor& executor;
    const CurrentPolicy& policy;
  };
  static constexpr std::size_t max_waiting = 10'000;

  explicit Revocations(const Parts& parts) : parts_(parts) {}

  /// Returns once the revocation is stored. Otherwise it throws an error that says what holds meanwhile.
  void revoke(const std::string& project, const std::string& id, const std::string& actor);
  /// Whether the key was revoked here, though the store may still have it.
  bool refuses(const KeyRecord& key);
  /// Tries again to store the revocations that wait. Returns their keys' ids if it cannot.
  std::vector<std::string> retry();

 private:
  using Name = std::pair<std::string, std::string>;  // A project, and the id of its key.
  enum class State : std::uint8_t { writing, failed, stored };
  struct Revocation {
    std::string actor;
    State state = State::writing;
    std::optional<Error> failure;
  };

  /// False if the store has no such key.
  bool remove(const Name& name, const std::string& actor);
  /// Makes one try for a revocation that the caller has set to `writing`. False if the store failed.
  bool store(const Name& name, const std::shared_ptr<Revocation>& revocation);

  Parts parts_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // One that is stored stays until a caller has been told so.
  std::map<Name, std::shared_ptr<Revocation>> unconfirmed_;
};

}  // namespace sandmoat::core
