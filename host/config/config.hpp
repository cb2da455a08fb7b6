#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/egress.hpp>

#include "core/admission.hpp"
#include "host/config/admin_keys.hpp"
#include "host/config/configured_plugin.hpp"
#include "host/config/secrets.hpp"
#include "host/input/environment.hpp"
#include "host/pki/identity.hpp"

namespace sandmoat::host {

/// What `sandmoat agent` says about its model.
struct AgentFlags {
  std::string model;
  std::string url;
  std::string api;
  std::optional<Model::Api> only_api;  ///< As in the harness's profile.
};

/// What an embedded host is for.
enum class Purpose : std::uint8_t {
  any,
  listing,  ///< It only describes the plugins, including those that a server alone runs.
  command,  ///< It takes no prompt, so it starts no harness that would need a model.
  agent,    ///< OpenCode is the usual harness.
};

/// What the command line says about the configuration. It wins over the environment, which wins over the file.
struct Overrides {
  std::string config;
  std::string state_dir;
  std::string listen;
  std::vector<std::string> accept;
  std::string log_level;
  std::string log_format;
  std::string image;     ///< For every template.
  std::string examined;  ///< A plugin of any kind that is to be checked, as in a `PluginChoice`.
  Purpose purpose = Purpose::any;
  bool may_use_drive = true;
  std::vector<std::string> mounts;  ///< Each a PATH[:DEST], to add to the template `template_name`.
  std::string harness;              ///< For that template.
  std::string template_name = core::default_name;
};

struct Endpoint {
  std::string host;
  std::uint16_t port = 0;
  bool operator==(const Endpoint&) const = default;
  [[nodiscard]] std::string text() const {
    return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + std::to_string(port);
  }
};

/// Reads HOST:PORT, where the port may be 0.
std::optional<Endpoint> parse_endpoint(const std::string& text);

struct Config {
  std::string file;  ///< Empty when there is none.
  Field document;
  std::shared_ptr<Secrets> secrets;
  std::string state_dir;
  std::vector<std::string> accept;
  std::string log_level;
  std::string log_format;

  Endpoint listen;
  std::optional<KeyPair> tls;
  std::optional<Endpoint> peer_address;  ///< Where it takes the calls that other replicas pass on.
  std::vector<AdminKey> admin_keys;      ///< Empty for the key that is generated into the state folder.
  Duration connection_timeout{};
  Duration guest_timeout{};
  std::optional<KeyPair> control_ca;  ///< Empty for a CA that the host makes and keeps.
  std::optional<KeyPair> interception_ca;
  Network network;
  std::optional<Settings> storage;  ///< The folder or the bucket in `[storage]`. Empty if that is turned off.

  ConfiguredPlugin runtime;
  ConfiguredPlugin store;
  std::optional<ConfiguredPlugin> epoch_store;  ///< Empty if `store` keeps the epochs too.
  ConfiguredPlugin egress;
  std::map<std::string, ConfiguredPlugin> harnesses;  ///< By the names of their instances.
  std::map<std::string, ConfiguredPlugin> services;   ///< By their routes.
  std::vector<ConfiguredPlugin> secret_sources;
  std::vector<ConfiguredPlugin> policies;
  std::vector<ConfiguredPlugin> authenticators;  ///< These two are a server's alone.
  std::vector<ConfiguredPlugin> sinks;
  ConfiguredPlugin examined;  ///< As `Overrides::examined` names it. If it is a runtime, it is also `runtime`.
  std::vector<std::string> unused_tables;  ///< The names of those under `plugin` that nothing uses.
  core::Policy policy;
  /// What a command's flags have done to the models. It is done again whenever they are read again.
  std::function<void(core::Policy&)> adjust_models;

  /// Every instance that is in use, once. A wrapper comes before what it wraps.
  [[nodiscard]] std::vector<const ConfiguredPlugin*> instances() const;
};

/// How much of the configuration a command needs. It is not kept from working by a secret that it would not use.
enum class Role : std::uint8_t {
  client,    ///< No plugins and no keys: enough to find a server.
  embedded,  ///< Plugins, but no keys.
  server,    ///< Everything.
};

/// What a reading of the configuration takes over from an earlier one.
struct EarlierReading {
  std::shared_ptr<Secrets> secrets;  ///< Its sources are running already. Null for none.
  std::set<std::string> skipped;     ///< As in `Origin`.
};

/// Reads the file from `--config`, SANDMOAT_CONFIG or the usual places. Throws, naming the file and line.
Config load_config(const Overrides& overrides, Role role, const EarlierReading& earlier = {});

/// Reads `server.tls`, and checks that a server could show it.
std::optional<KeyPair> read_tls(const Field& table);

/// The first configured admin key, if there is one. It loads no plugin that it does not need for that.
std::optional<std::string> configured_admin_key(const Overrides& overrides);

}  // namespace sandmoat::host
