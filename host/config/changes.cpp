#include "host/config/changes.hpp"

#include <set>

namespace sandmoat::host {
namespace {

std::set<std::string> keys_of_either(const Field& one, const Field& other) {
  std::set<std::string> keys;
  for (const Field* table : {&one, &other}) {
    for (const Field& member : table->members(SIZE_MAX)) keys.insert(member.key());
  }
  return keys;
}

// `plugin.NAME` for an instance whose code or settings differ, and `plugins` if others are in use.
void compare_plugins(const Config& started, const Config& fresh, std::vector<std::string>& keys) {
  const std::vector<const ConfiguredPlugin*> running = started.instances();
  const std::vector<const ConfiguredPlugin*> wanted = fresh.instances();
  const auto name = [](const ConfiguredPlugin* one) { return one->plugin.name(); };
  if (!std::ranges::equal(running, wanted, {}, name, name)) keys.emplace_back("plugins");
  for (const ConfiguredPlugin* one : wanted) {
    const auto same = std::ranges::find(running, name(one), name);
    if (same != running.end() && **same != *one) keys.push_back("plugin." + name(one));
  }
}

}  // namespace

std::vector<std::string> needing_restart(const Config& started, const Config& fresh) {
  std::vector<std::string> keys;
  const auto compare = [&](const char* key, auto... member) {
    if (((started.*member != fresh.*member) || ...)) keys.emplace_back(key);
  };
  compare("state_dir", &Config::state_dir);
  compare("accept", &Config::accept);
  compare("log", &Config::log_level, &Config::log_format);
  compare("server.listen", &Config::listen);
  compare("server.connection_timeout", &Config::connection_timeout);
  compare("server.peer_address", &Config::peer_address);
  compare("runs.guest_timeout", &Config::guest_timeout);
  compare_plugins(started, fresh, keys);
  compare("ca", &Config::control_ca, &Config::interception_ca);
  compare("egress", &Config::network);
  compare("storage", &Config::storage);
  if (started.policy.identity != fresh.policy.identity) keys.emplace_back("identity");
  if (started.tls.has_value() != fresh.tls.has_value()) keys.emplace_back("server.tls");
  return keys;
}

std::vector<std::string> taken_up(const Config& before, const Config& fresh) {
  std::vector<std::string> keys;
  const auto compare = [&](const std::string& table, const std::string& key) {
    if (!before.document[table][key].same_as(fresh.document[table][key])) keys.push_back(table + "." + key);
  };
  compare("server", "admin_keys");
  compare("server", "tls");
  compare("plugins", "harness");
  compare("storage", "quota");
  compare("storage", "keep_replaced");
  for (const std::string table :
       {"runs", "warm_pool", "templates", "projects", "credentials", "models", "connectors", "upstreams"}) {
    for (const std::string& key : keys_of_either(before.document[table], fresh.document[table])) compare(table, key);
  }
  std::erase(keys, "runs.guest_timeout");
  return keys;
}

}  // namespace sandmoat::host
