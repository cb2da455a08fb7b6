#pragma once

#include "options.hpp"

/// The shell scripts that start an agent, and the files that it has in a sandbox.
namespace sandmoat::acp {

/// It is outside the home folder, so neither a snapshot nor a template's `setup` can fill it.
inline constexpr std::string_view own_folder = "/var/tmp/.sandmoat-agent";

/// All that decides how an agent is started, beside its options. It holds no secret.
struct Launch {
  std::string model;  ///< The provider's name for it.
  std::string model_url;
  std::string path;  ///< The run's PATH.
  std::vector<std::string> connectors;
  bool operator==(const Launch&) const = default;
};

bool is_shell_name(const std::string& name);

/// `text` with each `{name}` of `values` replaced. What is put in is not searched again.
std::string fill_in(std::string_view text, const Labels& values);

class Launcher {
 public:
  Launcher(const Options& options, Guest& guest) : options_(options), guest_(guest) {}

  /// Starts the agent. It gets the run's variables, with `env` laid over them.
  ProcessId start(const Launch& launch, const Environment& env);
  /// Kills every agent that `start` has started in this sandbox, under any host.
  void kill_all();
  /// Has the commands of an agent with its own home get `env`, from now on, and writes its terminal command.
  void write_files(const Launch& launch, const Environment& env, const std::stop_token& stop);

  /// The end of what the agent has written to stderr.
  std::string read_log(const std::stop_token& stop);
  /// The id of the conversation that the home folder has. Empty for none.
  std::string read_session(const std::stop_token& stop);
  void write_session(const std::string& id, const std::stop_token& stop);

 private:
  [[nodiscard]] std::string script_for(const Launch& launch, const std::vector<std::string>& command) const;
  [[nodiscard]] std::string kept_folder() const { return "/home/agent/.sandmoat/agents/" + options_.name; }
  std::string run_script(const std::string& script, const std::stop_token& stop);

  const Options& options_;
  Guest& guest_;
};

}  // namespace sandmoat::acp
