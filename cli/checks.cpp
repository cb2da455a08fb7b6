#include "cli/client.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/rest/present.hpp"
#include "host/server/engine.hpp"

// The commands that look at the installation, the configuration and the machine.
namespace sandmoat::host::cli {
namespace {

using Verdict = Finding::Verdict;

std::vector<core::LoadedPlugin> plugins_in_use(const Config& config) {
  std::vector<core::LoadedPlugin> plugins{config.runtime.plugin, config.store.plugin, config.egress.plugin};
  for (const auto& [name, harness] : config.harnesses) plugins.push_back(harness.plugin);
  for (const auto& [route, service] : config.services) plugins.push_back(service.plugin);
  return plugins;
}

Json describe(const core::LoadedPlugin& plugin, bool in_use) {
  constexpr std::array types{"boolean", "integer", "text", "path", "size", "duration", "secret", "texts", "url"};
  const Descriptor& about = *plugin.descriptor;
  Json settings = Json::array();
  for (const Setting& setting : about.settings) {
    settings.push_back({{"name", setting.name},
                        {"type", types.at(static_cast<std::size_t>(setting.type))},
                        {"required", setting.required},
                        {"help", setting.help}});
  }
  return {{"name", about.name},
          {"kind", about.kind},
          {"version", about.version},
          {"summary", about.summary},
          {"in_use", in_use},
          {"path", plugin.path},
          {"settings", settings},
          {"capabilities", std::vector<std::string>(about.capabilities.begin(), about.capabilities.end())},
          {"weaker_modes", std::vector<std::string>(about.weaker_modes.begin(), about.weaker_modes.end())}};
}

// Makes a real sandbox, and asks the kernel from inside it how the command is confined.
std::string try_sandbox(const Config& config) {
  const Client client(config);
  const std::string run = run_path(client.call("POST", "/v1/runs", {{"task", "sandmoat doctor"}}).at("id"));
  const Json result = client.call("POST", run + "/exec", {{"argv", {"cat", "/proc/self/status"}}, {"timeout", 30}});
  client.call("DELETE", run);
  const std::string status = result.at("stdout");
  for (const char* line : {"Uid:\t1000\t", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"}) {
    if (status.find(line) == std::string::npos) {
      throw Error(code::sandbox_failed, "a command in the sandbox did not show " + quote(line) + ". " +
                                            result.at("stderr").get<std::string>());
    }
  }
  return "a command ran as uid 1000, with no capabilities and under seccomp";
}

std::vector<Finding> examine(const Options& options) {
  std::vector<Finding> findings;
  const auto check = [&](const char* subject, const std::function<std::string()>& test) {
    try {
      std::string detail = test();
      findings.push_back({subject, Verdict::ok, std::move(detail)});
    } catch (const Error& error) {
      findings.push_back({subject, Verdict::failed, error.what()});
    }
    return std::ranges::none_of(findings, [](const Finding& finding) { return finding.verdict == Verdict::failed; });
  };
  Config config;
  const auto read_config = [&] {
    config = load_config(options.overrides, Role::embedded);
    return config.file.empty() ? "no file, so the defaults" : config.file;
  };
  const auto start_host = [&] {
    Engine engine(config);
    std::ranges::copy(engine.runtime().diagnose(), std::back_inserter(findings));
    return config.store.plugin.name() + ", with the state folder " + config.state_dir;
  };
  if (check("configuration", read_config) && check("store", start_host)) {
    check("sandbox", [&] { return try_sandbox(config); });
  }
  return findings;
}

// The file is valid all the same, and may be meant for a larger machine.
void name_oversized_templates(const core::Policy& policy, const Runtime& runtime) {
  const auto* capacity = offered_by<MemoryCapacity>(runtime);
  for (const auto& [name, base] : policy.templates) {
    try {
      if (capacity != nullptr && base.limits.memory) capacity->require_memory(*base.limits.memory);
    } catch (const Error& error) {
      say("`templates." + name + "` cannot run on this machine: " + error.what());
    }
  }
}

}  // namespace

int plugins_list_command(const Options& options) {
  Json items = Json::array();
  std::set<std::string> listed;
  for (const auto& plugin : plugins_in_use(load_config(options.overrides, Role::embedded))) {
    items.push_back(describe(plugin, true));
    listed.insert(plugin.path);
  }
  for (const auto& name : catalogue().bundled()) {
    if (const auto plugin = catalogue().load({name}, ""); !listed.contains(plugin.path)) {
      items.push_back(describe(plugin, false));
    }
  }
  if (options.json) {
    print_json({{"items", items}, {"next", nullptr}});
    return 0;
  }
  std::vector<std::vector<std::string>> rows{{"NAME", "KIND", "VERSION", "IN USE", "SUMMARY"}};
  for (const Json& item : items) {
    rows.push_back({item.at("name"), item.at("kind"), item.at("version"), item.at("in_use") == true ? "yes" : "no",
                    item.at("summary")});
  }
  print_table(rows);
  return 0;
}

int config_check_command(const Options& options) {
  const Config config = load_config(options.overrides, Role::server);
  std::vector<std::string> plugins;
  for (const auto& plugin : plugins_in_use(config)) plugins.push_back(plugin.name());
  std::vector<std::string> templates;
  PluginHost host(config);
  const auto runtime = config.runtime.create<Runtime>(host);
  check_templates(config.policy, config.file, *runtime);
  name_oversized_templates(config.policy, *runtime);
  config.egress.create<Egress>(host);
  for (const auto& [name, harness] : config.harnesses) harness.create<Harness>(host);
  for (const auto& [route, service] : config.services) service.create<Service>(host);
  for (const auto& [name, given] :
       {std::pair{"control", config.control_ca}, {"interception", config.interception_ca}}) {
    if (given) load_module<IdentityModule>().open_authority(given, name, host);
  }
  Json resolved = Json::object();
  for (const auto& [name, base] : config.policy.templates) {
    templates.push_back(name);
    const Json run = present(core::admit({.template_name = name}, {}, config.policy, *runtime, Time()));
    resolved[name] = {{"harness", run.at("harness")},
                      {"limits", run.at("limits")},
                      {"env", run.at("env")},
                      {"allow", run.at("template_allow")}};
  }

  if (options.json) {
    const core::IdentityPolicy& identity = config.policy.identity;
    Json projects = Json::array();
    for (const auto& [id, project] : config.policy.projects) projects.push_back(core::describe(project));
    Json credentials = Json::object();
    for (const auto& [name, credential] : config.policy.credentials) {
      credentials[name] = {{"hosts", rules_as<Json>(credential.hosts)},
                           {"header", credential.header},
                           {"plain_http", credential.plain_http}};
    }
    Json models = Json::object();
    for (const auto& [name, model] : config.policy.models) {
      models[name] = {{"host", model.url.server.text()}, {"model", or_null(model.model)}};
    }
    Json connectors = Json::object();
    for (const auto& [name, connector] : config.policy.connectors) {
      connectors[name] = {{"host", connector.url.server.text()},
                          {"tools", connector.tools ? Json(*connector.tools) : Json()}};
    }
    const Json file = config.file.empty() ? Json() : Json(config.file);
    print(to_text({{"file", file},
                   {"state_dir", config.state_dir},
                   {"plugins", plugins},
                   {"templates", resolved},
                   {"accept", config.accept},
                   {"identity",
                    {{"enabled", identity.enabled},
                     {"cache", thousandths(identity.cache.count())},
                     {"lease", thousandths(identity.lease.count())}}},
                   {"warm_pool", {{"size", config.policy.pool.size}, {"projects", config.policy.pool.projects}}},
                   {"projects", projects},
                   {"credentials", credentials},
                   {"models", models},
                   {"connectors", connectors}},
                  2) +
          "\n");
  } else {
    print(printable(config.file.empty() ? "There is no configuration file, so the defaults hold."
                                        : config.file + " is valid.") +
          "\n");
    print_table(
        {{"state_dir", config.state_dir}, {"plugins", join(plugins, ", ")}, {"templates", join(templates, ", ")}});
  }
  return 0;
}

int doctor_command(const Options& options) {
  constexpr std::array verdicts{"ok", "degraded", "failed"};
  bool sound = true;
  Json items = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const Finding& finding : examine(options)) {
    const char* verdict = verdicts.at(static_cast<std::size_t>(finding.verdict));
    sound = sound && finding.verdict != Verdict::failed;
    items.push_back({{"subject", finding.subject}, {"verdict", verdict}, {"detail", finding.detail}});
    rows.push_back({verdict, finding.subject, finding.detail});
  }
  if (options.json) {
    print_json({{"ok", sound}, {"items", items}});
  } else {
    print_table(rows);
  }
  return sound ? 0 : status_failed;
}

}  // namespace sandmoat::host::cli
