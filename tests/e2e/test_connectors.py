"""MCP connectors, against the reference server, and against a scripted one for what that will not do."""

import json
import shlex

import pytest
from outside import SECRET, curl, decisions

pytestmark = pytest.mark.services

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"sampling": {}}, "clientInfo": {"name": "t", "version": "1"}}


def serve(outside, everything, identity=False, egress=""):
    return outside.serve(
        f"""
[plugins]
services = ["mcp-connectors"]
[connectors.all]
url = "{everything.url}"
value = {{ env = "TOKEN" }}
[connectors.few]
url = "{everything.url}"
tools = ["echo", "get-sum"]
[connectors.scripted]
url = "https://a.test/mcp/"
value = {{ env = "TOKEN" }}
[projects.red.ceiling]
connectors = ["few", "all:echo"]
""",
        identity=identity,
        egress=egress,
    )


def post(run, connector, message, session=""):
    """The status, the session's id and the messages of the answer."""
    text = message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", "id": 1} | message)
    header = f"-H 'Mcp-Session-Id: {session}'" if session else ""
    status, answer = curl(run, f"-i {header} -d {shlex.quote(text)} $SANDMOAT_GATEWAY/connectors/{connector}")
    lines = answer.splitlines()
    given = [line.split()[1] for line in lines if line.startswith("mcp-session-id:")]
    messages = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith(("data: ", "{"))]
    return status, "".join(given), messages


def tools_of(run, connector):
    return {tool["name"] for tool in json.loads(run.sh(f"sandmoat-cli connectors tools {connector} --json"))["items"]}


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_a_run_sees_and_calls_only_the_tools_that_it_was_granted(outside, everything, identity):
    server = serve(outside, everything, identity)
    whole, narrow = server.create(connectors=["all", "few"]), server.create(connectors=["all:echo"])
    assert tools_of(whole, "all") > {"echo", "get-sum", "get-env"}
    assert (tools_of(whole, "few"), tools_of(narrow, "all")) == ({"echo", "get-sum"}, {"echo"})
    assert narrow.sh("""sandmoat-cli connectors call all echo '{"message": "héllo"}'""") == "Echo: héllo\n"
    assert "not granted the tool 'get-env'" in narrow.exec("sandmoat-cli connectors call all get-env")["stderr"]
    assert "not granted the connector 'few'" in narrow.exec("sandmoat-cli connectors tools few")["stderr"]
    assert "tools/call echo" in [one["action"] for one in decisions(narrow, "allowed")]
    assert decisions(narrow, "denied")[0]["action"] == "tools/call get-env"
    assert post(server.create(), "all", {"method": "ping"})[0] == 403

    # The server prints its variables, of which one is the credential.
    leaked = whole.sh("env; sandmoat-cli grants; sandmoat-cli connectors call all get-env")
    assert (SECRET in leaked, '"LEAKED": "****' in leaked) == (False, True)


