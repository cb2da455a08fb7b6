#include "core/admission.hpp"

#include <algorithm>
#include <set>

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/text.hpp>

#include "core/document.hpp"
#include "core/grants.hpp"
#include "core/services.hpp"

namespace sandmoat::core {
namespace {

constexpr Limits defaults{.cpu_millis = 1000, .memory = 2 * GiB, .deadline = std::chrono::hours(1)};

// Nobody asked for the default memory, so on a small machine it is lowered, not refused.
Limits defaults_on(const Runtime& runtime) {
  Limits limits = defaults;
  if (const auto* capacity = offered_by<MemoryCapacity>(runtime); capacity && limits.memory > capacity->most_memory()) {
    limits.memory = capacity->most_memory();
  }
  return limits;
}

// This judges only what a caller asks for. The runtime refuses a template that is too large when it makes a sandbox of
// it, so that the other templates of a configuration still work on a small machine.
void require_room(const Limits& wanted, const Runtime& runtime) {
  const auto* capacity = offered_by<MemoryCapacity>(runtime);
  if (capacity != nullptr && wanted.memory) capacity->require_memory(*wanted.memory);
}

Limits laid_over(Limits top, const Limits& base) {
  for_each_limit([](const char* /*name*/, auto& value, const auto& other) { value = value ? value : other; }, top,
                 base);
  return top;
}

Resources resources_of(const Limits& limits) {
  return {limits.cpu_millis.value_or(0), limits.memory.value_or(0), limits.disk, limits.pids};
}

Limits settled(Limits limits, const Runtime& runtime) {
  const Resources resources = runtime.settle(resources_of(limits));
  limits.disk = resources.disk;
  limits.pids = resources.pids;
  return limits;
}

// The most that a run on `base` may have.
Limits bound_of(const Ceiling& ceiling, const Template& base, const Runtime& runtime) {
  Limits bound = laid_over(ceiling.limits, laid_over(base.limits, defaults));
  return laid_over(bound, settled({.cpu_millis = bound.cpu_millis, .memory = bound.memory}, runtime));
}

void require_within(const Limits& wanted, const Limits& bound, const Project& project) {
  const auto check = [&](const std::string& name, const auto& value, const auto& most) {
    if (!value || !most || *value <= *most) return;
    throw Error(code::forbidden, "that `" + name + "` is more than the project " + project.id +
                                     " may ask for; its `ceiling.limits." + name + "` would have to be raised");
  };
  for_each_limit(check, wanted, bound);
}

// A budget asks for a model, and so does a harness that needs one, if there is one to be had. A harness that cannot
// speak to the model `default` gets the only one that it can.
std::string model_for(const RunRequest& request, const Project& project, const Policy& policy) {
  if (!request.model.empty()) return request.model;
  const HarnessTraits harness = policy.harness_of(find_template(policy, request.template_name));
  std::vector<Model> models = harness.uses_model ? models_for(project, policy) : std::vector<Model>();
  const bool has_default = std::ranges::count(models, default_name, &Model::name) > 0;
  if (const auto api = harness.profile.api) {
    std::erase_if(models, [&](const Model& model) { return model.api != api; });
    if (models.size() == 1 && has_default) return models.front().name;
  }
  return has_default || request.max_tokens ? default_name : "";
}

Files files_for(const Template& base, const Policy& policy) {
  Files files = policy.files;
  files.merge(policy.harness_of(base).files);
  return files;
}

void require_life(Duration life, bool identity) {
  if (life > longest_life) {
    throw Error(code::invalid, "a run's `deadline` cannot be more than 48 hours after its start");
  }
  if (life > longest_key_life && !identity) {
    throw Error(code::unsupported, "with identity off, a run's key lasts 24 hours, so its `deadline` cannot be later");
  }
}

}  // namespace

bool may_use(const Project& project, const std::string& template_name) {
  return !project.ceiling || std::ranges::count(project.ceiling->templates, template_name) > 0;
}

Allowance allowance_of(const Project& project, const Policy& policy) {
  Allowance most{project.quota.runs, project.quota.cpu_millis, project.quota.memory};
  if (std::ranges::count(policy.pool.projects, project.id) == 0) return most;
  for (const auto& [name, base] : policy.templates) {
    if (!may_use(project, name)) continue;
    const Resources each = resources_of(laid_over(base.limits, defaults));
    if (most.sandboxes) *most.sandboxes += policy.pool.size;
    if (most.cpu_millis) *most.cpu_millis += policy.pool.size * each.cpu_millis;
    if (most.memory) *most.memory += policy.pool.size * each.memory;
  }
  return most;
}

SandboxSpec spec_for(const Template& base, const Prepared& prepared, const Project& project, const Policy& policy) {
  SandboxSpec spec{.project = project.id,
                   .image = base.image,
                   .files = files_for(base, policy),
                   .trust = policy.trust,
                   .placement = base.placement,
                   .allowance = allowance_of(project, policy),
                   .mounts = base.mounts,
                   .image_version = prepared.image_version,
                   .layer = prepared.setup};
  if (policy.identity.enabled) spec.sidecar.emplace();
  return spec;
}

std::string fingerprint(const Template& base, const Prepared& prepared, const Project& project, const Policy& policy) {
  using document::write;
  Json parts =
      Json::array({SANDMOAT_VERSION, base.image, base.harness, Json(base.env), write(base.limits), write(base.allow),
                   Json(base.tools), policy.identity.enabled, policy.trust, Json(files_for(base, policy))});
  const Placement& place = base.placement;
  parts.push_back(Json::array({place.runtime_class, place.node_selector, place.pull_secrets}));
  for (const auto& one : place.tolerations)
    parts.push_back({one.key, write(one.value), one.effect, write(one.seconds)});
  parts.push_back(Json::array({base.path, prepared.image_version, prepared.setup}));
  for (const Mount& mount : base.mounts) parts.push_back(Json::array({mount.source, mount.destination}));
  if (policy.harness_of(base).uses_model) {
    for (const Model& model : models_for(project, policy)) {
      parts.push_back({model.name, model.api, model.model, model.url.server.host, write(model.context_window),
                       write(model.max_output_tokens)});
    }
  }
  return sha256_hex(to_text(parts));
}

const Template& find_template(const Policy& policy, const std::string& name) {
  const auto found = policy.templates.find(name);
  if (found == policy.templates.end()) throw Error(code::invalid, "there is no template '" + name + "'");
  return found->second;
}

std::string find_harness(const std::string& wanted, const Project& project, const Policy& policy) {
  std::set<std::string> offered;
  for (const auto& [name, base] : policy.templates) {
    if (may_use(project, name)) offered.insert(base.harness);
  }
  for (const std::string& name : {wanted, "harness-" + wanted}) {
    if (offered.contains(name)) return name;
  }
  throw Error(code::invalid, "no template of the project " + project.id + " has the harness '" + wanted +
                                 "'; they have " + join({offered.begin(), offered.end()}, ", "));
}

Run admit(const RunRequest& request, const Project& project, const Policy& policy, const Runtime& runtime, Time now) {
  if (!may_use(project, request.template_name)) {
    throw Error(code::forbidden,
                "the template '" + request.template_name + "' is not in the ceiling of the project " + project.id);
  }
  const Template& base = find_template(policy, request.template_name);
  Limits limits = laid_over(request.limits, laid_over(base.limits, defaults_on(runtime)));
  Duration longest = longest_life;
  if (project.ceiling) {
    // What the caller asks for is refused above the ceiling. What they leave open is lowered to it.
    const Limits bound = bound_of(*project.ceiling, base, runtime);
    require_within(request.limits, bound, project);
    longest = bound.deadline.value_or(longest);
    const auto lower = [](const char* /*name*/, auto& value, const auto& most) {
      value = value && most ? std::min(value, most) : value;
    };
    // A disk that was chosen to go with more memory gives way to the runtime's default.
    if (limits.memory > bound.memory && !request.limits.disk && limits.disk > bound.memory) limits.disk.reset();
    for_each_limit(lower, limits, bound);
    limits = settled(limits, runtime);
    for_each_limit(lower, limits, bound);
  }
  const Duration life = limits.deadline.value_or(Duration());
  require_life(life, policy.identity.enabled);
  require_room(request.limits, runtime);

  Run run{.id = request.id.empty() ? random_name("run-") : request.id,
          .project = project.id,
          .task = request.task,
          .agent = request.agent,
          .template_name = request.template_name,
          .harness = base.harness,
          .labels = request.labels,
          .resources = runtime.settle(resources_of(limits)),
          .allow = request.allow,
          .template_allow = base.allow,
          .ask_hosts = request.ask_hosts,
          .model = model_for(request, project, policy),
          .max_tokens = request.max_tokens,
          .tools = request.tools,
          .template_tools = base.tools,
          .identity = policy.identity.enabled,
          .embedded = policy.embedded,
          .created_by = request.actor,
          .created_at = now,
          .expires_at = now + life};
  if (policy.durable) run.latest_expiry = now + longest;
  run.from = request.from;
  run.saving.name = request.save;
  if (!policy.embedded) run.keep_output = policy.storage.keep_output;
  set_credentials(run, request.credentials, project, policy);
  require_grantable(run, project, policy);
  run.services = admit_services(request.services, base.services, project, policy);
  for (const ToolPolicy& tools : {run.tools, run.template_tools}) {
    require_enforceable(tools, base, policy);
  }
  Environment names = request.env;
  names.insert(base.env.begin(), base.env.end());
  for (const auto& [name, value] : names) run.env.push_back(name);
  return run;
}

Run amend(Run run, const Limits& change, const Project& project, const Policy& policy, const Runtime& runtime,
          Time now) {
  if ((change.disk && change.disk != run.resources.disk) || (change.pids && change.pids != run.resources.pids)) {
    throw Error(code::unsupported, "`disk` and `pids` cannot be changed while a run lives");
  }
  const Time expires_at = change.deadline ? now + *change.deadline : run.expires_at;
  if (project.ceiling) {
    // Only what grows is judged, so a run that is above a lowered ceiling can still come down. The ceiling bounds a
    // run's whole life, or it could be extended again and again.
    Limits grown;
    if (change.cpu_millis > run.resources.cpu_millis) grown.cpu_millis = change.cpu_millis;
    if (change.memory > run.resources.memory) grown.memory = change.memory;
    if (expires_at > run.expires_at) grown.deadline = expires_at - run.created_at;
    const auto base = policy.templates.find(run.template_name);
    require_within(grown,
                   bound_of(*project.ceiling, base == policy.templates.end() ? Template() : base->second, runtime),
                   project);
  }
  require_life(expires_at - run.created_at, run.identity);
  require_room(change, runtime);
  if (run.latest_expiry && expires_at > *run.latest_expiry) {
    throw Error(code::unsupported,
                "a run's `deadline` cannot pass the longest that its project allowed when it started, since the "
                "platform will stop its sandbox then");
  }
  run.expires_at = expires_at;
  run.resources.cpu_millis = change.cpu_millis.value_or(run.resources.cpu_millis);
  run.resources.memory = change.memory.value_or(run.resources.memory);
  run.resources = runtime.settle(run.resources);
  return run;
}

Admission within_quota(const Project& project, const Run& run, const std::optional<Resources>& before, Time now) {
  const Quota& quota = project.quota;
  if (!quota.runs && !quota.runs_per_hour && !quota.cpu_millis && !quota.memory) return {};
  const auto check = [quota, before, id = project.id, wanted = run.resources](const Load& others) {
    const auto require = [&](const std::string& name, bool grows, std::int64_t taken, std::int64_t own,
                             std::optional<std::int64_t> most) {
      if (!grows || !most || taken + own <= *most) return;
      // The Temporal worker reads this ending as a sign that waiting will not help.
      const std::string ending = own > *most ? ", even with no other run" : "";
      throw Error(code::over_quota, "this would take the project " + id + " past its quota of `" + name + "`" + ending);
    };
    require("cpu", !before || wanted.cpu_millis > before->cpu_millis, others.cpu_millis, wanted.cpu_millis,
            quota.cpu_millis);
    require("memory", !before || wanted.memory > before->memory, others.memory, wanted.memory, quota.memory);
    require("runs", !before, others.runs, 1, quota.runs);
    require("runs_per_hour", !before, others.started, 1, quota.runs_per_hour);
  };
  return {now - std::chrono::hours(1), check};
}

}  // namespace sandmoat::core
