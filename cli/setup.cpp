#include <sandmoat/descriptors.hpp>

#include "cli/options.hpp"
#include "host/install/install.hpp"

namespace sandmoat::host::cli {

// The work is done by a small program, so that no plugin is loaded and no configuration is read as root.
int setup_command(const Options& options) {
  std::vector<std::string> command{helper_dir() + "/sandmoat-setup"};
  if (options.dry_run) command.emplace_back("--dry-run");
  if (options.quiet) command.emplace_back("--quiet");
  ::execv(command.front().c_str(), as_argv(command).data());
  throw file_error(command.front(), errno);
}

}  // namespace sandmoat::host::cli
