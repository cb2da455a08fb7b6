#include "manifests.hpp"

#include <filesystem>

#include <sandmoat/base64.hpp>
#include <sandmoat/digest.hpp>
#include <sandmoat/guest_network.hpp>
#include <sandmoat/launch_protocol.hpp>
#include <sandmoat/sandbox_tree.hpp>

namespace sandmoat::k8s {
namespace {

namespace fs = std::filesystem;
using launch::agent_uid;
using launch::sidecar_uid;

constexpr std::size_t max_files = 900 * KiB;
constexpr const char* guest_in_image = "/usr/local/lib/sandmoat/sandmoat-guest";
constexpr const char* ca_key = "host-ca.pem";
constexpr const char* release_file = "/.sandmoat-release/done";
constexpr int token_seconds = 600;
// The limits of the sidecar, and the least of the init container.
constexpr std::int64_t helper_millis = 100;
constexpr std::int64_t helper_memory = 32 * MiB;

std::string inside(const std::string& name) { return std::string(files_folder) + "/" + name; }

Json amounts(std::int64_t cpu_millis, std::int64_t memory) {
  return {{"cpu", std::to_string(cpu_millis) + "m"}, {"memory", std::to_string(memory)}};
}

Json mount(const char* volume, const std::string& path, bool read_only, const std::string& part = "") {
  Json entry{{"name", volume}, {"mountPath", path}, {"readOnly", read_only}};
  if (!part.empty()) entry["subPath"] = part;
  return entry;
}

Json scratch(const char* name, std::int64_t size) {
  return {{"name", name}, {"emptyDir", {{"sizeLimit", std::to_string(size)}}}};
}

Json item(const std::string& key, const std::string& path) { return {{"key", key}, {"path", path}}; }

// Requests below limits make every Pod Burstable, and a resize may not change that class.
Json container(const Options& options, const char* name, const std::string& image, int uid,
               const std::vector<std::string>& command, std::int64_t cpu_millis) {
  Json made{{"name", name},
            {"image", image},
            {"command", command},
            {"workingDir", "/"},
            {"terminationMessagePolicy", "FallbackToLogsOnError"},
            {"resources", {{"limits", amounts(cpu_millis, helper_memory)}, {"requests", amounts(5, 8 * MiB)}}},
            {"securityContext",
             {{"runAsUser", uid},
              {"runAsGroup", uid},
              {"allowPrivilegeEscalation", false},
              {"readOnlyRootFilesystem", true},
              {"capabilities", {{"drop", Json::array({"ALL"})}}}}}};
  if (!options.pull_policy.empty()) made["imagePullPolicy"] = options.pull_policy;
  return made;
}

Json installer(const Options& options, const SandboxSpec& spec) {
  Json made = container(options, "install", options.guest_image, agent_uid,
                        {guest_in_image, launch::versioned("pod-install"), "/files", files_folder, "/volume"},
                        std::clamp<std::int64_t>(spec.resources.cpu_millis, helper_millis, 1000));
  made["volumeMounts"] = {mount("files", "/files", true), mount("sandmoat", files_folder, false),
                          mount("volume", "/volume", false)};
  return made;
}

Json agent(const Options& options, const SandboxSpec& spec, bool held_back) {
  Json made = container(options, "agent", spec.image.empty() ? options.image : spec.image, agent_uid,
                        {inside("guest"), launch::versioned("pod-supervise"), std::to_string(guest_port),
                         inside(ca_key), held_back ? release_file : ""},
                        0);
  made["resources"] = resources_for(options, spec.resources);
  made["resources"]["requests"]["ephemeral-storage"] = std::to_string(spec.resources.disk.value_or(0));
  made["terminationMessagePath"] = inside("closed/log");
  made["volumeMounts"] = {mount("sandmoat", files_folder, true),
                          // For the programs that no variable can point at a bundle, such as those on GnuTLS.
                          mount("sandmoat", "/etc/ssl/certs/ca-certificates.crt", true, ca_bundle),
                          mount("sandmoat", login_script_path, true, login_script_name),
                          mount("volume", "/workspace", false, "workspace"), mount("volume", "/tmp", false, "tmp"),
                          mount("volume", "/home/agent", false, "home"), mount("volume", "/var/tmp", false, "var-tmp"),
                          mount("volume", "/run", false, "run")};
  if (held_back) made["volumeMounts"].push_back(mount("release", fs::path(release_file).parent_path(), true));
  return made;
}

void add_sidecar(Json& pod, const Options& options, const std::string& name, const SharedFiles& files,
                 const std::string& broker) {
  const bool on_demand = !name.empty();
  Json made = container(options, "sidecar", options.guest_image, sidecar_uid,
                        {guest_in_image, launch::versioned("pod-sidecar"), name, "/identity", broker,
                         std::to_string(sidecar_port), on_demand ? release_file : ""},
                        helper_millis);
  made["volumeMounts"].push_back(mount("identity", "/identity", true));
  Json sources{{{"serviceAccountToken",
                 {{"audience", broker_name}, {"expirationSeconds", token_seconds}, {"path", launch::token_file}}}},
               {{"configMap",
                 {{"name", name_of(files.config_map)}, {"items", Json::array({item(ca_key, launch::trust_file)})}}}}};
  if (on_demand) {
    sources.push_back({{"configMap", {{"name", name}}}});
    made["volumeMounts"].push_back(mount("release", fs::path(release_file).parent_path(), false));
    pod["volumes"].push_back(scratch("release", 1 * MiB));
  }
  pod["volumes"].push_back({{"name", "identity"}, {"projected", {{"sources", sources}}}});
  pod["containers"].push_back(std::move(made));
}

void place(Json& pod, const Placement& placement) {
  if (!placement.runtime_class.empty()) pod["runtimeClassName"] = placement.runtime_class;
  if (!placement.node_selector.empty()) pod["nodeSelector"] = placement.node_selector;
  for (const Placement::Toleration& one : placement.tolerations) {
    Json& entry = pod["tolerations"].emplace_back(Json{{"operator", one.value ? "Equal" : "Exists"}});
    if (!one.key.empty()) entry["key"] = one.key;
    if (one.value) entry["value"] = *one.value;
    if (!one.effect.empty()) entry["effect"] = one.effect;
    if (one.seconds) entry["tolerationSeconds"] = *one.seconds;
  }
}

bool is_label_value(const std::string& text) {
  const auto plain = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; };
  return !text.empty() && text.size() <= 63 && plain(text.front()) && plain(text.back()) &&
         std::ranges::all_of(text, [&](char c) { return plain(c) || c == '-' || c == '_' || c == '.'; });
}

}  // namespace

