#include <sandmoat/time.hpp>

#include "cli/changes/changes.hpp"
#include "cli/commands/list.hpp"
#include "cli/signals.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

// Without this, a folder that was never copied in would give a patch that deletes all of it.
void require_copy(const Client& client, const std::string& run, const Input& input) {
  try {
    client.call("GET", run_path(run) + listing_route(input.destination) + "?limit=1");
  } catch (const ServerError& error) {
    if (error.code() != code::not_found) throw;
    throw Error(code::not_found,
                "the run has no folder " + quote(input.destination) + "; say where its copy is with FOLDER:DEST");
  }
}

struct PatchCommand : Command {
  std::string run;
  std::string folder;
  SelectionOptions selection;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    flags.argument("FOLDER", folder, "The local folder, as `--in` named it: PATH or PATH:DEST");
    selection.declare(flags);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const std::vector<Input> inputs = read_inputs({{folder}, selection});
    if (!std::filesystem::is_directory(inputs.front().source) || !inputs.front().is_in_workspace()) {
      throw Error(code::invalid, quote(folder) + " must be a folder whose copy is in /workspace");
    }
    const Interruption interruption;
    const Client client(connection, Reach::server);
    const auto files_since = parse_time(client.call("GET", run_path(run)).at("files_since").get<std::string>());
    require_copy(client, run, inputs.front());
    Changes changes({.patch = "/dev/stdout"}, inputs);
    return run_interruptible(interruption, [&] {
      changes.take_baseline(interruption.token());
      changes.collect(client, run, interruption.token(), files_since);
    });
  }
};

}  // namespace

CommandEntry patch_command() {
  return entry_for<PatchCommand>("patch", "Print the changes that a living run has made to its copy of a folder");
}

}  // namespace sandmoat::cli
