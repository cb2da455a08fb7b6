// Drives any agent that speaks version 1 of the Agent Client Protocol on its stdin and stdout.
#include <sandmoat/text.hpp>

#include "session.hpp"

namespace sandmoat::acp {
namespace {

class AcpHarness : public Harness {
 public:
  AcpHarness(Host& host, const Settings& settings) : shared_{.options = Options(settings, host)} {
    const Options& options = shared_.options;
    AgentKind& agent = shared_.kind;
    agent.name = settings.get<std::string>("name").value_or("the agent");
    agent.timeout_key = "its `timeout`";
    agent.install_advice =
        "The sandbox lacks its program, or one that it needs. Name the folder that it is installed in with the "
        "harness's `folders`, or put it in the template's image";
    if (!options.missing_folders.empty()) {
      agent.install_advice += ". Of `folders`, these are missing: " + join(options.missing_folders, ", ");
    }
    agent.max_line = 16 * MiB;
  }

  [[nodiscard]] Files files() const override { return shared_.options.folders; }

  [[nodiscard]] HarnessProfile profile() const override {
    const Options& options = shared_.options;
    HarnessProfile profile{.api = options.api, .model_is_optional = !options.api};
    if (!options.terminal_command.empty()) profile.path = {std::string(own_folder) + "/bin"};
    for (const std::string tool : tool_names) {
      if (options.asks_before(tool)) continue;
      profile.unenforced[tool] =
          shared_.kind.name + " cannot be made to ask before it uses " +
          (tool == "*" ? "each of its tools" : "`" + tool + "`") +
          (options.asks.empty() ? ", or any other tool" : "; it asks before " + join(options.asks, ", "));
    }
    return profile;
  }

  std::unique_ptr<HarnessSession> start(Guest& guest, const Preparation& preparation,
                                        const std::stop_token& stop) override {
    return std::make_unique<Session>(shared_, guest, preparation, stop);
  }
  std::unique_ptr<HarnessSession> attach(Guest& guest, const std::string& saved_state) override {
    return std::make_unique<Session>(shared_, guest, Json::parse(saved_state));
  }

 private:
  Shared shared_;
};

constexpr std::array file_settings{
    Setting{"path", SettingType::text, "Its path within the agent's home folder.", true},
    Setting{"text", SettingType::text, "Its contents.", true},
};
constexpr std::array own_settings{
    Setting{"command", SettingType::texts, "The agent's program and its arguments, inside the sandbox.", true},
    Setting{"name", SettingType::text, "Its name in messages, and that of its terminal command."},
    Setting{"terminal_command", SettingType::texts, "The same agent's program for a person at a terminal."},
    Setting{"folders", SettingType::texts,
            "Folders of this machine that it is installed in. It finds the programs in their `bin` and "
            "`node_modules/.bin`. A relative path starts at sandmoat's own `lib/sandmoat`."},
    Setting{"env", SettingType::texts, "Variables for the agent, each as NAME=VALUE."},
    Setting{"base_env", SettingType::texts, "The same, for a preset, so that `env` adds to its variables."},
    Setting{"api", SettingType::text, "The format of model that it needs: openai, anthropic or gemini."},
    Setting{"own_home", SettingType::boolean,
            "Gives it a home folder that no snapshot can fill. Its commands get the run's, if it runs them with bash."},
    Setting{"files", SettingType::tables, "Files to write in that home folder.", false, file_settings},
    Setting{"keep", SettingType::texts,
            "Folders of that home folder which hold its conversations, and go into snapshots."},
    Setting{"session_meta", SettingType::text, "A JSON object, to send as each session's `_meta`."},
    Setting{"mode", SettingType::text, "The mode to put each session in."},
    Setting{"asks", SettingType::texts, "The tools before which it always asks. A policy can restrict only these."},
    Setting{"connector_signs", SettingType::texts,
            "Each POINTER=TEXT: what marks a tool call as one to an MCP server, with {connector} and {tool}."},
    Setting{"failure_sign", SettingType::text,
            "POINTER=TEXT: an update with that text at that JSON pointer means that the turn has failed."},
    Setting{"retry_sign", SettingType::text,
            "POINTER=TEXT: what marks an update as the news that it calls the model again."},
    Setting{"opening_prompt", SettingType::text, "A slash command to begin each new conversation with."},
    Setting{"timeout", SettingType::duration, "Ends an agent that says nothing for this long in a turn. Default: 15m."},
};
constexpr std::array own_capabilities{"model",     "tool:bash", "tool:connector", "tool:edit", "tool:glob",
                                      "tool:grep", "tool:read", "tool:webfetch",  "tool:write"};

}  // namespace
}  // namespace sandmoat::acp

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Harness::kind,
    .name = "harness-acp",
    .version = SANDMOAT_VERSION,
    .summary = "Runs any agent that speaks the Agent Client Protocol, such as Claude Code, Codex or Gemini CLI",
    .settings = sandmoat::acp::own_settings,
    .capabilities = sandmoat::acp::own_capabilities,
    .create = sandmoat::construct<sandmoat::acp::AcpHarness>,
};