std::string short_hash(const std::string& text) { return sha256_hex(text).substr(0, 16); }

std::string namespace_of(const Options& options, const std::string& project) {
  const std::string whole = options.namespace_prefix + project;
  return whole.size() <= 63 ? whole : whole.substr(0, 46) + "-" + short_hash(project);
}

SharedFiles shared_files(const Files& files, const std::string& trust) {
  Json data{{ca_key, to_base64(trust)}};
  Json items = Json::array({item(ca_key, ca_key)});
  std::size_t total = 0;
  const auto add = [&](const std::string& name, const fs::path& source) {
    const auto bytes = read_file(source, max_files);
    if (!bytes) throw file_error(source, errno);
    if (total += bytes->size(); total > max_files) {
      throw Error(code::too_large, "with " + source.string() + ", the files that a Pod gets from its host pass 900KiB");
    }
    const std::string key = short_hash(name);
    data[key] = to_base64(*bytes);
    items.push_back(item(key, name));
    if ((fs::status(source).permissions() & fs::perms::owner_exec) != fs::perms::none) items.back()["mode"] = 0755;
  };
  for (const auto& [name, source] : files) {
    if (!fs::is_directory(source)) {
      add(name, source);
      continue;
    }
    for (const auto& entry : fs::recursive_directory_iterator(source)) {
      if (entry.is_regular_file()) add(name / entry.path().lexically_relative(source), entry.path());
    }
  }
  std::sort(items.begin(), items.end());  // Replicas must agree on a Pod's spec.
  const Json metadata{{"name", "files-" + short_hash(data.dump())}};
  return {{{"metadata", metadata}, {"immutable", true}, {"binaryData", std::move(data)}}, std::move(items)};
}

Json metadata_for(const std::string& name, const Labels& labels) {
  Json metadata{{"labels", {{sandbox_label, name}}}};
  for (const auto& [key, value] : labels) {
    if (!value.empty()) metadata["annotations"]["sandmoat/" + key] = value;
    if (is_label_value(value)) metadata["labels"]["sandmoat/" + key] = value;
  }
  return metadata;
}

