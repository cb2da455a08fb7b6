#pragma once

#include <vector>

#include "cli/command.hpp"

namespace sandmoat::cli {

// Every command, in the order of `sandmoat --help`. Each name is a function that a file of this folder defines.
// clang-format off
#define SANDMOAT_COMMANDS(EACH) \
  EACH(run_command) \
  EACH(agent_command) \
  EACH(mcp_command) \
  EACH(serve_command) \
  EACH(reload_command) \
  EACH(drain_command) \
  EACH(login_command) \
  EACH(logout_command) \
  EACH(create_command) \
  EACH(exec_command) \
  EACH(shell_command) \
  EACH(prompt_command) \
  EACH(approve_command) \
  EACH(cp_command) \
  EACH(patch_command) \
  EACH(forward_command) \
  EACH(update_command) \
  EACH(end_command) \
  EACH(ls_command) \
  EACH(show_command) \
  EACH(ps_command) \
  EACH(logs_command) \
  EACH(events_command) \
  EACH(snapshot_create_command) \
  EACH(snapshot_list_command) \
  EACH(snapshot_show_command) \
  EACH(snapshot_delete_command) \
  EACH(snapshot_export_command) \
  EACH(snapshot_import_command) \
  EACH(results_delete_command) \
  EACH(image_list_command) \
  EACH(image_build_command) \
  EACH(image_prune_command) \
  EACH(project_create_command) \
  EACH(project_update_command) \
  EACH(project_show_command) \
  EACH(project_list_command) \
  EACH(project_delete_command) \
  EACH(key_create_command) \
  EACH(key_list_command) \
  EACH(key_revoke_command) \
  EACH(pool_list_command) \
  EACH(drive_ls_command) \
  EACH(drive_get_command) \
  EACH(drive_put_command) \
  EACH(drive_rm_command) \
  EACH(drive_search_command) \
  EACH(drive_usage_command) \
  EACH(plugins_list_command) \
  EACH(plugins_new_command) \
  EACH(plugins_check_command) \
  EACH(config_check_command) \
  EACH(doctor_command) \
  EACH(setup_command) \
  EACH(completion_command) \
  EACH(manual_command)
// clang-format on

#define SANDMOAT_DECLARE_COMMAND(function) CommandEntry function();
SANDMOAT_COMMANDS(SANDMOAT_DECLARE_COMMAND)
#undef SANDMOAT_DECLARE_COMMAND

inline std::vector<CommandEntry> all_commands() {
#define SANDMOAT_CALL_COMMAND(function) function(),
  return {SANDMOAT_COMMANDS(SANDMOAT_CALL_COMMAND)};
#undef SANDMOAT_CALL_COMMAND
}

}  // namespace sandmoat::cli
