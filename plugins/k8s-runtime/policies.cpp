#include "policies.hpp"

#include "manifests.hpp"

namespace sandmoat::k8s {
namespace {

Json tcp(std::uint16_t port) { return {{"protocol", "TCP"}, {"port", port}}; }

// The API server fills in `policyTypes`, and the rules of a type that is not there count for nothing.
const Json& rules_of(const Json& policy, const char* type, const char* member) {
  const Json& types = at(policy, {"spec", "policyTypes"});
  return at(policy, {"spec", std::find(types.begin(), types.end(), type) != types.end() ? member : ""});
}

bool admits(const Json& rule, std::uint16_t number, const char* name) {
  const Json& ports = at(rule, {"ports"});
  return ports.empty() || std::any_of(ports.begin(), ports.end(), [&](const Json& entry) {
           const Json& port = at(entry, {"port"});
           if (entry.value("protocol", "TCP") != "TCP") return false;
           if (!port.is_number()) return port.is_null() || port == name;
           return number >= port.get<int>() && number <= entry.value("endPort", port.get<int>());
         });
}

}  // namespace

Json network_policy(const Options& options, const std::string& address) {
  Json hosts{{"ipBlock", {{"cidr", address + "/32"}}}};
  if (!options.host_labels.empty()) {
    hosts = {{"namespaceSelector", {{"matchLabels", {{"kubernetes.io/metadata.name", options.host_namespace}}}}},
             {"podSelector", {{"matchLabels", options.host_labels}}}};
  }
  const Json in{{"from", Json::array({hosts})}, {"ports", {tcp(guest_port), tcp(sidecar_port)}}};
  const Json out{{"to", Json::array({hosts})}, {"ports", {tcp(options.port), tcp(options.broker_port())}}};
  return {{"apiVersion", "networking.k8s.io/v1"},
          {"kind", "NetworkPolicy"},
          {"metadata", {{"name", "sandmoat"}}},
          {"spec",
           {{"podSelector", Json::object()},
            {"policyTypes", Json::array({"Ingress", "Egress"})},
            {"ingress", Json::array({in})},
            {"egress", Json::array({out})}}}};
}

// A policy counts whichever Pods it selects, since a Pod's labels can change.
bool opens_more(const Json& other, const Json& ours) {
  const auto has_other_rule = [&](const char* type, const char* member) {
    const Json& rules = rules_of(other, type, member);
    return std::any_of(rules.begin(), rules.end(),
                       [&](const Json& rule) { return rule != at(ours, {"spec", member}).front(); });
  };
  return has_other_rule("Ingress", "ingress") || has_other_rule("Egress", "egress");
}

bool hides_canary(const Json& policy, const Options& options) {
  const Json& rules = rules_of(policy, "Ingress", "ingress");
  return std::any_of(rules.begin(), rules.end(), [&](const Json& rule) {
    return admits(rule, options.port, "gateway") && !admits(rule, options.canary_port(), "canary");
  });
}

}  // namespace sandmoat::k8s
