#include "sandboxes.hpp"

namespace sandmoat::conformance {

Platform::Platform(Examiner& from) : blank_(from.blank_spec()), examiner(from), runtime(from.runtime()) {
  runtime->start(*this);
  runtime->fetch(blank_.image, [&](std::string_view line) { from.host().log(LogLevel::warning, line); }, {});
}

SandboxSpec Platform::spec(const Resources& resources) const {
  SandboxSpec spec = blank_;
  spec.name = unique("check");
  spec.labels = {{"template", "default"}};
  spec.resources = runtime->settle(resources);
  spec.hard_deadline = examiner.host().now() + 15min;
  return spec;
}

bool Platform::was_lost(const std::string& sandbox) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(lost_, sandbox) > 0;
}

std::vector<std::string> Platform::take_callers() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(callers_, {});
}

void Platform::lost(const Loss& loss) {
  const std::scoped_lock lock(mutex_);
  lost_.push_back(loss.sandbox);
}

void Platform::connected(Exit exit, Fd /*connection*/, const std::string& address) {
  const std::scoped_lock lock(mutex_);
  if (exit == Exit::gateway) callers_.push_back(address);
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
