#include <sandmoat/descriptors.hpp>

#include "cli/commands/list.hpp"
#include "host/install/install.hpp"

namespace sandmoat::cli {
namespace {

// The work is done by a small program, so that no plugin is loaded and no configuration is read as root.
struct SetupCommand : Command {
  bool dry_run = false;
  bool quiet = false;

  void declare(Flags& flags) override {
    flags.toggle("--dry-run", dry_run, "Only say what would be done");
    flags.toggle("-q,--quiet", quiet, "Say nothing if there is nothing to do");
  }

  [[nodiscard]] int execute() const override {
    std::vector<std::string> command{host::helper_dir() + "/sandmoat-setup"};
    if (dry_run) command.emplace_back("--dry-run");
    if (quiet) command.emplace_back("--quiet");
    ::execv(command.front().c_str(), as_argv(command).data());
    throw file_error(command.front(), errno);
  }
};

}  // namespace

CommandEntry setup_command() {
  return entry_for<SetupCommand>("setup", "Do this machine's one-time set-up through sudo, and say what was done");
}

}  // namespace sandmoat::cli
