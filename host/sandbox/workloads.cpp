#include "host/sandbox/workloads.hpp"

namespace sandmoat::host {
namespace {

Environment with_defaults(Environment env) {
  env.insert({{"HOME", "/home/agent"},
              {"USER", "agent"},
              {"LOGNAME", "agent"},
              {"LANG", "C.UTF-8"},
              {"PATH", "/home/agent/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}});
  return env;
}

}  // namespace

void Workloads::start(const core::Run& run, const Environment& env, const std::stop_token& stop) {
  const auto workload = std::make_shared<Workload>();
  workload->guest = std::make_unique<GuestClient>([this, name = run.sandbox] { return parts_.runtime.connect(name); },
                                                  parts_.guest_timeout);
  workload->guest->configure(with_defaults(env), stop);
  auto session = parts_.harnesses.at(run.harness)->start(*workload->guest, stop);
  session->bind({run.id, env});

  const RunContext context{run.project, run.id, *workload->guest, parts_.runs, parts_.journal, parts_.executor};
  workload->commands = std::make_unique<Commands>(context);
  workload->turns = std::make_unique<Turns>(context, std::move(session));
  const std::scoped_lock lock(mutex_);
  workloads_.emplace(run.sandbox, workload);
}

void Workloads::halt(const std::string& sandbox) {
  if (const auto workload = find(sandbox)) {
    workload->turns->stop();
    workload->guest->halt(true);
  }
}

void Workloads::release(const std::string& sandbox) {
  const auto workload = find(sandbox);
  if (!workload) return;
  workload->turns->stop();
  workload->guest->release();
  workload->turns->await_idle();
  workload->commands->close();
  const std::scoped_lock lock(mutex_);
  workloads_.erase(sandbox);
}

std::shared_ptr<Workload> Workloads::find(const std::string& sandbox) {
  const std::scoped_lock lock(mutex_);
  const auto found = workloads_.find(sandbox);
  return found == workloads_.end() ? nullptr : found->second;
}

void Workloads::pulse() {
  std::unique_lock lock(mutex_);
  const auto all = workloads_;
  lock.unlock();
  for (const auto& [sandbox, workload] : all) {
    workload->missed_pulses = workload->guest->pulse() ? 0 : workload->missed_pulses + 1;
    if (workload->missed_pulses > pulses_per_timeout) {
      parts_.runs.sandbox_lost({sandbox, core::end_reason::guest_unresponsive, "the sandbox stopped answering"});
    }
  }
}

}  // namespace sandmoat::host
