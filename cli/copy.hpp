#pragma once

#include <string>
#include <vector>

#include "cli/client.hpp"
#include "cli/copy/input.hpp"
#include "cli/copy/local_folder.hpp"

namespace sandmoat::cli {

/// A path that a user wrote, as `tree::sandbox_path` spells it. A leading `~` is the sandbox's home folder.
std::string in_sandbox(const std::string& path);
/// Whether a path means what a folder holds, as `repo/.` does.
bool means_contents(const std::string& path);
/// Checks that `source` can be read. With `inside_it`, it goes into `destination` under its own name.
Input plan_input(const std::string& source, const std::string& destination, bool inside_it,
                 const Selection& selection = {});

/// Reads the `--in` flags, and checks that each can be read, before there is a run.
std::vector<Input> read_inputs(const InputOptions& options);
/// Whether `/workspace/out` starts with something of the inputs.
bool fills_out(const std::vector<Input>& inputs);
/// What a copy does to a file or a link that is there already: it replaces it as tar does, or writes as `cat >` does.
enum class Existing : std::uint8_t { replaced, overwritten };
/// Copies an input into a run, names the files that it leaves out, and returns the repositories that it sent.
Repositories copy_in(const Client& client, const std::string& run, const Input& input, const std::stop_token& stop,
                     Existing existing = Existing::replaced);

/// For a run that started from a snapshot. Throws if an input's repository would replace the refs of one that it has.
void require_no_saved_repository(const Client& client, const std::string& run, const std::vector<Input>& inputs);

std::string file_route(const std::string& path);
std::string listing_route(const std::string& path);
/// The exact name of an item of a listing.
std::string listed_name(const Json& item);
/// The route of a tar with the file or folder at `path`, or with the folder's `contents`.
std::string archive_route(const std::string& path, bool contents);
/// Reads the entries of a tar. If the connection breaks, it is called again from the first entry.
using TakeTree = std::function<void(tree::Source& entries)>;
/// Passes the tar at one of a run's routes to `take`, with its links, and with markers for what could not be sent.
void fetch_tree(const Client& client, const std::string& run, const std::string& route, const std::stop_token& stop,
                const TakeTree& take);
/// The same, but does nothing if the sandbox has no such path.
void fetch_tree_if_there(const Client& client, const std::string& run, const std::string& route,
                         const std::stop_token& stop, const TakeTree& take);

/// Unpacks the tar at `route` beneath `folder`. The tar has the contents of the sandbox's folder `path`. With a
/// `name`, it has the file or folder `path` itself, which is saved under that name.
void copy_out(const Client& client, const std::string& run, const std::string& route, const std::string& path,
              const Fd& folder, const std::string& name, const std::stop_token& stop);

/// Makes the `--out` folder, and checks that it can be written, before there is anything to lose. Empty without it.
Fd open_output(const std::optional<std::string>& path);
void copy_artifacts(const Client& client, const std::string& run, const Fd& folder, const std::stop_token& stop);

}  // namespace sandmoat::cli
