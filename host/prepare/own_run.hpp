#pragma once

#include "core/runs.hpp"
#include "host/sandbox/guest_client.hpp"

namespace sandmoat::host {

using ProgressLine = std::function<void(std::string_view line)>;

/// A run that the host makes for itself, to prepare a template. It can reach only the template's `setup_allow`, has no
/// credential, model or service, and belongs to no caller's project. It ends when this is destroyed.
class OwnRun : public Interface {
 public:
  struct Parts {
    Host& host;
    Store& store;
    core::Runs& runs;
    /// Null once the sandbox is gone.
    std::function<std::shared_ptr<GuestClient>(const std::string& sandbox)> guest_of;
  };

  /// Returns when the run is ready. Of `sandbox.base`, it uses only what makes a sandbox, and the `setup`'s grants.
  OwnRun(Parts parts, const std::string& template_name, const core::OwnSandbox& sandbox, std::stop_token stop);
  ~OwnRun() override;

  [[nodiscard]] const core::Run& record() const { return record_; }
  [[nodiscard]] GuestClient& guest() const { return *guest_; }

  /// Runs a command within what is left of the template's `setup_timeout`, and tells `progress` each line of its
  /// output. If it fails, the error calls it `what`, and has its output and the likely causes.
  void execute(const std::string& what, Command command, const ProgressLine& progress);

  /// The hosts that the gateway has refused the run, as a list for a message. Empty for none.
  [[nodiscard]] std::string refused_hosts() const;

 private:
  void await_start();
  void end();
  [[nodiscard]] std::string causes(const wire::Process& last) const;

  Parts parts_;
  std::stop_token stop_;
  Duration timeout_;
  core::Run record_;
  core::Ending end_with_{core::end_reason::requested, "its work is over"};
  ScopeGuard ending_;
  ScopeGuard in_use_;
  std::shared_ptr<GuestClient> guest_;
  Time finish_by_;
  SandboxUse use_;
};

}  // namespace sandmoat::host