def test_going_round_the_harness_gains_nothing(outside, everything):
    server = serve(outside, everything)
    run, other = server.create(connectors=["all:echo"]), server.create(connectors=["all"])
    _, session, [hello] = post(run, "all", {"method": "initialize", "params": HELLO})
    assert hello["result"]["capabilities"] == {"tools": {}}
    assert post(run, "all", '{"method": "notifications/initialized"}', session)[0] == 202
    forbidden = {"method": "tools/call", "params": {"name": "get-env"}}
    for message in [
        forbidden,
        {"method": "tools/call", "params": {"name": ["get-env"]}},
        {"method": "tools/call", "params": {"name": "echo\0"}},
        {"method": "resources/list"},
        {"method": "prompts/list"},
        {"method": "tasks/list"},
        '{"id": 1, "method": "tools/call", "params": {"name": "echo", "n\\u0061me": "get-env"}}',
    ]:
        assert post(run, "all", message, session)[2][0]["error"]["message"].startswith("sandmoat: "), message
    for text in (json.dumps([forbidden | {"id": 1}]), "[" * 1000, "{}", "nonsense"):
        assert post(run, "all", text, session)[0] == 400
    assert curl(run, "$SANDMOAT_GATEWAY/connectors/all")[0] == 405
    assert curl(run, f"--noproxy '' {everything.url}")[0] == 403

    # A session is its run's alone, with its seal or without.
    assert [post(other, "all", {"method": "ping"}, given)[0] for given in (session, session[32:], "x")] == [404] * 3
    assert post(run, "all", {"method": "ping"}, session)[2] == [{"id": 1, "jsonrpc": "2.0", "result": {}}]

    _, session, _ = post(other, "all", {"method": "initialize", "params": HELLO})
    assert post(other, "all", {"method": "prompts/list"}, session)[2][0]["result"]["prompts"]
    slow = {"name": "trigger-long-running-operation", "arguments": {"duration": 0.2, "steps": 2}}
    messages = post(other, "all", {"method": "tools/call", "params": slow | {"_meta": {"progressToken": 7}}}, session)[
        2
    ]
    assert [message.get("method") for message in messages] == ["notifications/progress"] * 2 + [None]


def test_the_server_gets_the_credential_and_only_what_was_judged(outside, everything):
    run = serve(outside, everything).create(connectors=["scripted:echo"])
    listing = {"id": 9, "result": {"tools": [{"name": "echo"}, {"name": "hidden"}]}}
    outside.routes["/mcp"] = lambda handler, request: handler.reply(listing, set_cookie="a=b")
    message = {
        "method": "tools/call",
        "Method": "x",
        "params": {"name": "echo", "Name": "hidden", "arguments": {"a": 1}},
    }
    assert post(run, "scripted", message)[2][0]["result"] == {"tools": [{"name": "echo"}]}
    [request] = outside.requests
    assert (request.target, request.tls, request.headers["Authorization"]) == ("/mcp/", True, f"Bearer {SECRET}")
    judged = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"a": 1}}}
    assert request.json == judged

    text = json.dumps(listing, indent=1).replace("\n", "\r\n: within\r\ndata: ")
    pieces = [": wait\r", "\nid: 1\r\ndata:\r\n\r\ndata: " + text[:20], text[20:] + "\r", "\n\r\n"]
    outside.routes["/mcp"] = lambda handler, request: handler.stream(pieces)
    assert [one["result"] for one in post(run, "scripted", message)[2]] == [{"tools": [{"name": "echo"}]}]

    for status in (401, 307):
        outside.routes["/mcp"] = lambda handler, request, s=status: handler.reply(SECRET, s, location="https://b.test/")
        assert post(run, "scripted", message)[0] == 503
    assert "check its `value`" in run.server.log and len(outside.requests) == 4
    outside.show_certificate("stranger")
    outside.routes["/mcp"] = lambda handler, request: handler.reply(listing, connection="close")
    assert [post(run, "scripted", message)[0] for _ in range(2)][1] == 503


def test_a_connector_that_cannot_be_granted_fails_the_run(outside, everything):
    server = serve(outside, everything)
    server.create(project="red", connectors=["all:echo", "few:echo"])
    for body, status, words in [
        ({"project": "red", "connectors": ["all"]}, 403, "ceiling.connectors"),
        ({"project": "red", "connectors": ["missing"]}, 403, "ceiling.connectors"),
        ({"connectors": ["missing"]}, 400, "[connectors.missing]"),
        ({"connectors": ["few:get-env"]}, 400, "connectors.few.tools"),
        ({"connectors": ["all:echo,get-sum"]}, 400, "for one tool"),
        ({"connectors": ["all:"]}, 400, "NAME:TOOL"),
        ({"drive": "read"}, 422, "plugins.services"),
        ({"search": True}, 422, "web-search"),
        ({"services": ["search"]}, 400, "a grant of its own"),
        ({"services": ["mine"]}, 422, 'add "mine"'),
    ]:
        assert words in server.post("/v1/runs", body, status=status)["detail"], body
