#include "host/config/rotation.hpp"

#include <sandmoat/grants.hpp>

#include "host/config/gateway.hpp"
#include "host/input/grants.hpp"

namespace sandmoat::host {
namespace {

template <class Keyed>
void keep_masking(std::map<std::string, Keyed>& fresh, const std::map<std::string, Keyed>& before) {
  for (auto& [name, grant] : fresh) {
    if (before.contains(name)) core::keep_masking(grant, before.at(name));
  }
}

void take_grants(Config& config) {
  core::Policy& policy = config.policy;
  core::Policy fresh;
  read_grantable(config.document, Role::embedded,
                 fresh);  // In this role, a secret that cannot be read fails only its own table.
  const auto withdraw = [&](auto& tables, const std::string& section) {
    std::erase_if(tables, [&](const auto& table) { return fresh.unreadable.contains(section + "." + table.first); });
  };
  withdraw(fresh.models, "models");
  for (auto& [route, upstreams] : fresh.upstreams) {
    withdraw(upstreams, route == connectors_route ? route : "upstreams." + service_name(route));
    keep_masking(upstreams, policy.upstreams[route]);
  }
  keep_masking(fresh.credentials, policy.credentials);
  // If it were taken away, a run that is also allowed its hosts would reach them without it, and unmasked.
  for (auto& [name, credential] : fresh.credentials) {
    if (!fresh.unreadable.contains("credentials." + name)) continue;
    credential.has_lapsed = true;
    credential.value.clear();
    credential.secrets = policy.credentials[name].secrets;
  }
  if (config.adjust_models) config.adjust_models(fresh);
  policy.credentials = std::move(fresh.credentials);
  policy.models = std::move(fresh.models);
  policy.upstreams = std::move(fresh.upstreams);
  policy.unreadable = std::move(fresh.unreadable);
}

}  // namespace

std::vector<SecretFault> take_current_secrets(Config& config, Role role) {
  std::vector<SecretFault> faults;
  take_grants(config);
  for (const auto& [table, cause] : config.policy.unreadable) {
    faults.push_back({table, cause + "; no run gets `" + table + "`"});
  }
  if (role != Role::server) return faults;

  const Field server = config.document["server"];
  config.admin_keys = read_admin_keys(server["admin_keys"], [&](std::size_t index, const Error& error) {
    faults.push_back({"server.admin_keys[" + std::to_string(index) + "]",
                      std::string(error.what()) + "; that admin key is refused"});
  });
  try {
    config.tls = read_tls(server["tls"]);
  } catch (const Error& error) {
    faults.push_back({"server.tls", std::string(error.what()) + "; the server keeps its last certificate"});
  }
  return faults;
}

}  // namespace sandmoat::host
