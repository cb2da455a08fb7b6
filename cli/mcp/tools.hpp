#pragma once

#include "cli/mcp/tool_sandbox.hpp"
#include "host/input/field.hpp"

namespace sandmoat::cli::mcp {

/// The answer to `tools/list`.
const Json& tool_descriptions();
bool is_tool(const std::string& name);
/// The answer to `tools/call`. A failure is a result with `isError`, so that the model can read it.
Json call_tool(ToolSandbox& sandbox, const std::string& name, const Json& arguments, const std::stop_token& stop);

}  // namespace sandmoat::cli::mcp
