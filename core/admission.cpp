#include "core/admission.hpp"

#include "core/secrets.hpp"

namespace sandmoat::core {
namespace {

constexpr std::int64_t default_cpu_millis = 1000;
constexpr std::int64_t default_memory = 2 * GiB;
constexpr Duration default_deadline = std::chrono::hours(1);

void require_within_life(const Run& run) {
  if (run.expires_at > run.created_at + longest_life) {
    throw Error(code::invalid, "a run's `deadline` cannot be more than 48 hours after its start");
  }
}

}  // namespace

Resources resolve(const Limits& wanted, const Template& base, const Runtime& runtime) {
  const Limits& given = base.limits;
  return runtime.settle({.cpu_millis = wanted.cpu_millis.value_or(given.cpu_millis.value_or(default_cpu_millis)),
                         .memory = wanted.memory.value_or(given.memory.value_or(default_memory)),
                         .disk = wanted.disk ? wanted.disk : given.disk,
                         .pids = wanted.pids ? wanted.pids : given.pids});
}

Admitted admit(const RunRequest& request, const Policy& policy, const Runtime& runtime, Time now) {
  if (request.project != default_name) throw Error(code::invalid, "there is no project '" + request.project + "'");
  const auto found = policy.templates.find(request.template_name);
  if (found == policy.templates.end()) {
    throw Error(code::invalid, "there is no template '" + request.template_name + "'");
  }
  const Template& base = found->second;

  Admitted admitted{
      .run = {.id = random_name("run-"),
              .project = request.project,
              .task = request.task,
              .agent = request.agent,
              .template_name = request.template_name,
              .harness = base.harness,
              .image = base.image,
              .labels = request.labels,
              .resources = resolve(request.limits, base, runtime),
              .created_by = request.actor,
              .created_at = now,
              .expires_at = now + request.limits.deadline.value_or(base.limits.deadline.value_or(default_deadline))},
      .env = request.env};
  require_within_life(admitted.run);
  admitted.env.insert(base.env.begin(), base.env.end());
  for (const auto& [name, value] : admitted.env) admitted.run.env.push_back(name);
  return admitted;
}

Run amend(Run run, const Limits& change, const Runtime& runtime, Time now) {
  if ((change.disk && change.disk != run.resources.disk) || (change.pids && change.pids != run.resources.pids)) {
    throw Error(code::unsupported, "`disk` and `pids` cannot be changed while a run lives");
  }
  run.resources.cpu_millis = change.cpu_millis.value_or(run.resources.cpu_millis);
  run.resources.memory = change.memory.value_or(run.resources.memory);
  run.resources = runtime.settle(run.resources);
  if (change.deadline) run.expires_at = now + *change.deadline;
  require_within_life(run);
  return run;
}

}  // namespace sandmoat::core
