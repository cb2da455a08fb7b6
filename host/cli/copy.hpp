#pragma once

#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

#include "guest/tree/entry.hpp"
#include "host/cli/client.hpp"

namespace sandmoat::host::cli {

/// A local file or folder, and its path in the workspace, which is empty for a folder that fills the workspace.
struct Input {
  std::string source;
  std::string destination;
};

/// A path as the API takes it, from /workspace. Throws for one that leaves that.
std::string in_workspace(const std::string& path);
/// Whether a path means what a folder holds, as `repo/.` does.
bool means_contents(const std::string& path);
/// Checks that `source` can be read. With `inside_it`, it goes into `destination` under its own name.
Input plan_input(const std::string& source, const std::string& destination, bool inside_it);

/// Reads the `--in` flags, and checks that each can be read, before there is a run.
std::vector<Input> read_inputs(const Options& options);
void copy_in(const Client& client, const std::string& run, const Input& input, const std::stop_token& stop);

/// An input's entries, under its destination. A link that the caller names is followed, and those within are not.
std::unique_ptr<tree::Source> walk_input(const Input& input);

/// Makes the folder if it is missing, and checks that it can be written.
Fd open_local_folder(const std::string& path);

struct Choice {
  std::function<bool(tree::Entry&)> take;  ///< Empty for all. It may change the path.
  bool quiet = false;                      ///< Links and devices are left behind without a word.
};

/// Unpacks the tar at `route` beneath `folder`. One file that cannot be written does not cost the others.
/// Returns how many links and devices it left behind.
std::size_t download(const Client& client, const std::string& run, const std::string& route, const Fd& folder,
                     const Choice& choice, const std::stop_token& stop);

/// Makes the `--out` folder, and checks that it can be written, before there is anything to lose. Empty without it.
Fd open_output(const Options& options);
void copy_artifacts(const Client& client, const std::string& run, const Fd& folder, const std::stop_token& stop);

}  // namespace sandmoat::host::cli
