// The mode "agent-sandbox". An on-demand sandbox is a Sandbox. A pooled one is a SandboxClaim on a SandboxWarmPool,
// which the core then warms, keeps and checks like any other.
#include <set>

#include <sandmoat/pause.hpp>
#include <sandmoat/time.hpp>

#include "launch.hpp"

namespace sandmoat::k8s {
namespace {

using namespace std::chrono_literals;

constexpr const char* core_group = "agents.x-k8s.io/v1beta1";
constexpr const char* extensions = "extensions.agents.x-k8s.io/v1beta1";
constexpr auto quota_wait = 9s;
constexpr auto controller_limit = 20s;
constexpr auto unused_pool_life = 2min;

std::string sandboxes_in(const std::string& space) { return path_of(space, "sandboxes", core_group); }
std::string claims_in(const std::string& space) { return path_of(space, "sandboxclaims", extensions); }
std::string pools_in(const std::string& space) { return path_of(space, "sandboxwarmpools", extensions); }
std::string templates_in(const std::string& space) { return path_of(space, "sandboxtemplates", extensions); }

Json object(const char* group, const char* kind, Json metadata, Json spec) {
  return {{"apiVersion", group}, {"kind", kind}, {"metadata", std::move(metadata)}, {"spec", std::move(spec)}};
}

// An owner reference keeps the API version that it was written with, so only its group and kind are compared.
bool refers_to(const Json& reference, std::string_view group, const char* kind) {
  return text_at(reference, {"kind"}) == kind &&
         text_at(reference, {"apiVersion"}).starts_with(group.substr(0, group.find('/') + 1));
}

class UpstreamLauncher : public Launcher {
 public:
  UpstreamLauncher(Client& client, const Options& options, const Clock& clock)
      : client_(client), options_(options), clock_(clock) {}

  std::string launch(const Order& order, const std::stop_token& stop) override {
    std::string name = name_of(order.owner);
    Json metadata = metadata_for(name, {});
    metadata.update({{"name", name}, {"ownerReferences", owned_by(order.owner)}});
    if (!order.pooled) {
      const Json pod{{"metadata", order.metadata}, {"spec", order.spec}};
      client_.create(sandboxes_in(order.space),
                     object(core_group, "Sandbox", metadata, {{"podTemplate", pod}, {"service", false}}));
      return name;
    }
    const std::string pool = offer_pool(order);
    const Json claim = client_.create(
        claims_in(order.space), object(extensions, "SandboxClaim", metadata, {{"warmPoolRef", {{"name", pool}}}}));
    const Json pod = await_adoption(order.space, claim, stop);
    // The controller may have acted on the template as it was a moment ago.
    if (revision_of(at(pod, {"spec"})) != revision_of(order.spec))
      throw Error(code::sandbox_failed, "the SandboxClaim got a Pod of an older template");
    client_.patch(path_of(order.space, "pods/" + name_of(pod)), {{"metadata", order.metadata}});
    return name_of(pod);
  }

  void explain_absence(const std::string& space, const std::string& name) override {
    const auto sandbox = client_.get(sandboxes_in(space) + "/" + name);
    if (sandbox) throw_if_failed(*sandbox);
  }

  Json root_of(const Json& pod) override {
    const std::string space = text_at(pod, {"metadata", "namespace"});
    Json link = controller_of(pod);
    const auto climb = [&](const std::string& collection) {
      const auto owner = client_.get(collection + "/" + text_at(link, {"name"}));
      if (owner && uid_of(*owner) == text_at(link, {"uid"})) link = controller_of(*owner);
    };
    if (refers_to(link, core_group, "Sandbox")) climb(sandboxes_in(space));
    if (refers_to(link, extensions, "SandboxClaim")) climb(claims_in(space));
    return link;
  }

  void withdraw(const std::string& space, const std::string& name, const Json& pod) override {
    const Json& owner = controller_of(pod);
    client_.remove(claims_in(space) + "/" + name);
    client_.remove(sandboxes_in(space) + "/" +
                   (refers_to(owner, core_group, "Sandbox") ? text_at(owner, {"name"}) : name));
  }

