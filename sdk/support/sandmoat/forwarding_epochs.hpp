#pragma once

#include <sandmoat/epochs.hpp>
#include <sandmoat/forwarding.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a store of identity records.
class ForwardingEpochKeeper : public ForwardingPlugin<EpochKeeper> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  EpochStore& epochs() override { return inner_->epochs(); }
  void prune(Time before) override { inner_->prune(before); }
  void check() override { inner_->check(); }
};
static_assert(!std::is_abstract_v<ForwardingEpochKeeper>);

}  // namespace sandmoat
