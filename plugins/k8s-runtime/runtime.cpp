#include <sandmoat/pause.hpp>
#include <sandmoat/time.hpp>

#include "api/pod_cache.hpp"
#include "exits.hpp"
#include "launch.hpp"
#include "sockets.hpp"
#include "status.hpp"
#include "tenancy.hpp"

namespace sandmoat::k8s {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;
using Pod = PodCache::Pod;

constexpr auto resize_limit = 10s;
constexpr auto reach_limit = 30s;
constexpr auto removal_limit = 30s;

std::string ours() { return "labelSelector=" + std::string(sandbox_label); }

std::string owner_text(const Json& reference) {
  return text_at(reference, {"kind"}) + "/" + text_at(reference, {"name"}) + "/" + text_at(reference, {"uid"});
}

// `activeDeadlineSeconds` counts from the Pod's start.
std::int64_t seconds_until(Time hard_deadline, Time start) {
  return std::max<std::int64_t>(std::chrono::ceil<std::chrono::seconds>(hard_deadline - start).count(), 1);
}

/// Where a sandbox is.
struct Place {
  std::string space;
  std::string pod;  // Empty while it has none that is known.
  std::string uid;  // With `address`, only once this host has seen it run.
  std::string address;
  bool lost = false;

  [[nodiscard]] std::string path() const { return path_of(space, "pods/" + pod); }
};

Place place_of(const Json& pod) {
  Place place{text_at(pod, {"metadata", "namespace"}), name_of(pod)};
  if (is_running(pod)) std::tie(place.uid, place.address) = std::pair(uid_of(pod), address_of(pod));
  return place;
}

class KubernetesRuntime : public Runtime {
 public:
  KubernetesRuntime(Host& host, const Settings& given) : host_(host), options_(read_options(given)) {
    if (!options_.kubeconfig.empty()) static_cast<void>(cluster());
  }

  [[nodiscard]] Resources settle(const Resources& wanted) const override {
    if (wanted.pids)
      throw Error(
          code::unsupported,
          "`pids` cannot be set on Kubernetes, which limits processes for each node, by the kubelet's `podPidsLimit`");
    Resources settled = wanted;
    settled.disk = wanted.disk.value_or(wanted.memory / 2);
    return settled;
  }

  void start(RuntimeListener& listener) override {
    listener_ = &listener;
    Cluster found = cluster();
    if (options_.host_namespace.empty()) options_.host_namespace = found.own_namespace;
    if (options_.host_namespace.empty() && (!options_.host_labels.empty() || !options_.role.empty())) {
      throw Error(code::invalid, "`plugin.k8s-runtime.host_namespace` is required with `host_labels` or `role`");
    }
    const std::string store_id = listener.store_id();
    client_ = std::make_unique<Client>(std::move(found), host_);
    tenancy_ = std::make_unique<Tenancy>(options_, store_id, *client_, host_);
    launcher_ = options_.upstream ? upstream_launcher(*client_, options_, host_) : pod_launcher(*client_);
    exits_ = std::make_unique<Exits>(options_, store_id, listener);
    pods_ = std::make_unique<PodCache>(*client_, host_, ours(),
                                       [this](const Json& pod, bool deleted) { observe(pod, deleted); });
  }

  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override {
    const std::string space = namespace_of(options_, spec.project);
    tenancy_->require_open_canary();
    const std::string address = exits_->verify(stop);
    const auto files = tenancy_->prepare(spec, address);
    pods_->follow(space);
    try {
      remember(spec.name, {space});
      Order order{space, client_->create(path_of(space, "configmaps"), owner_for(spec)),
                  metadata_for(spec.name, spec.labels),
                  pod_spec(options_, spec, *files, address + ":" + std::to_string(options_.broker_port())),
                  !spec.hard_deadline};
      if (spec.hard_deadline) order.spec["activeDeadlineSeconds"] = seconds_until(*spec.hard_deadline, host_.now());
      const std::string name = launcher_->launch(order, stop);
      remember(spec.name, {space, name});
      const Pod pod = await_start(space, name, stop);
      remember(spec.name, place_of(*pod));
      if (const Pod later = pods_->find(space, name); later != pod) observe(later ? *later : *pod, !later);
      return described(*pod);
    } catch (const Error&) {
      tenancy_->doubt(space);
      throw;
    }
  }

