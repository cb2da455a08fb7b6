#include "sandboxes.hpp"

namespace sandmoat::conformance {

Platform::Platform(Examiner& from) : blank_(from.blank_spec()), examiner(from), runtime(from.runtime()) {
  runtime->start(*this);
  runtime->fetch(blank_.image, [&](std::string_view line) { from.host().log(LogLevel::warning, line); }, {});
}

// The broker calls the runtime, so it has to go before that.
Platform::~Platform() {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<Broker> ending = std::move(broker_);
  lock.unlock();
}

SandboxSpec Platform::spec(const Resources& resources) const {
  SandboxSpec spec = blank_;
  spec.name = unique("check");
  spec.labels = {{"template", "default"}};
  spec.resources = runtime->settle(resources);
  spec.hard_deadline = examiner.host().now() + 15min;
  return spec;
}

std::vector<Loss> Platform::losses_of(const std::string& sandbox) {
  const std::scoped_lock lock(mutex_);
  std::vector<Loss> found;
  std::ranges::copy_if(lost_, std::back_inserter(found), [&](const Loss& loss) { return loss.sandbox == sandbox; });
  return found;
}

bool Platform::was_lost(const std::string& sandbox) { return !losses_of(sandbox).empty(); }

void Platform::require_lost(const std::string& sandbox) {
  const bool remote = can(examiner.descriptor(), "remote");
  const auto has_stopped = [&] {
    const auto seen = runtime->inspect(sandbox);
    return !seen || !seen->running;
  };
  // A remote platform is not asked again and again. It may also show a sandbox with one dead container as running.
  if (!remote) require(eventually(has_stopped), "`inspect` still shows it as running");
  require(eventually([&] { return was_lost(sandbox); }, remote ? 90s : 3s), "`lost` was not called");
  runtime->remove(sandbox);
  const std::vector<Loss> losses = losses_of(sandbox);
  require(losses.size() == 1, "`lost` was called more than once");
  require(!losses.front().reason.empty() && !losses.front().detail.empty(), "the loss has no reason or no detail");
}

Broker& Platform::broker() {
  const std::scoped_lock lock(mutex_);
  if (!broker_) broker_ = examiner.broker(*runtime);
  return *broker_;
}

std::vector<std::string> Platform::take_callers(Exit exit) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(callers_[exit], {});
}

void Platform::lost(const Loss& loss) {
  const std::scoped_lock lock(mutex_);
  lost_.push_back(loss);
}

void Platform::connected(Exit exit, Fd connection, const std::string& address) {
  const std::scoped_lock lock(mutex_);
  callers_[exit].push_back(address);
  if (exit == Exit::broker && broker_) broker_->accept(std::move(connection), address);
}

Box::Box(Platform& platform, const SandboxSpec& spec)
    : removal_([&platform, name = spec.name] {
        try {
          platform.runtime->remove(name);
        } catch (const std::exception& error) {
          platform.examiner.host().log(LogLevel::error, "cannot remove " + name + ": " + error.what());
        }
      }),
      sandbox(platform.runtime->create(spec, {})),
      visit(platform.examiner.visit(*platform.runtime, sandbox)) {}

Outcome Box::sh(const std::string& script) const {
  const ProcessId process = visit.guest->start({.argv = {"sh", "-c", script}, .merge_stderr = true});
  std::string output = read_all(visit.guest->output(process, Channel::out, 0, {}).get(), 1, "the output");
  const int status = visit.guest->wait(process, {}).exit_code;
  return {status, std::move(output)};
}

}  // namespace sandmoat::conformance
