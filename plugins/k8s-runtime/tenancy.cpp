#include "tenancy.hpp"

#include <sandmoat/pause.hpp>
#include <sandmoat/time.hpp>

#include "policies.hpp"

namespace sandmoat::k8s {
namespace {

using namespace std::chrono_literals;

constexpr auto recheck_interval = 1min;
constexpr auto namespace_setup_time = 10s;  // A newer namespace may not have its RoleBinding yet.
constexpr const char* restricted = "restricted";
constexpr const char* enforce_label = "pod-security.kubernetes.io/enforce";

std::string policies_in(const std::string& space) { return path_of(space, "networkpolicies", "networking.k8s.io/v1"); }

// The API server takes a moment to honour a new RoleBinding.
void when_permitted(const std::function<void()>& step) {
  for (int tries = 1;; ++tries) {
    try {
      return step();
    } catch (const Refusal& refusal) {
      if (refusal.status != 403 || tries == 16) throw;
    }
    pause(20ms * tries, {});
  }
}

}  // namespace

std::vector<std::string> Tenancy::namespaces() {
  std::vector<std::string> names;
  for (const Json& space :
       client_.list_metadata("/api/v1/namespaces", "labelSelector=" + std::string(store_label) + "%3D" + store_id_)
           .items) {
    names.push_back(name_of(space));
  }
  return names;
}

std::shared_ptr<const SharedFiles> Tenancy::prepare(const SandboxSpec& spec, const std::string& address) {
  std::unique_lock lock(mutex_);
  auto& kept = files_[{spec.files, spec.trust}];
  if (!kept) kept = std::make_shared<SharedFiles>(shared_files(spec.files, spec.trust));
  auto files = kept;
  lock.unlock();

  const std::string space = namespace_of(options_, spec.project);
  const Json policy = network_policy(options_, address);
  try {
    furnish(space, spec, policy, *files);
    if (has_policy(space, policy)) return files;
  } catch (const Refusal& refusal) {
    if (refusal.status != 403 && refusal.status != 404) throw;
    host_.log(LogLevel::warning, "setting up " + space + " again: " + refusal.what());
  }
  // Somebody has changed or deleted what was there.
  doubt(space);
  furnish(space, spec, policy, *files);
  require_confined(space, address);
  return files;
}

void Tenancy::furnish(const std::string& space, const SandboxSpec& spec, const Json& policy, const SharedFiles& files) {
  once(space, "namespace", policy.dump(), [&] {
    claim_namespace(space, spec.project);
    if (!options_.role.empty()) bind_role(space);
    when_permitted([&] { client_.apply(policies_in(space), policy); });
    client_.apply(path_of(space, "serviceaccounts"), {{"apiVersion", "v1"},
                                                      {"kind", "ServiceAccount"},
                                                      {"metadata", {{"name", sandbox_account}}},
                                                      {"automountServiceAccountToken", false}});
  });
  set_quota(space, spec.allowance);
  once(space, name_of(files.config_map), "", [&] { client_.create(path_of(space, "configmaps"), files.config_map); });
  for (const std::string& name : pull_secrets_for(options_, spec))
    once(space, "secret " + name, "", [&] { copy_secret(space, name); });
}

// Admission goes by a quota's status, which a controller copies from its spec a moment later.
void Tenancy::set_quota(const std::string& space, const Allowance& allowance) {
  const Json quota = quota_for(options_, allowance);
  once(space, "quota", quota.dump(), [&] {
    for (int tries = 1; tries < 20; ++tries) {
      const Json now = client_.apply(path_of(space, "resourcequotas"), quota);
      if (at(now, {"status", "hard"}) == at(now, {"spec", "hard"})) return;
      pause(20ms * tries, {});
    }
  });
}

void Tenancy::claim_namespace(const std::string& space, const std::string& project) {
  const Json labels{{store_label, store_id_}, {project_label, project}, {enforce_label, restricted}};
  auto found = client_.get("/api/v1/namespaces/" + space);
  if (!found)
    found.emplace(client_.create("/api/v1/namespaces", {{"metadata", {{"name", space}, {"labels", labels}}}}));
  for (const auto& label : labels.items()) {
    if (at(*found, {"metadata", "labels", label.key().c_str()}) == label.value()) continue;
    throw Error(code::conflict, "the namespace " + space + " exists, but lacks the label " + label.key() + "=" +
                                    label.value().get<std::string>() +
                                    ", so it may be another installation's. Delete it, or choose another "
                                    "`plugin.k8s-runtime.namespace_prefix`");
  }
  if (text_at(*found, {"status", "phase"}) == "Terminating")
    throw Error(code::unavailable, "the namespace " + space + " is being deleted");
}

void Tenancy::bind_role(const std::string& space) {
  constexpr const char* group = "rbac.authorization.k8s.io";
  const Json subject{
      {"kind", "ServiceAccount"}, {"name", options_.service_account}, {"namespace", options_.host_namespace}};
  const Json binding{{"metadata", {{"name", options_.role}}},
                     {"roleRef", {{"apiGroup", group}, {"kind", "ClusterRole"}, {"name", options_.role}}},
                     {"subjects", Json::array({subject})}};
  try {
    client_.post(path_of(space, "rolebindings", group + std::string("/v1")), binding);
  } catch (const Refusal& refusal) {
    if (refusal.reason != "AlreadyExists") throw;
  }
}

// It is no error if the server cannot read the Secret, provided that someone has put it into the project's namespace.
void Tenancy::copy_secret(const std::string& space, const std::string& name) {
  std::optional<Json> secret;
  std::string cause;
  try {
    if (!options_.host_namespace.empty()) secret = client_.get(path_of(options_.host_namespace, "secrets/" + name));
  } catch (const Refusal& refusal) {
    if (refusal.status != 403) throw;
    cause = std::string(": ") + refusal.what();
  }
  if (!secret || !text_at(*secret, {"type"}).starts_with("kubernetes.io/docker")) {
    return host_.log(LogLevel::warning,
                     "the host has no pull secret " + name + " that it could copy to " + space + cause);
  }
  client_.apply(path_of(space, "secrets"), {{"apiVersion", "v1"},
                                            {"kind", "Secret"},
                                            {"metadata", {{"name", name}}},
                                            {"type", at(*secret, {"type"})},
                                            {"data", at(*secret, {"data"})}});
}

bool Tenancy::has_policy(const std::string& space, const Json& ours) {
  bool found = false;
  for (const Json& policy : client_.list(policies_in(space), "").items) {
    if (name_of(policy) == name_of(ours)) {
      found = at(policy, {"spec"}) == at(ours, {"spec"});
    } else if (opens_more(policy, ours)) {
      throw StartFailure(
          "foreign_policy",
          {code::conflict, "the NetworkPolicy " + name_of(policy) + " in " + space +
                               " would open more than the gateway to sandboxes, since policies add up. Delete it"});
    }
  }
  return found;
}

void Tenancy::require_confined(const std::string& space, const std::string& address) {
  if (!has_policy(space, network_policy(options_, address))) {
    throw Error(code::conflict, "the NetworkPolicy sandmoat in " + space + " has been changed or deleted");
  }
}

void Tenancy::mend_policy(const std::string& space, const std::string& address) {
  const Json policy = network_policy(options_, address);
  const auto found = client_.get(policies_in(space) + "/" + name_of(policy));
  if (found && at(*found, {"spec"}) == at(policy, {"spec"})) return;
  client_.apply(policies_in(space), policy);
  host_.log(LogLevel::warning,
            "the NetworkPolicy sandmoat in " + space + " had been changed or deleted, and is put back");
}

bool Tenancy::attempt(const std::string& space, const std::string& purpose, const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Refusal& refusal) {
    if (refusal.code() == code::unavailable) throw;
    const bool expected = refusal.status == 403 && is_coming_or_going(space);
    host_.log(expected ? LogLevel::debug : LogLevel::error,
              "cannot " + purpose + " in " + space + ": " + refusal.what());
    if (expected || refusal.status != 403 || options_.role.empty()) return expected;
  }
  // The RoleBinding may have been deleted, or the host that made the namespace may have died before it made that.
  try {
    bind_role(space);
  } catch (const Refusal& refusal) {
    host_.log(LogLevel::error, "cannot restore the RoleBinding in " + space + ": " + refusal.what());
  }
  return false;
}

