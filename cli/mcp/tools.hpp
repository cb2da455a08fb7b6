#pragma once

#include "cli/mcp/workplace.hpp"
#include "host/input/field.hpp"

namespace sandmoat::host::cli::mcp {

/// The answer to `tools/list`.
const Json& tool_descriptions();
bool is_tool(const std::string& name);
/// The answer to `tools/call`. A failure is a result with `isError`, so that the model can read it.
Json call_tool(Workplace& workplace, const std::string& name, const Json& arguments, const std::stop_token& stop);

}  // namespace sandmoat::host::cli::mcp
