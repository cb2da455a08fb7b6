#include "cli/commands/list.hpp"
#include "cli/mcp/server.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

struct McpCommand : Command {
  OwnedRunOptions options;

  void declare(Flags& flags) override {
    options.declare_start(flags);
    options.results.declare_out(flags);
    options.results.declare_bundle(flags);
    options.declare_connection(flags);
  }

  [[nodiscard]] int execute() const override {
    const Interruption interruption;
    mcp::ToolSandbox sandbox(options, interruption.token());
    if (::isatty(STDIN_FILENO) != 0)
      say("waiting for an MCP client on stdin; name this command in an agent's settings");
    mcp::serve_stdio(sandbox, interruption.token());
    return sandbox.finish() ? interruption.status().value_or(0) : status_failed;
  }
};

}  // namespace

CommandEntry mcp_command() {
  return entry_for<McpCommand>("mcp", "Serve an agent a sandbox's tools, as an MCP server on stdio");
}

}  // namespace sandmoat::cli
