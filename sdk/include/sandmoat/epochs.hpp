#pragma once

#include <sandmoat/store.hpp>

namespace sandmoat {

/// Keeps the identity records apart from the rest of the store, as `plugins.epoch_store`. The rules in store.hpp hold
/// here too. Every replica must reach the same records.
class EpochKeeper : public Plugin {
 public:
  static constexpr const char* kind = "epoch_store";

  /// It lives as long as the plugin.
  virtual EpochStore& epochs() = 0;
  /// Deletes the epochs that were revoked before `before`, and those that are not revoked and expired before it. It may
  /// leave some for the next call, so that no call takes long.
  virtual void prune(Time before) = 0;
  /// Throws if it could not keep a new record now. A host calls it at most ten times a second.
  virtual void check() = 0;
};

}  // namespace sandmoat
