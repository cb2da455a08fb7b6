#include "host/config/config.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <nlohmann/json.hpp>

#include <sandmoat/auth.hpp>
#include <sandmoat/epochs.hpp>
#include <sandmoat/grants.hpp>
#include <sandmoat/harness.hpp>
#include <sandmoat/policy.hpp>
#include <sandmoat/sink.hpp>

#include "host/config/gateway.hpp"
#include "host/config/image.hpp"
#include "host/config/mounts.hpp"
#include "host/config/placement.hpp"
#include "host/config/plugins.hpp"
#include "host/config/presets.hpp"
#include "host/config/services.hpp"
#include "host/config/setup.hpp"
#include "host/config/state_folder.hpp"
#include "host/config/storage.hpp"
#include "host/input/rules.hpp"
#include "host/input/shapes.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_file = 1 * MiB;

std::string first_of(std::initializer_list<std::string> options) {
  const auto* found = std::ranges::find_if(options, [](const std::string& option) { return !option.empty(); });
  return found == options.end() ? "" : *found;
}

// The specification says to ignore a relative path, which would also make the current folder count.
std::string xdg_folder(const char* name, const char* fallback) {
  if (variable(name).starts_with('/')) return variable(name) + "/sandmoat";
  return variable("HOME").starts_with('/') ? variable("HOME") + fallback + "/sandmoat" : "";
}

std::string find_file(const Overrides& overrides) {
  const std::string named = first_of({overrides.config, variable("SANDMOAT_CONFIG")});
  if (!named.empty()) return std::filesystem::absolute(named).lexically_normal();
  for (const std::string& folder : {xdg_folder("XDG_CONFIG_HOME", "/.config"), std::string("/etc/sandmoat")}) {
    std::string path = folder + "/sandmoat.toml";
    if (!folder.empty() && ::access(path.c_str(), F_OK) == 0) return path;
  }
  return "";
}

Field read_document(Origin origin) {
  const std::string file = origin.file;
  if (file.empty()) return {};
  const auto text = read_file(file, max_file);
  if (!text) throw Error(code::invalid, "cannot read the configuration " + file + ": " + errno_text(errno));
  if (text->size() > max_file) throw Error(code::too_large, "the configuration " + file + " is larger than 1MiB");
  Field root = parse_toml(*text, std::move(origin));
  root.only({"state_dir", "accept", "server", "log", "runs", "plugins", "plugin", "templates", "identity", "ca",
             "warm_pool", "projects", "egress", "credentials", "models", "connectors", "upstreams", "storage"});
  root["server"].only({"listen", "admin_keys", "connection_timeout", "tls", "peer_address"});
  root["log"].only({"level", "format"});
  root["runs"].only(
      {"guest_timeout", "idle_timeout", "approval_timeout", "retention", "keep_output", "keep_artifacts"});
  root["identity"].only({"enabled", "cache", "lease"});
  root["ca"].only({"control", "interception"});
  root["warm_pool"].only({"enabled", "size", "projects"});
  root["plugins"].only(
      {"runtime", "store", "epoch_store", "egress", "harness", "services", "auth", "secrets", "policies", "sinks"});
  return root;
}

Endpoint read_listen(const Field& field, const std::string& flag) {
  const std::string text = first_of({flag, field.text().value_or("127.0.0.1:7800")});
  if (auto endpoint = parse_endpoint(text)) return *endpoint;
  const std::string problem = "must be HOST:PORT, such as 127.0.0.1:7800, not " + quote(text);
  if (flag.empty()) field.fail(problem);
  throw Error(code::invalid, "`--listen` " + problem);
}

std::optional<Endpoint> read_peer_address(const Field& field) {
  const std::string overriding = variable("SANDMOAT_PEER_ADDRESS");
  const std::string text = first_of({overriding, field.text().value_or("")});
  if (text.empty()) return std::nullopt;
  auto endpoint = parse_endpoint(text);
  if (endpoint && endpoint->host != "0.0.0.0" && endpoint->host != "::") return endpoint;
  const std::string problem = "must be a HOST:PORT at which other replicas can reach this one, not " + quote(text);
  if (overriding.empty()) field.fail(problem);
  throw Error(code::invalid, "SANDMOAT_PEER_ADDRESS " + problem);
}

std::vector<std::string> read_accepted(const Field& list, const Overrides& overrides, const Descriptor& runtime) {
  const std::vector<std::string> known(runtime.weaker_modes.begin(), runtime.weaker_modes.end());
  std::vector<std::string> accepted = overrides.accept;
  for (const auto& mode : accepted) {
    if (std::ranges::find(known, mode) != known.end()) continue;
    throw Error(code::invalid, "`--accept` must be one of " + join(known, ", ") + ", not " + quote(mode));
  }
  for (const Field& item : list.items(100)) accepted.push_back(item.required(item.choice(known)));
  return accepted;
}

