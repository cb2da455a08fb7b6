#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"

namespace sandmoat::cli {

/// Finds the command that `arguments` name, parses its flags and executes it. Returns the exit status.
int dispatch(std::vector<std::string> arguments);

/// The flags and arguments that a command declares.
std::vector<FlagHelp> describe_flags(const CommandEntry& entry);

}  // namespace sandmoat::cli
