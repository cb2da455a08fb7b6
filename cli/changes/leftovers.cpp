#include "cli/changes/leftovers.hpp"

#include "cli/copy/report.hpp"

namespace sandmoat::cli {
namespace {

// The paths of what a folder in the workspace holds. There are none if the run deleted or replaced it.
std::vector<std::string> paths_in(const Client& client, const std::string& run, const std::string& folder,
                                  const std::stop_token& stop) {
  std::vector<std::string> paths;
  try {
    client.for_each_item(run_path(run) + listing_route(folder), [&](const Json& item) {
      paths.push_back(tree::join(folder, listed_name(item)));
      return !stop.stop_requested();
    });
  } catch (const Error& error) {
    if (error.code() != code::not_found && error.code() != code::conflict && error.code() != code::forbidden) throw;
  }
  return paths;
}

}  // namespace

void if_still_readable(const std::function<void()>& look) {
  try {
    look();
  } catch (const Error& error) {
    if (error.code() == code::run_ended || error.code() == code::sandbox_failed) return;
    say(std::string("cannot see what else the run made: ") + error.what());
  }
}

void name_artifacts(const Client& client, const std::string& run, const std::stop_token& stop) {
  const std::vector<std::string> paths = paths_in(client, run, "out", stop);
  say_paths("not returned; --out DIR receives them:", paths);
  if (paths.empty() || client.is_embedded()) return;
  say("if the server keeps artifacts, `sandmoat cp " + run + ":out DIR` still fetches them for a while");
}

void name_files_beside(const Client& client, const std::string& run, const std::vector<Input>& inputs,
                       const std::stop_token& stop) {
  std::set<std::string> expected{"out"};
  std::set<std::string> folders{""};
  for (const Input& input : inputs) {
    if (!input.is_in_workspace()) continue;
    for (std::string path = input.destination; !path.empty(); path = tree::parent_of(path)) {
      expected.insert(path);
      folders.insert(tree::parent_of(path));
    }
  }
  std::vector<std::string> beside;
  for (const std::string& folder : folders) {
    const auto holds_it = [&](const Input& input) { return tree::within(folder, input.destination); };
    if (tree::within(folder, "out") || std::ranges::any_of(inputs, holds_it)) continue;
    for (std::string& path : paths_in(client, run, folder, stop)) {
      if (!expected.contains(path) && !is_cache_name(tree::name_of(path))) beside.push_back(std::move(path));
    }
  }
  if (std::ranges::none_of(inputs, &Input::is_in_workspace))
    return say_paths("not returned, as --out receives only what is written to out/:", beside);
  say_paths(
      "not returned, as they are beside the inputs; --out DIR receives what is written to out/, and --patch FILE "
      "what is written within an input, such as --in DIR:.",
      beside);
}

}  // namespace sandmoat::cli
