#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/config/config.hpp"

namespace sandmoat::host::cli {

/// The exit status when sandmoat itself fails or is called wrongly.
inline constexpr int status_failed = 125;
inline constexpr int status_deadline = 124;

struct Options;
using Action = int (*)(const Options&);

/// The command line, as text. Each command reads the members that it has flags for.
struct Options {
  Action action = nullptr;
  Overrides overrides;
  std::string server;
  bool json = false;

  /// The flags that go into a request as they are, by their names such as "--memory".
  std::map<std::string, std::string> values;
  std::map<std::string, std::vector<std::string>> lists;

  std::string run;
  std::vector<std::string> words;    ///< The positional arguments after the run.
  std::vector<std::string> command;  ///< What follows `--`.
  bool tty = false;
  bool no_stdin = false;
  bool detach = false;
  bool follow = false;
  bool interactive = false;
  bool deny = false;
  bool search = false;
  bool recursive = false;
  bool all = false;
  bool dry_run = false;
  bool quiet = false;

  [[nodiscard]] std::optional<std::string> value(const std::string& flag) const {
    const auto found = values.find(flag);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  [[nodiscard]] std::vector<std::string> list(const std::string& flag) const {
    const auto found = lists.find(flag);
    return found == lists.end() ? std::vector<std::string>() : found->second;
  }
};

/// Has no action if it printed the help or the version. Throws for a wrong call.
Options parse_arguments(std::vector<std::string> arguments);

struct FlagHelp {
  std::vector<std::string> names;  ///< The long one comes last. An argument's has no dashes.
  std::string value;
  std::string help;
};

struct CommandHelp {
  std::string name;
  std::string summary;
  std::vector<FlagHelp> flags;
};

std::vector<CommandHelp> describe_commands();

int run_command(const Options& options);
int agent_command(const Options& options);
int approve_command(const Options& options);
int exec_command(const Options& options);
int shell_command(const Options& options);
int create_command(const Options& options);
int update_command(const Options& options);
int end_command(const Options& options);
int prompt_command(const Options& options);
int cp_command(const Options& options);
int forward_command(const Options& options);
int mcp_command(const Options& options);
int ls_command(const Options& options);
int show_command(const Options& options);
int events_command(const Options& options);
int project_create_command(const Options& options);
int project_update_command(const Options& options);
int project_show_command(const Options& options);
int project_list_command(const Options& options);
int project_delete_command(const Options& options);
int key_create_command(const Options& options);
int key_list_command(const Options& options);
int key_revoke_command(const Options& options);
int pool_list_command(const Options& options);
int drive_ls_command(const Options& options);
int drive_get_command(const Options& options);
int drive_put_command(const Options& options);
int drive_rm_command(const Options& options);
int drive_search_command(const Options& options);
int drive_usage_command(const Options& options);
int serve_command(const Options& options);
int plugins_list_command(const Options& options);
int plugins_new_command(const Options& options);
int plugins_check_command(const Options& options);
int completion_command(const Options& options);
int manual_command(const Options& options);
int config_check_command(const Options& options);
int doctor_command(const Options& options);
int setup_command(const Options& options);

}  // namespace sandmoat::host::cli