core::HarnessTraits traits_of(const core::LoadedPlugin& harness) {
  constexpr std::string_view prefix = "tool:";
  core::HarnessTraits traits{.uses_model = harness.can("model")};
  for (const std::string_view capability : harness.descriptor->capabilities) {
    if (capability.starts_with(prefix)) traits.tools.emplace_back(capability.substr(prefix.size()));
  }
  return traits;
}

// Each starts before the next one's settings are read, so those can come from it.
void read_secret_sources(const Field& root, PluginReader& reader, bool start, Config& config) {
  const Field list = root["plugins"]["secrets"];
  const Network network = list ? read_network(root["egress"], true) : Network();
  config.secret_sources = reader.read_list(list, SecretSource::kind, [&](const ConfiguredPlugin& source) {
    try {
      const bool is_whole = !root["plugin"][source.plugin.name()].is_skipped();
      if (start && is_whole) config.secrets->sources().add(source, config.state_dir, network);
    } catch (const Error& error) {
      throw FieldError(error, "plugins.secrets");
    }
  });
}

void read_extensions(const Field& lists, bool as_server, PluginReader& reader, Config& config) {
  config.policies = reader.read_list(lists["policies"], PolicyHook::kind);
  if (as_server) {
    config.authenticators = reader.read_list(lists["auth"], Authenticator::kind);
    config.sinks = reader.read_list(lists["sinks"], EventSink::kind);
  } else {
    reader.skip_list(lists["auth"], Authenticator::kind);
    reader.skip_list(lists["sinks"], EventSink::kind);
  }
}

// `--harness` as a choice of plugin. A bundled harness may be named without its prefix.
Field harness_flag(const std::string& name, const Field& root) {
  const std::vector<std::string> bundled = catalogue().bundled();
  const bool is_instance = root["plugin"][name]["use"] || find_preset(name);
  const std::string plugin = is_instance || name.starts_with("harness-") ? name : "harness-" + name;
  Field flag = Field({{"--harness", plugin}}, {})["--harness"];
  if (is_instance || std::ranges::count(bundled, plugin) > 0) return flag;
  flag.fail("must be opencode, claude, codex, gemini or an instance in the configuration, not " + quote(name));
}

void read_plugins_and_templates(const Field& root, const Overrides& overrides, PluginReader& reader, Config& config) {
  const Purpose purpose = overrides.purpose;
  config.runtime = reader.read(root["plugins"]["runtime"], "local-runtime", Runtime::kind);
  if (!overrides.examined.empty()) {
    config.examined = reader.read({}, overrides.examined, "");
    if (config.examined.plugin.descriptor->kind == std::string_view(Runtime::kind)) config.runtime = config.examined;
  }
  const auto image_in = [&](const Field& field) {
    if (field && !config.runtime.plugin.can("image")) {
      field.fail("is not supported by the runtime " + config.runtime.plugin.name(), code::unsupported);
    }
    std::string image = read_image(field);
    if (is_containerfile(image) && !config.runtime.plugin.can("build")) {
      field.fail("is a Containerfile, which the runtime " + config.runtime.plugin.name() +
                     " cannot build; push the image to a registry, and name it there",
                 code::unsupported);
    }
    return image;
  };
  config.store = reader.read(root["plugins"]["store"], "sqlite-store", Store::kind);
  if (const Field choice = root["plugins"]["epoch_store"]) {
    config.epoch_store = reader.read(choice, "", EpochKeeper::kind);
  }
  config.egress = reader.read(root["plugins"]["egress"], "egress-proxy", Egress::kind);
  read_services(root, reader, overrides.may_use_drive, config);
  const auto harness_of = [&](const Field& choice, bool asked_for = false) {
    ConfiguredPlugin harness =
        reader.read(choice, purpose == Purpose::agent ? "harness-opencode" : "harness-shell", Harness::kind);
    if (purpose == Purpose::command && harness.plugin.can("model") && !asked_for) {
      harness = reader.read({}, "harness-shell", Harness::kind);
    }
    config.policy.harnesses[harness.plugin.name()] = traits_of(harness.plugin);
    const auto [known, added] = config.harnesses.emplace(harness.plugin.name(), harness);
    if (known->second.plugin.path != harness.plugin.path) {
      choice.fail("has the same name, " + known->first + ", as the plugin " + known->second.plugin.path);
    }
    return known->first;
  };
  const std::string usual = harness_of(root["plugins"]["harness"]);

  config.policy.templates[core::default_name].harness = usual;
  for (const Field& table : root["templates"].named_members(1000)) {
    table.only({"image",         "harness",       "env",         "cpu",           "memory",
                "disk",          "pids",          "deadline",    "allow",         "tools",
                "runtime_class", "node_selector", "tolerations", "pull_secrets",  "drive",
                "connectors",    "search",        "services",    "grants",        "mounts",
                "path",          "setup",         "setup_allow", "setup_timeout", "build_disk"});
    config.policy.templates[table.key()] = {.image = image_in(table["image"]),
                                            .harness = table["harness"] ? harness_of(table["harness"]) : usual,
                                            .env = read_env(table["env"]),
                                            .limits = read_limits(table),
                                            .allow = read_rules(table["allow"]),
                                            .tools = read_tools(table["tools"]),
                                            .placement = read_placement(table, config.runtime.plugin),
                                            .services = read_service_request(table),
                                            .path = read_search_path(table)};
    core::Template& base = config.policy.templates[table.key()];
    for (const Field& item : table["mounts"].items(max_mounts)) add_mount(item, config, base.mounts);
    base.setup = read_setup(table, base.mounts);
    if (purpose == Purpose::command) base.tools.clear();
  }
  if (!overrides.image.empty()) {
    const std::string image = image_in(Field({{"--image", overrides.image}}, {})["--image"]);
    for (auto& [name, base] : config.policy.templates) base.image = image;
  }
  for (auto& [name, base] : config.policy.templates) base.builds_image = is_containerfile(base.image);
  // Only the template that the run will use gets these, since they could clash with the mounts or tools of another.
  if (const auto base = config.policy.templates.find(overrides.template_name); base != config.policy.templates.end()) {
    if (!overrides.harness.empty()) base->second.harness = harness_of(harness_flag(overrides.harness, root), true);
    for (const std::string& mount : overrides.mounts) {
      add_mount(Field({{"--mount", mount}}, {})["--mount"], config, base->second.mounts);
    }
  }
  config.unused_tables = reader.unused_tables();
  reader.check_other_tables();
}