  // A host that keeps a pool always has claims on it.
  void sweep(const std::string& space) override {
    const auto pools = client_.list_metadata(pools_in(space), "labelSelector=" + std::string(template_label)).items;
    if (pools.empty()) return;
    std::set<std::string> used;
    for (const Json& claim : client_.list(claims_in(space), "").items)
      used.insert(text_at(claim, {"spec", "warmPoolRef", "name"}));
    for (const Json& pool : pools) {
      const auto made = parse_time(text_at(pool, {"metadata", "creationTimestamp"}));
      if (used.contains(name_of(pool)) || clock_.now() < made.value_or(Time()) + unused_pool_life) continue;
      client_.remove(templates_in(space) + "/" + name_of(pool));
      client_.remove(pools_in(space) + "/" + name_of(pool));
    }
  }

  void check() override {
    for (const std::string group : {core_group, extensions}) {
      if (client_.get("/apis/" + group)) continue;
      throw Error(code::unsupported, "the cluster does not serve " + group +
                                         ". Install agent-sandbox with its extensions, or use `mode = \"pods\"`");
    }
  }

 private:
  std::string offer_pool(const Order& order) {
    std::string name = text_at(order.metadata, {"labels", template_label});
    const Json labels{{template_label, name}};
    const Json metadata{{"name", name}, {"labels", labels}};
    // The controller's own policy would open the internet, and its default strategy goes on handing out stale Pods.
    const Json blueprint{{"podTemplate", {{"metadata", {{"labels", labels}}}, {"spec", order.spec}}},
                         {"service", false},
                         {"networkPolicyManagement", "Unmanaged"}};
    const Json pool{{"replicas", options_.spare},
                    {"sandboxTemplateRef", {{"name", name}}},
                    {"updateStrategy", {{"type", "Recreate"}}}};
    client_.apply(templates_in(order.space), object(extensions, "SandboxTemplate", metadata, blueprint));
    client_.apply(pools_in(order.space), object(extensions, "SandboxWarmPool", metadata, pool));
    return name;
  }

  // The Pod of the Sandbox that the claim has come to own.
  Json await_adoption(const std::string& space, const Json& claim, const std::stop_token& stop) {
    const auto read = [&](const std::string& collection, const std::string& name) {
      return name.empty() ? Json() : client_.get(collection + "/" + name).value_or(Json());
    };
    Json current = claim;
    const auto end = std::chrono::steady_clock::now() + controller_limit;
    Duration wait = 20ms;
    while (std::chrono::steady_clock::now() < end) {
      if (!pause(wait, stop)) break;
      wait = std::min<Duration>(wait * 2, 500ms);
      current = read(claims_in(space), name_of(claim));
      const Json sandbox = read(sandboxes_in(space), text_at(current, {"status", "sandbox", "name"}));
      if (text_at(controller_of(sandbox), {"uid"}) != uid_of(claim)) continue;
      const std::string renamed = text_at(sandbox, {"metadata", "annotations", "agents.x-k8s.io/pod-name"});
      Json pod = read(path_of(space, "pods"), renamed.empty() ? name_of(sandbox) : renamed);
      if (text_at(controller_of(pod), {"uid"}) == uid_of(sandbox)) return pod;
      throw_if_failed(sandbox);
    }
    throw no_pod_error(current);
  }

  void throw_if_failed(const Json& sandbox) const {
    const Json& ready = condition(sandbox, "Ready");
    const auto made = parse_time(text_at(sandbox, {"metadata", "creationTimestamp"}));
    const std::string reason = text_at(ready, {"reason"});
    if ((reason == "ReconcilerError" || reason == "InvalidConfiguration") &&
        text_at(ready, {"message"}).find("already exists") == std::string::npos) {
      judge_refusal(text_at(ready, {"message"}), !made || clock_.now() > *made + quota_wait);
    }
    if (ready.is_null() && made && clock_.now() > *made + controller_limit) throw no_pod_error(sandbox);
  }

  static Error no_pod_error(const Json& wanted) {
    const std::string words = text_at(condition(wanted, "Ready"), {"message"});
    return {code::sandbox_failed, "the agent-sandbox controller has made no Pod" +
                                      (words.empty() ? "; is it running, with its extensions?" : ": " + words)};
  }

  Client& client_;
  const Options& options_;
  const Clock& clock_;
};

}  // namespace

std::unique_ptr<Launcher> upstream_launcher(Client& client, const Options& options, const Clock& clock) {
  return std::make_unique<UpstreamLauncher>(client, options, clock);
}

}  // namespace sandmoat::k8s
