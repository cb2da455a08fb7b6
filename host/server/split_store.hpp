#pragma once

#include <memory>

#include <sandmoat/epochs.hpp>
#include <sandmoat/forwarding_store.hpp>

namespace sandmoat::host {

/// A store whose identity records are kept by `plugins.epoch_store`. It never falls back on the inner store's own
/// epochs, so no sandbox is attested while the keeper is down.
class SplitStore : public ForwardingStore {
 public:
  SplitStore(std::unique_ptr<Store> store, std::unique_ptr<EpochKeeper> keeper)
      : ForwardingStore(std::move(store)), keeper_(std::move(keeper)) {}

  EpochStore& epochs() override { return keeper_->epochs(); }
  void prune(Time before, Time now) override {
    inner_->prune(before, now);
    keeper_->prune(before);
  }
  void check() override {
    inner_->check();
    keeper_->check();
  }

 private:
  std::unique_ptr<EpochKeeper> keeper_;
};

}  // namespace sandmoat::host