std::optional<KeyPair> read_key_pair(const Field& table, Following following) {
  if (!table) return std::nullopt;
  table.only({"certificate", "key"});
  const Field certificate = table["certificate"];
  SecretReference reference =
      certificate.is_table() ? certificate.secret_reference()
                             : SecretReference{SecretReference::Kind::file, certificate.required(certificate.path())};
  reference.max_size = max_file;
  const std::string chain = certificate.open_secret(reference, following).value() + "\n";
  return KeyPair{chain, table["key"].required(table["key"].secret(following))};
}

void read_policy(const Field& root, Role role, Config& config) {
  core::Policy& policy = config.policy;
  const Field identity = root["identity"];
  policy.embedded = role == Role::embedded;
  policy.identity.enabled = identity["enabled"].boolean().value_or(false);
  if (policy.identity.enabled && !config.runtime.plugin.can("identity")) {
    identity["enabled"].fail("is not supported by the runtime " + config.runtime.plugin.name() +
                                 ", which does not declare the capability \"identity\"",
                             code::unsupported);
  }
  policy.identity.cache = identity["cache"].duration(100ms, 10s).value_or(policy.identity.cache);
  policy.identity.lease = identity["lease"].duration(1s, 600s).value_or(policy.identity.lease);
  policy.idle_timeout = root["runs"]["idle_timeout"].duration(1s, core::longest_life);
  policy.approval_timeout =
      root["runs"]["approval_timeout"].duration(1s, core::longest_life).value_or(policy.approval_timeout);
  // The hourly quota counts the records of the last hour.
  policy.retention = root["runs"]["retention"].duration(1h, std::chrono::days(36500));

  const Field pool = root["warm_pool"];
  const std::int64_t size = pool["size"].integer(0, 10'000).value_or(3);
  if (pool["enabled"].boolean().value_or(false) && role == Role::server) policy.pool.size = size;
  for (const Field& item : pool["projects"].items(1000)) policy.pool.projects.push_back(item.required(item.name()));
  if (!pool["projects"]) policy.pool.projects = {core::default_name};

  std::vector<std::string> services;
  for (const auto& [route, service] : config.services) services.push_back(service_name(route));
  for (const Field& table : root["projects"].named_members(1000)) {
    table.only({"quota", "ceiling"});
    core::Project& project =
        policy.projects[table.key()] = {.id = table.key(), .ceiling = core::Ceiling(), .declared = true};
    read_project(table, services, project);
    for (const Field& name : table["ceiling"]["templates"].items(1000)) {
      if (!policy.templates.contains(name.required(name.name()))) name.fail("is not the name of a template");
    }
  }
}

}  // namespace

