// Finds OpenCode, and starts it so that nothing which the agent can write is configuration to it.
#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/base64.hpp>
#include <sandmoat/descriptors.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/runtime.hpp>

#include "session.hpp"

namespace sandmoat::opencode {
namespace {

namespace fs = std::filesystem;

constexpr std::uint16_t port = 4096;
constexpr std::int64_t pulses_per_timeout = 4;
constexpr Duration start_limit = std::chrono::minutes(2);  // The core gives up sooner.

std::string inside(const std::string& name) { return std::string(files_folder) + "/" + name; }

bool is_program(const fs::path& path) {
  return fs::is_regular_file(path) && read_file(path, 4).value_or("").starts_with("\177ELF");
}

// npm's `opencode` is the program itself once its install script has run, and until then a launcher.
std::string find_on_the_host(const std::string& helper_dir) {
  const char* variable = std::getenv("PATH");
  std::istringstream folders(helper_dir + ":" + (variable != nullptr ? variable : ""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code missing;
    const fs::path found = fs::canonical(folder + "/opencode", missing);
    if (folder.starts_with('/') && !missing && is_program(found)) return found;
  }
  return "";
}

Json describe(const ModelRoute& model) {
  const bool anthropic = model.api == Model::Api::anthropic;
  // OpenAI's own newer models take tools only in its newer format, which few other servers have.
  const char* openai = model.official ? "responses" : "chat";
  const std::int64_t context = model.context_window.value_or(anthropic ? 200'000 : 128'000);
  return {{"name", model.name},
          {"format", anthropic ? "messages" : openai},
          {"model", model.model},
          {"url", model.url + "/v1"},
          {"context", context},
          {"output", model.max_output_tokens.value_or(
                         std::min<std::int64_t>(anthropic || model.official ? 32'000 : 8192, context / 4))}};
}

class OpenCode : public Harness {
 public:
  OpenCode(Host& host, const Settings& settings)
      : host_(host),
        timeout_(settings.get<std::int64_t>("timeout").value_or(60'000)),
        binary_(settings.get<std::string>("binary").value_or("")) {
    if (timeout_ < std::chrono::seconds(1)) {
      throw Error(code::invalid, "`plugin.harness-opencode.timeout` must be at least 1s");
    }
    if (host.sandboxes_are_remote()) {
      if (binary_.empty()) return;
      throw Error(code::unsupported,
                  "`plugin.harness-opencode.binary` cannot reach a sandbox on another machine; put `opencode` in the "
                  "template's image");
    }
    if (binary_.empty()) binary_ = find_on_the_host(host.helper_dir());
    if (binary_.empty()) return;
    if (!is_program(binary_)) {
      throw Error(code::invalid,
                  "`plugin.harness-opencode.binary` must be OpenCode's own executable, which " + binary_ + " is not");
    }
    if ((fs::status(binary_).permissions() & fs::perms::others_exec) == fs::perms::none) {
      throw Error(code::invalid, binary_ + " must be executable by all users, since a sandbox has a uid of its own");
    }
  }

  [[nodiscard]] Files files() const override {
    Files files{{"opencode-home", host_.part("opencode-home")}};
    if (!binary_.empty()) files["opencode"] = binary_;
    return files;
  }

  std::unique_ptr<HarnessSession> start(Guest& guest, const Preparation& preparation,
                                        const std::stop_token& stop) override {
    // OpenCode is about to read the scripts. Asking for them has the host check them, if this plugin is pinned.
    static_cast<void>(host_.part("opencode-home"));
    Json models = Json::array();
    std::vector<std::string> usable;
    for (const ModelRoute& model : preparation.models) {
      if (model.model.empty() || model.api == Model::Api::gemini) continue;
      models.push_back(describe(model));
      usable.push_back(model.name);
    }
    const std::string password = random_secret("");
    const std::string credentials = to_base64("opencode:" + password);
    Command command = serve_command();
    command.env["OPENCODE_SERVER_PASSWORD"] = password;
    command.env["SANDMOAT_OPENCODE"] =
        Json{{"models", models}, {"pooled", preparation.pooled}, {"pulse", timeout_.count() / pulses_per_timeout}}
            .dump();
    const ProcessId process = guest.start(command);

    Bridge starting(kind_, guest, process, 0, start_limit);
    starting.await_line("listening on", stop);
    // Plugins load with the first request that needs a folder.
    const auto connection = guest.dial(port, stop);
    connection->write("GET /session/status HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Basic " + credentials +
                      "\r\n\r\n");
    if (std::string reply(1 * KiB, '\0'); connection->read(reply) == 0 || !reply.starts_with("HTTP/1.1 200")) {
      throw Error(code::sandbox_failed,
                  "OpenCode did not take its configuration: " + reply.substr(0, reply.find('\0')));
    }
    starting.receive(stop, [](const Json& report) {
      if (text_in(report, "type") == "failed") {
        throw Error(code::sandbox_failed, "OpenCode: " + text_in(report, "text").substr(0, 1000));
      }
      return text_in(report, "type") != "ready";
    });
    return std::make_unique<Session>(Bridge(kind_, guest, process, starting.offset(), timeout_), std::move(usable));
  }

  std::unique_ptr<HarnessSession> attach(Guest& guest, const std::string& saved_state) override {
    return std::make_unique<Session>(kind_, guest, Json::parse(saved_state), timeout_);
  }

 private:
  // OpenCode runs code that it finds in its working folder and its home, so both are read-only. It also lists every
  // file below the working folder, so that folder cannot be the root.
  [[nodiscard]] Command serve_command() const {
    Command command{.argv = {binary_.empty() ? "opencode" : inside("opencode"), "serve", "--hostname", "127.0.0.1",
                             "--port", std::to_string(port)},
                    .env = {{"HOME", inside("opencode-home")},
                            {"XDG_CONFIG_HOME", inside("opencode-home")},
                            {"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
                    .cwd = inside("opencode-home"),
                    .merge_stderr = true};
    // These lie outside the home folder, so that neither a snapshot nor a template's `setup` can fill them.
    for (const std::string use : {"CACHE", "DATA", "STATE"}) {
      command.env["XDG_" + use + "_HOME"] = "/var/tmp/.opencode-server/" + lower(use);
    }
    for (const std::string feature : {"AUTOUPDATE", "CLAUDE_CODE", "DEFAULT_PLUGINS", "EXTERNAL_SKILLS", "FFF",
                                      "LSP_DOWNLOAD", "MODELS_FETCH", "PROJECT_CONFIG"}) {
      command.env["OPENCODE_DISABLE_" + feature] = "1";
    }
    command.env["OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER"] = "1";
    return command;
  }

  const Host& host_;
  AgentKind kind_{.name = "OpenCode",
                  .timeout_key = "`plugin.harness-opencode.timeout`",
                  .memory_advice = "; it needs about 600MiB of `--memory`",
                  .install_advice =
                      "Run scripts/sandmoat, which installs it, or name it in `plugin.harness-opencode.binary`. On "
                      "Kubernetes it must be in the template's image"};
  Duration timeout_;
  std::string binary_;  // On the host. Empty to take the image's.
};

constexpr std::array settings{
    Setting{"binary", SettingType::path,
            "OpenCode's executable, on the host. Default: the one that the scripts install, then the host's PATH, then "
            "the sandbox's."},
    Setting{"timeout", SettingType::duration,
            "Ends an OpenCode that gives no sign of life for this long. Default: 60s."},
};
constexpr std::array capabilities{"model",     "tool:bash",     "tool:browser",   "tool:connector", "tool:drive_search",
                                  "tool:edit", "tool:glob",     "tool:grep",      "tool:read",      "tool:skill",
                                  "tool:task", "tool:terminal", "tool:todowrite", "tool:webfetch",  "tool:write"};

}  // namespace
}  // namespace sandmoat::opencode

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Harness::kind,
    .name = "harness-opencode",
    .version = SANDMOAT_VERSION,
    .summary = "Runs the OpenCode agent, with a tool policy and approvals",
    .settings = sandmoat::opencode::settings,
    .capabilities = sandmoat::opencode::capabilities,
    .create = sandmoat::construct<sandmoat::opencode::OpenCode>,
};
