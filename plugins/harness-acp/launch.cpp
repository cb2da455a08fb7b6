#include "launch.hpp"

#include <filesystem>

#include <sandmoat/runtime.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat::acp {
namespace {

// The run's PATH starts with a folder that a snapshot can fill, so our own scripts do not use it.
constexpr const char* shell = "/bin/sh";
constexpr const char* system_path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr const char* agent_mark = "# The run's agent\n";

std::string own(const std::string& name) { return std::string(own_folder) + "/" + name; }

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

std::string parent_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

std::string write_file(const std::string& path, std::string_view text) {
  return "printf %s " + shell_word(text) + " >" + shell_word(path) + "\n";
}

std::string exports(const Environment& env) {
  std::string script;
  for (const auto& [name, value] : env) {
    if (is_shell_name(name)) script += "export " + name + "=" + shell_word(value) + "\n";
  }
  return script;
}

// Within quotation marks, JSON and TOML both read this as the text itself.
std::string escaped(const std::string& text) {
  const std::string in_quotes = json::write(text);
  return in_quotes.substr(1, in_quotes.size() - 2);
}

std::string search_path(const Options& options, const std::string& runs_path) {
  std::vector<std::string> folders;
  for (const auto& [name, source] : options.folders) {
    for (const char* programs : {"/bin", "/node_modules/.bin"}) {
      folders.push_back(std::string(files_folder) + "/" + name + programs);
    }
  }
  for (const std::string& folder : split(runs_path, ':')) {
    const bool is_saved = !folder.starts_with('/') || folder.starts_with("/home/") || folder.starts_with("/workspace");
    if (!folder.starts_with(own_folder) && !(options.own_home && is_saved)) folders.push_back(folder);
  }
  return join(folders, ":");
}

}  // namespace

bool is_shell_name(const std::string& name) {
  return !name.empty() && (name.front() < '0' || name.front() > '9') &&
         lower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

std::string fill_in(std::string_view text, const Labels& values) {
  std::string filled;
  while (!text.empty()) {
    const auto value = std::ranges::find_if(
        values, [&](const auto& one) { return text.front() == '{' && text.starts_with("{" + one.first + "}"); });
    filled += value == values.end() ? text.substr(0, 1) : value->second;
    text.remove_prefix(value == values.end() ? 1 : value->first.size() + 2);
  }
  return filled;
}

// It ends within the line that runs `command`, so that the caller can add to that.
std::string Launcher::script_for(const Launch& launch, const std::vector<std::string>& command) const {
  const std::string home = options_.own_home ? own("home") : "/home/agent";
  const Labels values{{"model", launch.model},
                      {"model_url", launch.model_url},
                      {"home", home},
                      {"connectors", join(launch.connectors, " ")}};
  Labels in_files = values;
  in_files["model"] = escaped(launch.model);
  std::string folders = shell_word(home);
  std::string contents;
  for (const auto& [path, text] : options_.files) {
    folders += " " + shell_word(parent_of(home + "/" + path));
    contents += write_file(home + "/" + path, fill_in(text, in_files));
  }
  for (const std::string& path : options_.keep) {
    const std::string kept = shell_word(kept_folder() + "/" + path);
    folders += " " + shell_word(parent_of(home + "/" + path)) + " " + kept;
    contents += "ln -sfn " + kept + " " + shell_word(home + "/" + path) + "\n";
  }
  Environment env{{"PATH", search_path(options_, launch.path)}};
  if (options_.own_home) {
    // Which of the three a shell reads depends on its flags, and on what its stdin is.
    env.insert({{"HOME", home}, {"BASH_ENV", own("env.sh")}});
    for (const char* file : {"/.profile", "/.bashrc"}) contents += write_file(home + file, ". " + own("env.sh") + "\n");
  }
  for (const auto& [name, value] : options_.env) env[name] = fill_in(value, values);

  std::string script = "set -e\n" + exports({{"PATH", system_path}}) + "mkdir -p " + folders + "\n" + contents;
  script += exports(env) + "exec";
  for (const std::string& word : command) script += " " + shell_word(fill_in(word, values));
  return script;
}

ProcessId Launcher::start(const Launch& launch, const Environment& env) {
  // Nobody reads stderr while the agent lives, so a pipe would fill and stop it.
  const std::string log = "exec 2>" + shell_word(own("stderr.log")) + "\n";
  return guest_.start({.argv = {shell, "-c", agent_mark + log + script_for(launch, options_.command)}, .env = env});
}

void Launcher::kill_all() {
  for (const ProcessStatus& process : guest_.list()) {
    if (process.argv.size() == 3 && process.argv[2].starts_with(agent_mark)) guest_.forget(process.id);
  }
}

void Launcher::write_files(const Launch& launch, const Environment& env, const std::stop_token& stop) {
  std::string script = "mkdir -p " + shell_word(own("bin")) + "\n";
  if (options_.own_home) {
    // A shell reads this before each command that the agent gives it, and so swaps the agent's variables for the run's.
    std::string swap = "unset BASH_ENV";
    for (const auto& [name, value] : options_.env) swap += " " + name;
    script += write_file(own("env.sh"), swap + "\n" + exports(env));
  }
  if (!options_.terminal_command.empty()) {
    const std::string program = own("bin/" + options_.name);
    script += write_file(program, "#!/bin/sh\n" + script_for(launch, options_.terminal_command) + " \"$@\"\n");
    script += "chmod +x " + shell_word(program) + "\n";
  }
  run_script(script, stop);
}

std::string Launcher::read_log(const std::stop_token& stop) {
  return std::string(
      trim(run_script("tail -c 1000 " + shell_word(own("stderr.log")) + " 2>/dev/null || true\n", stop)));
}

std::string Launcher::read_session(const std::stop_token& stop) {
  const std::string file = shell_word(kept_folder() + "/session");
  return std::string(trim(run_script("if [ -f " + file + " ]; then head -c 256 " + file + "; fi\n", stop)));
}

void Launcher::write_session(const std::string& id, const std::stop_token& stop) {
  const std::string file = kept_folder() + "/session";
  run_script("mkdir -p " + shell_word(kept_folder()) + "\nrm -f " + shell_word(file) + "\n" + write_file(file, id),
             stop);
}

// The script comes on stdin, since it may hold the run's variables, which other processes could read in an argument.
std::string Launcher::run_script(const std::string& script, const std::stop_token& stop) {
  const ProcessId process = guest_.start({.argv = {shell, "-e"}, .env = {{"PATH", system_path}}, .merge_stderr = true});
  std::string printed(4 * KiB, '\0');
  std::size_t size = 0;
  guest_.write_input(process, script, stop);
  guest_.close_input(process);
  const auto output = guest_.output(process, Channel::out, 0, stop);
  while (size < printed.size()) {
    const std::size_t more = output->read(std::span(printed).subspan(size));
    if (more == 0) break;
    size += more;
  }
  const bool succeeded = size < printed.size() && guest_.wait(process, stop).exit_code == 0;
  guest_.forget(process);
  printed.resize(size);
  if (!succeeded) throw Error(code::sandbox_failed, "the agent's files cannot be used: " + std::string(trim(printed)));
  return printed;
}

}  // namespace sandmoat::acp