  std::vector<std::string> list() override {
    std::map<std::string, std::string> found;
    for (const std::string& space : follow_all()) {
      // If Kubernetes refuses one step, the next step and the other namespaces are still tried.
      if (has_sandbox_in(space)) {
        tenancy_->attempt(space, "restore the NetworkPolicy", [&] { tenancy_->mend_policy(space, exits_->address()); });
      }
      tenancy_->attempt(space, "look for what is left over", [&] {
        const auto owners = client_->list_metadata(path_of(space, "configmaps"), ours()).items;
        for (const Json& owner : owners) found[name_of(owner)] = space;
        launcher_->sweep(space);
      });
    }
    for (const Pod& pod : pods_->all())
      found[text_at(*pod, {"metadata", "labels", sandbox_label})] = place_of(*pod).space;
    std::vector<std::string> names;
    names.reserve(found.size());
    for (const auto& [name, space] : found) names.push_back(name);
    const std::scoped_lock lock(mutex_);
    // Forget the lost sandboxes that another server has taken over and removed.
    std::erase_if(places_, [&](const auto& entry) { return entry.second.lost && !found.contains(entry.first); });
    listed_ = std::move(found);
    return names;
  }

  std::optional<Sandbox> inspect(const std::string& name) override {
    const auto place = locate(name);
    if (!place) return std::nullopt;
    if (place->pod.empty()) return Sandbox{.name = name, .starting = true};
    // While the cache shows the Pod as starting, that answer is enough: it only makes the sidecar try again.
    if (const Pod seen = pods_->find(place->space, place->pod);
        seen && place->uid.empty() && sandbox_of(*seen).starting)
      return sandbox_of(*seen);
    const auto pod = client_->get(place->path());
    if (!pod || sandbox_of(*pod).name != name) return std::nullopt;
    return described(*pod);
  }

  Pedigree pedigree(const std::string& project, const std::string& name) override {
    const std::string space = namespace_of(options_, project);
    const auto owner = client_->get(path_of(space, "configmaps/" + name));
    return {space + "/" + sandbox_account, owner ? owner_text(owned_by(*owner).front()) : "none"};
  }

  std::optional<TokenReview> review(const std::string& token) override {
    if (token.empty()) return std::nullopt;
    const Json answer = client_->post("/apis/authentication.k8s.io/v1/tokenreviews",
                                      {{"spec", {{"token", token}, {"audiences", Json::array({broker_name})}}}});
    const Json& status = at(answer, {"status"});
    if (at(status, {"authenticated"}) != true) return std::nullopt;
    const auto extra = [&](const std::string& name) {
      const Json& values = at(status, {"user", "extra", ("authentication.kubernetes.io/" + name).c_str()});
      return values.size() == 1 ? values.front().get<std::string>() : "";
    };
    TokenReview review{.sandbox = extra("pod-name"),
                       .uid = extra("pod-uid"),
                       .audiences = status.value("audiences", std::vector<std::string>())};
    // A claimed Pod keeps the name that its SandboxWarmPool gave it.
    for (const Pod& pod : options_.upstream ? pods_->all() : std::vector<Pod>()) {
      if (uid_of(*pod) == review.uid) review.sandbox = text_at(*pod, {"metadata", "labels", sandbox_label});
    }
    return review;
  }

  void assign(const std::string& name, const Labels& labels, std::optional<Time> hard_deadline) override {
    const Place place = require(name);
    tenancy_->require_confined(place.space, exits_->address());
    const Pod pod = pods_->find(place.space, place.pod);
    const auto started = pod ? parse_time(text_at(*pod, {"status", "startTime"})) : std::nullopt;
    if (!started) throw gone(name);
    Json change{{"metadata", metadata_for(name, labels)}};
    change["metadata"]["uid"] = place.uid;
    if (hard_deadline) change["spec"]["activeDeadlineSeconds"] = seconds_until(*hard_deadline, *started);
    client_->patch(place.path(), change);
  }

  void resize(const std::string& name, const Resources& resources) override {
    const Place place = require(name);
    const Json before =
        at(find_in(at(client_->get(place.path()).value_or(Json()), {"spec", "containers"}), "name", "agent"),
           {"resources"});
    const auto ask_for = [&](const Json& wanted) {
      const Json agent{{"name", "agent"}, {"resources", wanted}};
      return client_->patch(place.path() + "/resize", {{"spec", {{"containers", Json::array({agent})}}}});
    };
    if (before.is_null()) throw gone(name);
    if (const Pod pod = pods_->find(place.space, place.pod);
        pod && has_limits(*pod, resources) &&
        at(find_in(at(*pod, {"status", "containerStatuses"}), "name", "agent"), {"resources", "limits"}) ==
            at(before, {"limits"})) {
      return;
    }
    Json asked;
    try {
      asked = ask_for(resources_for(options_, resources));
    } catch (const Refusal& refusal) {
      if (refusal.code() == code::unavailable) throw;
      throw Error(code::conflict, std::string("the Pod cannot be resized: ") + refusal.what());
    }
    if (has_limits(asked, resources)) return;
    const auto is_answer = [&](const Pod& pod) {
      return pod && at(*pod, {"metadata", "generation"}) >= at(asked, {"metadata", "generation"});
    };
    const Pod pod = pods_->await(place.space, place.pod, resize_limit, {}, [&](const Pod& now) {
      return is_answer(now) && (has_limits(*now, resources) || !why_not_resized(*now).empty() || trouble_of(*now));
    });
    if (is_answer(pod) && has_limits(*pod, resources)) return;
    ask_for(before);
    const std::string cause = pod ? why_not_resized(*pod) : "";
    throw Error(code::conflict,
                "the Pod cannot be resized: " + (cause.empty() ? "its node has not done it in time" : cause));
  }

