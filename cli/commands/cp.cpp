#include <filesystem>

#include "cli/commands/list.hpp"
#include "cli/copy.hpp"
#include "cli/copy/standard_streams.hpp"
#include "cli/signals.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

struct RunPath {
  std::string run;
  std::string path;
};

std::optional<RunPath> as_run_path(const std::string& text) {
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos || !is_dns_label(text.substr(0, colon)) || ::access(text.c_str(), F_OK) == 0) {
    return std::nullopt;
  }
  return RunPath{text.substr(0, colon), text.substr(colon + 1)};
}

bool is_folder_in_run(const Client& client, const RunPath& place) {
  const std::string path = in_sandbox(place.path);
  try {
    return path.empty() || !client.call("GET", run_path(place.run) + listing_route(path) + "?limit=1").is_null();
  } catch (const Error& error) {
    if (error.code() != code::not_found && error.code() != code::conflict) throw;
    return false;
  }
}

void copy_from_run(const Client& client, const RunPath& from, const std::string& to, const std::stop_token& stop) {
  const std::string path = in_sandbox(from.path);
  const bool contents = path.empty() || path == "/" || means_contents(from.path);
  const std::string route = archive_route(path, contents) + "?follow=true";
  if (contents || to.ends_with('/') || fs::is_directory(to)) {
    copy_out(client, from.run, route, path, open_local_folder(to), contents ? "" : tree::name_of(path), stop);
  } else {
    copy_out(client, from.run, route, path, open_local_folder(fs::absolute(to).parent_path()), fs::path(to).filename(),
             stop);
  }
}

// The route of the one file that stdin is written to, or that is written to stdout.
std::string streamed_file(const RunPath& place) {
  const std::string path = in_sandbox(place.path);
  if (path.empty() || place.path.ends_with('/')) throw Error(code::invalid, "with `-`, RUN:PATH must name a file");
  return run_path(place.run) + file_route(path);
}

struct CpCommand : Command {
  std::vector<std::string> paths;
  SelectionOptions selection;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.arguments("FROM_TO", paths, 2, 2, "Two paths; the one in the run is RUN:PATH, absolute or from /workspace");
    selection.declare(flags);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const auto from = as_run_path(paths.at(0));
    const auto to = as_run_path(paths.at(1));
    if (from.has_value() == to.has_value()) throw Error(code::invalid, "exactly one of the two paths must be RUN:PATH");
    if (from && (!selection.exclude.empty() || !selection.include.empty())) {
      throw Error(code::invalid, "`--exclude` and `--include` are for a copy into a run");
    }
    const Client client(connection, Reach::server);
    if (to && paths[0] == "-") {
      put_stdin(client, streamed_file(*to));
      return 0;
    }
    if (from && paths[1] == "-") {
      copy_to_stdout(*client.send({.method = "GET", .target = streamed_file(*from)}).body);
      return 0;
    }
    const Interruption interruption;
    return run_interruptible(interruption, [&] {
      if (from) copy_from_run(client, *from, paths[1], interruption.token());
      if (to) {
        const std::string& source = paths[0];
        const bool inside_it = !means_contents(source) && (to->path.ends_with('/') || is_folder_in_run(client, *to));
        const Input input = plan_input(source, in_sandbox(to->path), inside_it, Selection(selection));
        copy_in(client, to->run, input, interruption.token(), Existing::overwritten);
      }
    });
  }
};

}  // namespace

CommandEntry cp_command() { return entry_for<CpCommand>("cp", "Copy a file or folder into or out of a living run"); }

}  // namespace sandmoat::cli