std::optional<Endpoint> parse_endpoint(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) return std::nullopt;
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto port = whole_number(text.substr(colon + 1));
  if (!port || *port > 65535 || host.find('/') != std::string::npos) return std::nullopt;
  return Endpoint{host, static_cast<std::uint16_t>(*port)};
}

std::optional<KeyPair> read_tls(const Field& table) {
  auto pair = read_key_pair(table, Following::yes);
  try {
    if (pair) load_module<HttpModule>().check(*pair);
  } catch (const Error& error) {
    table.fail(error.what());
  }
  return pair;
}

Config load_config(const Overrides& overrides, Role role, const EarlierReading& earlier) {
  Config config{.file = find_file(overrides)};
  config.secrets = earlier.secrets ? earlier.secrets : std::make_shared<Secrets>();
  config.document = read_document({config.file, {}, earlier.skipped, config.secrets->new_reader()});
  const Field& root = config.document;

  config.state_dir = first_of({overrides.state_dir, variable("SANDMOAT_STATE_DIR"),
                               root["state_dir"].path().value_or(""), xdg_folder("XDG_STATE_HOME", "/.local/state")});
  if (config.state_dir.empty()) throw Error(code::invalid, "HOME is not set, so name a folder in SANDMOAT_STATE_DIR");
  config.state_dir = std::filesystem::absolute(config.state_dir);

  // [log] is for the server. An embedded host shares stderr with the command, so it speaks only of trouble.
  const std::string level = root["log"]["level"].choice({"debug", "info", "warning", "error"}).value_or("info");
  const std::string format = root["log"]["format"].choice({"text", "json"}).value_or("text");
  config.log_level = first_of({overrides.log_level, role == Role::server ? level : "warning"});
  config.log_format = first_of({overrides.log_format, role == Role::server ? format : "text"});

  config.listen = read_listen(root["server"]["listen"], overrides.listen);
  config.connection_timeout = root["server"]["connection_timeout"].duration(1s, 24h).value_or(60s);
  config.guest_timeout = root["runs"]["guest_timeout"].duration(1s, 1h).value_or(30s);
  if (role != Role::client) {
    PluginReader reader(root);
    read_secret_sources(root, reader, !earlier.secrets, config);
    if (role == Role::server) {
      config.admin_keys = read_admin_keys(root["server"]["admin_keys"]);
      config.tls = read_tls(root["server"]["tls"]);
      config.peer_address = read_peer_address(root["server"]["peer_address"]);
    }
    read_extensions(root["plugins"], role == Role::server || overrides.purpose == Purpose::listing, reader, config);
    read_plugins_and_templates(root, overrides, reader, config);
    read_policy(root, role, config);
    read_grantable(root, role, config.policy);
    config.network = read_network(root["egress"]);
    read_storage(root["storage"], root["runs"], config);
    // Of the commands, only those that make a run delete old records, and they leave that to a server if there is one.
    config.policy.prunes =
        role == Role::server || (overrides.purpose != Purpose::any && !has_had_a_server(config.state_dir));
    config.control_ca = read_key_pair(root["ca"]["control"], Following::no);
    config.interception_ca = read_key_pair(root["ca"]["interception"], Following::no);
    config.accept = read_accepted(root["accept"], overrides, *config.runtime.plugin.descriptor);
  }
  return config;
}

std::vector<const ConfiguredPlugin*> Config::instances() const {
  std::vector<const ConfiguredPlugin*> all;
  const auto add = [&](const ConfiguredPlugin& outermost) {
    for (const ConfiguredPlugin* layer : outermost.layers()) {
      const auto is_same = [&](const ConfiguredPlugin* known) { return *known == *layer; };
      if (std::ranges::none_of(all, is_same)) all.push_back(layer);
    }
  };
  for (const ConfiguredPlugin* single : {&runtime, &store, &egress}) add(*single);
  if (epoch_store) add(*epoch_store);
  for (const auto& [name, harness] : harnesses) add(harness);
  for (const auto& [route, service] : services) add(service);
  for (const auto* list : {&authenticators, &secret_sources, &policies, &sinks}) std::ranges::for_each(*list, add);
  return all;
}

std::optional<std::string> configured_admin_key(const Overrides& overrides) {
  Config config = load_config(overrides, Role::client);
  const Field list = config.document["server"]["admin_keys"];
  if (std::ranges::any_of(list.items(100), [](const Field& key) { return key["from"].is_given(); })) {
    PluginReader reader(config.document);
    read_secret_sources(config.document, reader, true, config);
  }
  const std::vector<AdminKey> keys = read_admin_keys(list);
  return keys.empty() ? std::nullopt : std::optional(keys.front().secret);
}

}  // namespace sandmoat::host