Json owner_for(const SandboxSpec& spec) {
  Json owner{{"metadata", metadata_for(spec.name, {})}, {"immutable", true}};
  owner["metadata"]["name"] = spec.name;
  if (spec.sidecar && !spec.sidecar->bootstrap.empty()) owner["data"]["bootstrap"] = spec.sidecar->bootstrap;
  return owner;
}

Json owned_by(const Json& owner) {
  return Json::array({{{"apiVersion", "v1"},
                       {"kind", "ConfigMap"},
                       {"name", name_of(owner)},
                       {"uid", uid_of(owner)},
                       {"controller", true}}});
}

Json resources_for(const Options& options, const Resources& resources) {
  const auto share = [](std::int64_t whole, std::int64_t percent) {
    return std::max<std::int64_t>(whole * percent / 100, 1);
  };
  return {{"limits", amounts(resources.cpu_millis, resources.memory)},
          {"requests", amounts(share(resources.cpu_millis, options.cpu_request_percent),
                               share(resources.memory, options.memory_request_percent))}};
}

std::vector<std::string> pull_secrets_for(const Options& options, const SandboxSpec& spec) {
  std::vector<std::string> names = options.pull_secrets;
  for (const std::string& name : spec.placement.pull_secrets) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

Json pod_spec(const Options& options, const SandboxSpec& spec, const SharedFiles& files, const std::string& broker) {
  const bool held_back = spec.sidecar && !spec.sidecar->bootstrap.empty();
  const Json shared{{"name", "files"}, {"configMap", {{"name", name_of(files.config_map)}, {"items", files.items}}}};
  const Json low_ports{{"name", "net.ipv4.ip_unprivileged_port_start"}, {"value", "0"}};
  Json pod{{"restartPolicy", "Never"},
           {"serviceAccountName", sandbox_account},
           {"automountServiceAccountToken", false},
           {"enableServiceLinks", false},
           // The guest is the name server, and it looks nothing up.
           {"dnsPolicy", "None"},
           {"dnsConfig", {{"nameservers", Json::array({resolver_address})}}},
           {"terminationGracePeriodSeconds", 1},
           {"securityContext",
            {{"runAsNonRoot", true},
             {"sysctls", Json::array({low_ports})},
             {"seccompProfile", {{"type", "RuntimeDefault"}}}}},
           {"initContainers", Json::array({installer(options, spec)})},
           {"containers", Json::array({agent(options, spec, held_back)})},
           {"volumes", {shared, scratch("sandmoat", 64 * MiB), scratch("volume", spec.resources.disk.value_or(0))}}};
  if (spec.sidecar) add_sidecar(pod, options, held_back ? spec.name : "", files, broker);
  place(pod, spec.placement);
  for (const std::string& name : pull_secrets_for(options, spec)) pod["imagePullSecrets"].push_back({{"name", name}});
  const Json revision{{"name", "SANDMOAT_REVISION"}, {"value", short_hash(pod.dump())}};
  pod["initContainers"][0]["env"].push_back(revision);
  return pod;
}

std::string revision_of(const Json& spec) {
  const Json made = find_in(at(spec, {"initContainers"}), "name", "install");
  return text_at(find_in(at(made, {"env"}), "name", "SANDMOAT_REVISION"), {"value"});
}

// The core holds a project to its quota exactly. This is the bound for when the core is wrong, so it leaves room for
// the pools of other replicas, for Pods that are being deleted, and for sidecars.
Json quota_for(const Options& options, const Allowance& allowance) {
  const auto widened = [&](std::int64_t amount) { return std::min(amount, INT64_MAX / 2048) * options.quota_factor; };
  const std::int64_t pods = std::min(options.max_pods, widened(allowance.sandboxes.value_or(options.max_pods)));
  Json hard{{"pods", std::to_string(pods)}, {"services", "0"}, {"persistentvolumeclaims", "0"}};
  if (allowance.cpu_millis)
    hard["limits.cpu"] = std::to_string(widened(*allowance.cpu_millis) + pods * helper_millis) + "m";
  if (allowance.memory) hard["limits.memory"] = std::to_string(widened(*allowance.memory) + pods * helper_memory);
  return {{"apiVersion", "v1"},
          {"kind", "ResourceQuota"},
          {"metadata", {{"name", "sandmoat"}}},
          {"spec", {{"hard", hard}}}};
}

}  // namespace sandmoat::k8s
