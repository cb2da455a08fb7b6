#pragma once

#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

#include "host/cli/client.hpp"

namespace sandmoat::host::cli {

/// A local file or folder, and its path in the workspace, which is empty for a folder that fills the workspace.
struct Input {
  std::string source;
  std::string destination;
};

/// Reads the `--in` flags, and checks that each can be read, before there is a run.
std::vector<Input> read_inputs(const Options& options);
void copy_in(const Client& client, const std::string& run, const Input& input, const std::stop_token& stop);

/// Makes the `--out` folder, and checks that it can be written, before there is anything to lose. Empty without it.
Fd open_output(const Options& options);
void copy_artifacts(const Client& client, const std::string& run, const Fd& folder, const std::stop_token& stop);

}  // namespace sandmoat::host::cli
