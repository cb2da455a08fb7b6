"""The official MCP SDK, pinned to the revision without `initialize`, with `sandmoat mcp` and through a connector."""

import asyncio
import json
import socket
import sys
import threading
from pathlib import Path
from typing import Annotated

import mcp
import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import Field
from support import eventually

REVISION = "2026-07-28"
CLIENT = f"""
import asyncio, os, mcp

async def main():
    async with mcp.Client(os.environ["SANDMOAT_GATEWAY"] + "/connectors/new", mode="{REVISION}") as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        print((await client.call_tool("greet", {{"region": "zürich"}})).content[0].text)
        try:
            await client.call_tool("hidden", {{}})
        except mcp.MCPError as error:
            print(error)

asyncio.run(main())
"""


@pytest.mark.parametrize("mode", [REVISION, "auto", "legacy"])
def test_sandmoat_mcp_speaks_both_kinds_of_revision(sandmoat, mode):
    async def main():
        command = mcp.StdioServerParameters(command=str(sandmoat.program), args=["mcp"], env=sandmoat.env)
        async with mcp.Client(command, mode=mode) as client:
            assert client.protocol_version == ("2025-11-25" if mode == "legacy" else REVISION)
            assert len((await client.list_tools()).tools) == 5
            assert (await client.call_tool("run_code", {"code": "print(6 * 7)"})).content[0].text.startswith("42")

    asyncio.run(main())


def test_a_later_revision_is_told_which_one_is_spoken(sandmoat):
    meta = {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}})
    error = json.loads(sandmoat("mcp", input=line.encode()).out)["error"]
    assert (error["code"], error["data"]) == (-32022, {"supported": [REVISION], "requested": "2099-01-01"})


@pytest.fixture
def new_server():
    """The URL of a server that knows only the new revision, and the headers of the calls that it has taken."""
    tools, calls = MCPServer("new"), []

    @tools.tool()
    def greet(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return f"hello {region}"

    @tools.tool()
    def hidden() -> str:
        return "found"

    inner = tools.streamable_http_app()

    async def app(scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope.get("headers", [])}
        if scope["type"] == "http" and headers.get("mcp-protocol-version") != REVISION:
            await send({"type": "http.response.start", "status": 400})
            return await send({"type": "http.response.body"})
        calls.append(headers)
        await inner(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", calls
        server.should_exit = server.force_exit = True
        thread.join()


def test_a_connector_passes_the_new_revision_and_still_keeps_its_grant(sandmoat, new_server):
    url, calls = new_server
    packages = Path(mcp.__file__).parents[1]
    run = sandmoat.serve(
        f"""
        plugins.services = ["mcp-connectors"]
        connectors.new.url = "{url}"
        templates.default = {{ mounts = ["{packages}:/opt/mcp"], env.PYTHONPATH = "/opt/mcp" }}"""
    ).create(connectors=["new:greet"])
    result = run.post("/exec", {"argv": [str(Path(sys.executable).resolve()), "-c", CLIENT]})
    listed, greeting, refusal = result["stdout"].splitlines() or pytest.fail(result["stderr"])
    assert (listed, greeting) == ("['greet']", "hello zürich") and "not granted the tool 'hidden'" in refusal
    assert run.sh("""sandmoat-cli connectors call new greet '{"region": "köln"}'""") == "hello köln\n"

    # A server that routes by the headers must not be led to another tool than the one that was judged.
    meta = {"io.modelcontextprotocol/protocolVersion": REVISION}
    body = json.dumps({"id": 1, "method": "tools/call", "params": {"name": "greet", "_meta": meta}})
    run.sh(f"curl -H 'Mcp-Name: hidden' -H 'Mcp-Method: prompts/get' -d '{body}' $SANDMOAT_GATEWAY/connectors/new")
    assert (calls[-1]["mcp-method"], calls[-1]["mcp-name"]) == ("tools/call", "greet")
    assert "hidden" not in {headers.get("mcp-name") for headers in calls}
