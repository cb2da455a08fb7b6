#pragma once

#include "cli/mcp/tool_sandbox.hpp"

namespace sandmoat::cli::mcp {

/// Serves an MCP client with JSON-RPC on stdin and stdout, a message to a line. Returns when the client has gone, or at
/// `stop`.
void serve_stdio(ToolSandbox& sandbox, const std::stop_token& stop);

}  // namespace sandmoat::cli::mcp