  void set_allowance(const std::string& project, const Allowance& allowance) override {
    tenancy_->set_quota(namespace_of(options_, project), allowance);
  }

  std::optional<Usage> usage(const std::string& /*name*/) override { return std::nullopt; }

  void remove(const std::string& name) override {
    auto place = locate(name);
    forget(name);
    if (const std::scoped_lock lock(mutex_); !place && listed_.contains(name)) place = {listed_.at(name)};
    if (!place) return;
    if (place->pod.empty()) place->pod = name;
    try {
      const Pod seen = pods_->find(place->space, place->pod);
      launcher_->withdraw(place->space, name, seen ? *seen : Json());
      if (client_->remove(place->path())) await_end(*place, seen != nullptr);
      client_->remove(path_of(place->space, "configmaps/" + name));
    } catch (const Refusal& refusal) {
      // The host's rights go with a namespace, as do its Pods.
      if (refusal.status != 403 || client_->get("/api/v1/namespaces/" + place->space)) throw;
    }
  }

  Fd connect(const std::string& name, Container container) override {
    return start_connecting(require(name).address, container == Container::agent ? guest_port : sidecar_port);
  }

  std::vector<Finding> diagnose() override {
    std::vector<Finding> findings;
    try {
      const std::string version = text_at(client_->get("/version").value_or(Json()), {"gitVersion"});
      const std::size_t spaces = tenancy_->namespaces().size();
      launcher_->check();
      findings.push_back(
          {"kubernetes", Finding::Verdict::ok, version + "; namespaces of this store's: " + std::to_string(spaces)});
    } catch (const Error& error) {
      findings.push_back({"kubernetes", Finding::Verdict::failed, error.what()});
    }
    if (host_.accepted(unenforced_network)) {
      findings.push_back({"network", Finding::Verdict::degraded,
                          "`unenforced-network` is accepted, so a sandbox may be able to go round the gateway"});
    } else {
      findings.push_back(
          {"network", Finding::Verdict::ok, "a sandbox starts only once its policy is seen to be enforced"});
    }
    return findings;
  }

 private:
  static Error gone(const std::string& name) { return {code::sandbox_failed, "the sandbox " + name + " is gone"}; }

  [[nodiscard]] Cluster cluster() const {
    return options_.kubeconfig.empty() ? in_cluster() : read_kubeconfig(options_.kubeconfig, options_.context);
  }

  Sandbox described(const Json& pod) {
    Sandbox sandbox = sandbox_of(pod);
    sandbox.pedigree.owner = owner_text(launcher_->root_of(pod));
    sandbox.gateway = exits_->address() + ":" + std::to_string(options_.port);
    sandbox.canary = exits_->address() + ":" + std::to_string(options_.canary_port());
    return sandbox;
  }

  // The guest listens once it is ready, which in an on-demand sandbox with a sidecar is once that has been attested.
  Pod await_start(const std::string& space, const std::string& name, const std::stop_token& stop) {
    const auto began = steady_clock::now();
    std::optional<steady_clock::time_point> unreachable_at;
    for (bool seen = false; !stop.stop_requested();) {
      Pod pod =
          pods_->await(space, name, 500ms, stop, [](const Pod& now) { return now && !sandbox_of(*now).starting; });
      if (!pod) {
        if (seen) throw Error(code::sandbox_failed, "the Pod was deleted");
        launcher_->explain_absence(space, name);
        continue;
      }
      seen = true;
      if (const auto trouble = trouble_of(*pod)) {
        throw StartFailure(trouble->reason == "sandbox_lost" ? "start_failed" : trouble->reason,
                           {code::sandbox_failed, trouble->detail});
      }
      if (const std::string why = why_unschedulable(*pod);
          !why.empty() && steady_clock::now() >= began + options_.schedule_timeout) {
        throw StartFailure("unschedulable", {code::unavailable, "no node can take the Pod: " + why});
      }
      if (!is_running(*pod)) continue;
      if (is_listening(address_of(*pod), guest_port)) return pod;
      if (!unreachable_at) unreachable_at = steady_clock::now() + reach_limit;
      if (steady_clock::now() >= *unreachable_at) {
        throw Error(code::sandbox_failed, "the Pod runs, but its guest does not answer at " + address_of(*pod) +
                                              ". The host needs a route to Pods, and must be what `host_labels` or "
                                              "`address` says it is, or the network policy shuts it out");
      }
      pause(10ms, stop);
    }
    throw Error(code::sandbox_failed, "the Pod did not start in time");
  }

