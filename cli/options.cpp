#include "cli/options.hpp"

#include <algorithm>

namespace sandmoat::cli {
namespace {

void declare_env(Flags& flags, std::vector<std::string>& env) {
  flags.repeated("--env", env, "K=V", "Set a variable; K alone passes on this shell's value");
}

}  // namespace

void declare_config_file(Flags& flags, host::Overrides& overrides) {
  flags.nonempty("--config", overrides.config, "FILE", "The configuration file [SANDMOAT_CONFIG]");
}

void declare_config(Flags& flags, host::Overrides& overrides) {
  declare_config_file(flags, overrides);
  flags.nonempty("--state-dir", overrides.state_dir, "DIR", "The state folder [SANDMOAT_STATE_DIR]");
}

void declare_host(Flags& flags, host::Overrides& overrides) {
  flags.repeated("--accept", overrides.accept, "NAME", "Accept a weaker mode; `sandmoat doctor` names them");
  flags.choice("--log-level", overrides.log_level, {"debug", "info", "warning", "error"}, "LEVEL",
               "debug, info, warning or error");
  flags.choice("--log-format", overrides.log_format, {"text", "json"}, "FORMAT", "text or json");
}

void declare_image(Flags& flags, host::Overrides& overrides) {
  flags.nonempty("--image", overrides.image, "IMAGE",
                 "A registry reference, or the ./path of a Containerfile, an archive or a root folder");
}

void declare_json(Flags& flags, bool& json) { flags.toggle("--json", json, "Print JSON"); }

void declare_run_id(Flags& flags, std::string& run) { flags.argument("RUN", run, "The run's id"); }

void ConnectionOptions::declare(Flags& flags) {
  declare_config(flags, overrides);
  flags.nonempty("--server", server, "URL", "A server, with its key in SANDMOAT_API_KEY [SANDMOAT_URL]");
}

void SelectionOptions::declare(Flags& flags) {
  flags.repeated("--exclude", exclude, "GLOB", "Leave out the files and folders that match");
  flags.repeated("--include", include, "GLOB", "Pass files that are left out by default, such as secrets");
}

void InputOptions::declare(Flags& flags) {
  flags.repeated("--in", paths, "PATH[:DEST]", "Copy a file or folder into /workspace");
  selection.declare(flags);
}

void ResultOptions::declare_out(Flags& flags) { flags.value("--out", out, "DIR", "Receive what is in /workspace/out"); }

void ResultOptions::declare_bundle(Flags& flags) {
  flags.value("--bundle", bundle, "FILE", "Receive the commits and branches made inside, as a git bundle");
}

void ResultOptions::declare(Flags& flags) {
  declare_out(flags);
  declare_bundle(flags);
  flags.value("--patch", patch, "FILE", "Receive the changes to what --in gave, for `git apply`");
  flags.value("--changes", changes, "DIR", "Receive the files of --in that are new or changed");
}

void ChangeableSettings::declare(Flags& flags) {
  flags.value("--cpu", cpu, "CORES", "Such as 0.5 or 500m");
  flags.value("--memory", memory, "SIZE", "Such as 256MiB");
  flags.value("--deadline", deadline, "TIME", "Counted from now, such as 30s or 1h30m");
  flags.repeated("--allow", allow, "HOST[:PORT]",
                 "Grant a host; *.HOST grants all below it, and tcp://HOST:PORT any protocol");
  flags.repeated("--token", tokens, "HOST[:PORT]=VARIABLE",
                 "Grant a host, and send it the variable's value as a bearer token that the sandbox never sees");
}

void RunSettings::declare(Flags& flags) {
  declare_env(flags, env);
  changeable.declare(flags);
  flags.toggle("--ask-hosts", ask_hosts, "Ask about a host that is not allowed, in place of refusing it");
  flags.repeated("--credential", credentials, "NAME", "Grant a configured credential, and its hosts");
  flags.value("--model", model, "NAME", "Grant a configured model");
  flags.value("--max-tokens", max_tokens, "N", "The model's budget. Alone, it grants the model `default`");
  flags.value("--drive", drive, "read|write[:PREFIX]", "Grant the project's drive, or one folder of it");
  flags.repeated("--connector", connectors, "NAME[:TOOL]", "Grant a configured MCP server, or one of its tools");
  flags.toggle("--search", search, "Grant web search");
  flags.repeated("--service", services, "NAME[:KEY=VALUE]",
                 "Grant another service plugin, or set a parameter of its grant");
  flags.repeated("--tool", tools, "NAME=allow|ask|deny",
                 "The policy for one of the harness's tools, or with * for the rest");
  flags.value("--disk", disk, "SIZE", "For /workspace, /tmp and the home folder together");
  flags.value("--pids", pids, "N", "Processes and threads");
  flags.value("--template", template_name, "NAME", "The template in the configuration");
  flags.value("--harness", harness, "NAME", "The agent: opencode, claude, codex, gemini, or a configured instance");
  flags.value("--project", project, "NAME", "The project");
  flags.value("--task", task, "TEXT", "A label for the task");
  flags.value("--agent", agent, "TEXT", "A label for the agent");
  flags.repeated("--label", labels, "K=V", "A further label");
  flags.value("--from", from, "SNAPSHOT", "Start with the files of this snapshot, by its id or its name");
  flags.value("--save", save, "NAME", "Save /workspace and the home folder under this name when the run ends");
}

void OwnedRunOptions::declare_start(Flags& flags) {
  inputs.declare(flags);
  settings.declare(flags);
  declare_image(flags, connection.overrides);
  flags.repeated("--mount", connection.overrides.mounts, "PATH[:DEST]",
                 "Show a folder of this machine read-only, by default at the same path");
}

void OwnedRunOptions::declare_connection(Flags& flags) {
  connection.declare(flags);
  declare_host(flags, connection.overrides);
}

ConnectionOptions OwnedRunOptions::connection_for(host::Purpose purpose) const {
  ConnectionOptions narrowed = connection;
  narrowed.overrides.purpose = purpose;
  narrowed.overrides.template_name = settings.template_name.value_or(core::default_name);
  narrowed.overrides.harness = settings.harness.value_or("");
  const auto grants_drive = [](const std::string& service) { return service.starts_with("drive:"); };
  narrowed.overrides.may_use_drive = settings.drive || std::ranges::any_of(settings.services, grants_drive);
  return narrowed;
}

void ProcessOptions::declare(Flags& flags) {
  declare_env(flags, env);
  flags.value("--cwd", cwd, "DIR", "The working folder, from /workspace");
}

void StreamOptions::declare(Flags& flags) {
  flags.toggle("-t,--tty", tty, "Give the command a terminal");
  flags.toggle("-n,--no-stdin", no_stdin, "Do not read stdin");
}

}  // namespace sandmoat::cli
