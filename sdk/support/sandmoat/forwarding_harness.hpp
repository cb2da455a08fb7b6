#pragma once

#include <sandmoat/forwarding.hpp>
#include <sandmoat/harness.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a harness.
class ForwardingHarness : public ForwardingPlugin<Harness> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  [[nodiscard]] Files files() const override { return inner_->files(); }
  [[nodiscard]] HarnessProfile profile() const override { return inner_->profile(); }
  std::unique_ptr<HarnessSession> start(Guest& guest, const Preparation& preparation,
                                        const std::stop_token& stop) override {
    return inner_->start(guest, preparation, stop);
  }
  std::unique_ptr<HarnessSession> attach(Guest& guest, const std::string& saved_state) override {
    return inner_->attach(guest, saved_state);
  }
};
static_assert(!std::is_abstract_v<ForwardingHarness>);

/// To change a session, derive from this, and return it from both `start` and `attach`.
class ForwardingHarnessSession : public HarnessSession {
 public:
  explicit ForwardingHarnessSession(std::unique_ptr<HarnessSession> inner) : inner_(std::move(inner)) {}

  void check(const std::stop_token& stop) override { inner_->check(stop); }
  void bind(const Binding& binding) override { inner_->bind(binding); }
  TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) override {
    return inner_->run_turn(prompt, listener, interrupt);
  }
  [[nodiscard]] std::string saved_state() const override { return inner_->saved_state(); }

 protected:
  std::unique_ptr<HarnessSession> inner_;
};
static_assert(!std::is_abstract_v<ForwardingHarnessSession>);

}  // namespace sandmoat
