#include "status.hpp"

#include <cmath>

#include "manifests.hpp"

namespace sandmoat::k8s {
namespace {

constexpr std::size_t max_detail = 1000;
constexpr double page = 64 * KiB;  // The largest, to which a memory limit is rounded.

// Reads a quantity as Kubernetes prints it. 0 for anything else.
double amount_of(const std::string& text) {
  static const std::map<std::string, double> units{{"", 1},        {"m", 1e-3},   {"k", 1e3},     {"M", 1e6},
                                                   {"G", 1e9},     {"T", 1e12},   {"Ki", 0x1p10}, {"Mi", 0x1p20},
                                                   {"Gi", 0x1p30}, {"Ti", 0x1p40}};
  char* rest = nullptr;
  const double number = std::strtod(text.c_str(), &rest);
  const auto unit = units.find(rest);
  return unit == units.end() ? 0 : number * unit->second;
}

std::string words_of(const Json& state) {
  const std::string message = text_at(state, {"message"}).substr(0, max_detail);
  return message.empty() ? text_at(state, {"reason"}) : message.substr(0, message.find_last_not_of("\n ") + 1);
}

std::optional<Loss> trouble_in(const Json& container, bool is_init) {
  const std::string name = text_at(container, {"name"});
  if (const Json& end = at(container, {"state", "terminated"});
      !end.is_null() && !(is_init && at(end, {"exitCode"}) == 0)) {
    // The guest exits with ENOMEM when the kernel has killed another process of its container.
    if (text_at(end, {"reason"}) == "OOMKilled" || at(end, {"exitCode"}) == ENOMEM) {
      return Loss{"", "out_of_memory", "the sandbox ran out of memory"};
    }
    return Loss{"", "sandbox_lost",
                "the sandbox stopped: its container `" + name + "` exited with status " + at(end, {"exitCode"}).dump() +
                    ": " + words_of(end)};
  }
  const Json& waiting = at(container, {"state", "waiting"});
  const std::string reason = text_at(waiting, {"reason"});
  if (reason.find("Image") != std::string::npos || reason == "RegistryUnavailable" ||
      reason == "SignatureValidationFailed") {
    return Loss{"", "image_unavailable",
                "the image " + text_at(container, {"image"}) + " cannot be pulled: " + words_of(waiting)};
  }
  if (reason.ends_with("Error"))
    return Loss{"", "sandbox_lost", "the container `" + name + "` cannot start: " + words_of(waiting)};
  return std::nullopt;
}

std::optional<Loss> find_trouble(const Json& pod, bool deleted) {
  const Json& status = at(pod, {"status"});
  const Json& disruption = condition(pod, "DisruptionTarget");
  if (text_at(status, {"reason"}) == "Evicted") return Loss{"", "evicted", "the Pod was evicted: " + words_of(status)};
  if (text_at(disruption, {"status"}) == "True")
    return Loss{"", "evicted", "the Pod was evicted: " + words_of(disruption)};
  if (text_at(status, {"reason"}) == "DeadlineExceeded")
    return Loss{"", "sandbox_lost", "the Pod passed its `activeDeadlineSeconds`"};
  if (deleted || !at(pod, {"metadata", "deletionTimestamp"}).is_null())
    return Loss{"", "sandbox_lost", "the Pod was deleted"};
  const std::string phase = text_at(status, {"phase"});
  if (phase == "Failed" && !words_of(status).empty())
    return Loss{"", "sandbox_lost", "the Pod failed: " + words_of(status)};
  for (const bool is_init : {true, false}) {
    for (const Json& container : at(status, {is_init ? "initContainerStatuses" : "containerStatuses"})) {
      if (auto trouble = trouble_in(container, is_init)) return trouble;
    }
  }
  if (phase == "Failed" || phase == "Succeeded") return Loss{"", "sandbox_lost", "the Pod has stopped"};
  return std::nullopt;
}

// The node reports the digest of what it has pulled, either alone or after the name of its repository.
std::string image_of(const Json& pod) {
  std::string name = text_at(find_in(at(pod, {"spec", "containers"}), "name", "agent"), {"image"});
  const std::string id = text_at(find_in(at(pod, {"status", "containerStatuses"}), "name", "agent"), {"imageID"});
  const std::size_t digest = id.rfind("sha256:");
  if (digest == std::string::npos || name.find('@') != std::string::npos) return name;
  return name + "@" + id.substr(digest);
}

}  // namespace

std::string address_of(const Json& pod) {
  for (const Json& entry : at(pod, {"status", "podIPs"})) {
    if (std::string address = text_at(entry, {"ip"}); address.find(':') == std::string::npos) return address;
  }
  return "";
}

// A Pod that has finished keeps an address that another may have by now.
bool is_running(const Json& pod) {
  const Json& containers = at(pod, {"status", "containerStatuses"});
  return text_at(pod, {"status", "phase"}) == "Running" && !address_of(pod).empty() &&
         std::all_of(containers.begin(), containers.end(),
                     [](const Json& one) { return !at(one, {"state", "running"}).is_null(); });
}

std::optional<Loss> trouble_of(const Json& pod, bool deleted) {
  auto trouble = find_trouble(pod, deleted);
  if (trouble) trouble->sandbox = text_at(pod, {"metadata", "labels", sandbox_label});
  return trouble;
}

std::string why_unschedulable(const Json& pod) {
  const Json& scheduled = condition(pod, "PodScheduled");
  return text_at(scheduled, {"reason"}) == "Unschedulable" ? words_of(scheduled) : "";
}

Sandbox sandbox_of(const Json& pod) {
  constexpr std::string_view prefix = "sandmoat/";
  Sandbox sandbox{.name = text_at(pod, {"metadata", "labels", sandbox_label}),
                  .uid = uid_of(pod),
                  .address = address_of(pod),
                  .pedigree = {.service_account = text_at(pod, {"metadata", "namespace"}) + "/" +
                                                  text_at(pod, {"spec", "serviceAccountName"})},
                  .running = is_running(pod),
                  .deleting = !at(pod, {"metadata", "deletionTimestamp"}).is_null(),
                  .host_network = at(pod, {"spec", "hostNetwork"}) == true,
                  .has_sidecar = !find_in(at(pod, {"spec", "containers"}), "name", "sidecar").is_null(),
                  .starting = !is_running(pod) && !trouble_of(pod),
                  .image = image_of(pod)};
  for (const auto& entry : at(pod, {"metadata", "annotations"}).items()) {
    if (entry.key().starts_with(prefix)) sandbox.labels[entry.key().substr(prefix.size())] = entry.value();
  }
  return sandbox;
}

bool has_limits(const Json& pod, const Resources& resources) {
  const Json& limits = at(find_in(at(pod, {"status", "containerStatuses"}), "name", "agent"), {"resources", "limits"});
  return std::llround(amount_of(text_at(limits, {"cpu"})) * 1000) == resources.cpu_millis &&
         std::abs(amount_of(text_at(limits, {"memory"})) - static_cast<double>(resources.memory)) < page;
}

std::string why_not_resized(const Json& pod) {
  for (const char* type : {"PodResizePending", "PodResizeInProgress"}) {
    const Json& state = condition(pod, type);
    const Json& about = at(state, {"observedGeneration"});
    if (!text_at(state, {"reason"}).empty() && (about.is_null() || about == at(pod, {"metadata", "generation"})))
      return words_of(state);
  }
  return "";
}

}  // namespace sandmoat::k8s