bool Tenancy::is_coming_or_going(const std::string& space) {
  const auto found = client_.get("/api/v1/namespaces/" + space);
  if (!found || text_at(*found, {"status", "phase"}) == "Terminating") return true;
  const auto made = parse_time(text_at(*found, {"metadata", "creationTimestamp"}));
  return made && host_.now() < *made + namespace_setup_time;
}

void Tenancy::require_open_canary() {
  if (options_.host_labels.empty()) return;
  for (const Json& policy : client_.list(policies_in(options_.host_namespace), "").items) {
    if (!hides_canary(policy, options_)) continue;
    throw StartFailure("foreign_policy",
                       {code::conflict, "the NetworkPolicy " + name_of(policy) + " in " + options_.host_namespace +
                                            " admits the gateway's port and not the canary's, " +
                                            std::to_string(options_.canary_port()) +
                                            ", so nothing could be proven by that. Add it to the same rule"});
  }
}

void Tenancy::doubt(const std::string& space) {
  const std::scoped_lock lock(mutex_);
  done_.erase(space);
}

void Tenancy::once(const std::string& space, const std::string& what, const std::string& value,
                   const std::function<void()>& step) {
  const Time now = host_.now();
  std::unique_lock lock(mutex_);
  if (const auto& [before, until] = done_[space][what]; before == value && now < until) return;
  lock.unlock();
  step();
  lock.lock();
  done_[space][what] = {value, now + recheck_interval};
}

}  // namespace sandmoat::k8s