  void await_end(const Place& place, bool seen) {
    for (const auto end = steady_clock::now() + removal_limit; steady_clock::now() < end;) {
      const Pod pod =
          pods_->await(place.space, place.pod, seen ? 3s : 500ms, {}, [&](const Pod& now) { return seen && !now; });
      if ((seen && !pod) || !client_->get(place.path())) return;
    }
    throw Error(code::unavailable, "the Pod " + place.pod + " is still being deleted");
  }

  // Reports, once, the loss of a sandbox that this server is using.
  void observe(const Json& pod, bool deleted) {
    auto loss = trouble_of(pod, deleted);
    if (!loss) return;
    {
      const std::scoped_lock lock(mutex_);
      const auto place = places_.find(loss->sandbox);
      if (place == places_.end() || place->second.uid != uid_of(pod) || std::exchange(place->second.lost, true)) return;
    }
    listener_->lost(*loss);
  }

  std::vector<std::string> follow_all() {
    std::set<std::string> stale = pods_->followed();
    std::vector<std::string> spaces = tenancy_->namespaces();
    for (const std::string& space : spaces) {
      stale.erase(space);
      pods_->follow(space);
    }
    for (const std::string& space : stale) pods_->unfollow(space);
    return spaces;
  }

  bool has_sandbox_in(const std::string& space) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(places_, [&](const auto& entry) { return entry.second.space == space; });
  }

  std::optional<Place> remembered(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = places_.find(name);
    return found == places_.end() ? std::nullopt : std::optional(found->second);
  }

  // The cache may be behind, so only the API server can say that there is no such Pod.
  std::optional<Place> locate(const std::string& name) {
    if (auto place = remembered(name)) return place;
    if (const Pod pod = pods_->find_by_label(sandbox_label, name)) return place_of(*pod);
    std::string unseen;
    for (const std::string& space : follow_all()) {
      std::vector<Json> pods;
      const auto list_pods = [&] { pods = client_->list(path_of(space, "pods"), ours() + "%3D" + name).items; };
      if (!tenancy_->attempt(space, "look for a Pod", list_pods)) unseen = space;
      if (!pods.empty()) return place_of(pods.front());
    }
    if (unseen.empty()) return std::nullopt;
    throw Error(code::unavailable, "the sandbox " + name + " may be in " + unseen + ", whose Pods cannot be listed");
  }

  // A sandbox that runs. From now on its loss is reported.
  Place require(const std::string& name) {
    if (auto place = remembered(name); place && !place->uid.empty()) {
      if (place->lost) throw gone(name);  // Its address may be another's by now.
      return *place;
    }
    const Pod pod = pods_->find_by_label(sandbox_label, name);
    if (!pod || !is_running(*pod) || trouble_of(*pod)) throw gone(name);
    remember(name, place_of(*pod));
    return place_of(*pod);
  }

  void remember(const std::string& name, Place place) {
    const std::scoped_lock lock(mutex_);
    places_[name] = std::move(place);
  }

  void forget(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    places_.erase(name);
  }

  Host& host_;
  Options options_;
  RuntimeListener* listener_ = nullptr;
  std::mutex mutex_;
  std::map<std::string, Place> places_;
  std::map<std::string, std::string> listed_;  // Each sandbox's namespace.
  std::unique_ptr<Client> client_;
  std::unique_ptr<Tenancy> tenancy_;
  std::unique_ptr<Launcher> launcher_;
  std::unique_ptr<Exits> exits_;
  std::unique_ptr<PodCache> pods_;
};

constexpr std::array capabilities{"durable", "identity", "image", "placement", "remote"};
constexpr std::array weaker_modes{unenforced_network};

}  // namespace
}  // namespace sandmoat::k8s

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Runtime::kind,
    .name = "k8s-runtime",
    .version = SANDMOAT_VERSION,
    .summary = "Sandboxes as Pods on Kubernetes, by themselves or through agent-sandbox",
    .settings = sandmoat::k8s::settings(),
    .capabilities = sandmoat::k8s::capabilities,
    .weaker_modes = sandmoat::k8s::weaker_modes,
    .create = sandmoat::construct<sandmoat::k8s::KubernetesRuntime>,
};
