"""The real OpenCode, driven through the API, against a scripted model."""

import json
import os
import signal

import pytest
from outside import PUBLIC, SECRET, decisions
from scripted_model import bash, history, provide, script
from support import BROWSER_TEMPLATE, eventually, proc, processes_of

pytestmark = pytest.mark.agent


def serve(
    outside,
    api="openai",
    pool=False,
    identity=False,
    more="",
    services=(),
    harness="harness-opencode",
    model="scripted",
):
    provide(outside)
    server = outside.serve(
        f"""
[plugins]
harness = "{harness}"
services = {json.dumps(services)}
[warm_pool]
enabled = {json.dumps(pool)}
size = 1
[models.default]
api = "{api}"
url = "https://a.test{"/v1" * (api != "gemini")}"
model = "{model}"
key = {{ env = "TOKEN" }}
{more}""",
        identity=identity,
    )
    eventually(lambda: all(one["ready"] or one["error"] for one in server.get("/v1/pools")["items"]), 70)
    return server


def finished(run, turn):
    return run.get(turn + "?wait=true")


def answer(run, *steps):
    turn = finished(run, run.prompt(script(*steps)))
    assert turn["status"] == "succeeded", turn
    return turn["text"]


def events_of(run, turn, kind):
    return [event["data"] for event in run.get(f"/events?turn={turn.split('/')[-1]}&type={kind}&limit=1000")["items"]]


def waiting(run):
    [approval] = eventually(lambda: run.get("/approvals")["items"])
    return approval


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
@pytest.mark.parametrize("pool", [False, True], ids=["on-demand", "pooled"])
@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_conversation(outside, api, pool, identity):
    server = serve(outside, api, pool, identity)
    assert outside.log == [], "warming up calls no model"
    server.request("PATCH", "/v1/projects/default", {"ceiling": {"templates": ["default"], "models": ["default"]}})
    run = server.create(env={"LATE": "bound"}, tools={"grep": "deny", "glob": "ask"}, max_tokens=10_000)
    assert (run.created["source"], run.created["model"]) == ("pool" if pool else "on_demand", "default")
    server.request("PATCH", "/v1/projects/default", {"ceiling": {"templates": []}})  # So the pool is not refilled.

    # Two prompts at once. The first uses the four tools.
    first = run.prompt(
        script(
            bash("echo $LATE $HOME $PWD >note"),
            {"tool": "read", "filePath": "note"},
            {"tool": "write", "filePath": "/workspace/out/made", "content": "one two"},
            {"tool": "edit", "filePath": "out/made", "oldString": "two", "newString": "three"},
            {"say": "All done."},
        )
    )
    assert answer(run, bash("cat out/made")) == "one three"
    assert (run.get(first)["status"], run.get(first)["text"]) == ("succeeded", "All done.")
    assert [call["tool"] for call in events_of(run, first, "tool.started")] == ["bash", "read", "write", "edit"]
    results = events_of(run, first, "tool.finished")
    assert [result["succeeded"] for result in results] == [True] * 4
    assert "bound /home/agent /workspace" in results[1]["output"]
    assert "".join(delta["text"] for delta in events_of(run, first, "message.delta")) == "All done."
    assert events_of(run, first, "message") == [{"text": "All done."}]
    assert [kind for kind, _ in history(outside.requests[-1].json)].count("prompt") == 2

    # A denied tool, an approval granted, and one refused.
    assert "policy denies" in answer(run, {"tool": "grep", "pattern": "three"})
    for decision, told in {
        "allow": "/workspace/out/made",
        "deny": "The user refused this call. They said: not now",
    }.items():
        turn = run.prompt(script({"tool": "glob", "pattern": "out/*"}))
        approval = waiting(run)
        assert (approval["tool"], json.loads(approval["input"])["pattern"]) == ("glob", "out/*")
        run.post(f"/approvals/{approval['approval']}", {"decision": decision, "message": "not now"})
        assert told in finished(run, turn)["text"]
        run.post(f"/approvals/{approval['approval']}", {"decision": "allow"}, status=409)

    # Interrupts: in a command, while an approval waits, and in the model's answer.
    for step, sign in [
        (bash("sleep 600"), "tool.started"),
        ({"tool": "glob", "pattern": "*"}, "approval.requested"),
        ({"hang": True}, "message.delta"),
    ]:
        turn = run.prompt(script(step))
        eventually(lambda turn=turn, sign=sign: events_of(run, turn, sign))
        eventually(lambda step=step: "command" not in step or "sleep" in run.exec("cat /proc/*/comm")["stdout"])
        run.post("/interrupt")
        assert finished(run, turn)["status"] == "interrupted"
        assert len(events_of(run, turn, "tool.started")) == len(events_of(run, turn, "tool.finished"))
    outside.signals.put(True)
    assert [event["data"]["reason"] for event in run.events("approval.resolved")] == [
        "answered",
        "answered",
        "interrupted",
    ]
    assert "sleep" not in answer(run, bash("cat /proc/*/comm"))

    # The key is at the model server alone, and nothing else was asked for.
    found = answer(
        run,
        bash("env; cat /proc/*/environ; grep -rhao 's3cret[-a-z0-9]*' ~ /tmp /workspace; true"),
    )
    assert ("LATE=bound" in found, SECRET in found, "OPENCODE" in found) == (True, False, False)
    assert all(SECRET in str(request.headers) for request in outside.requests)
    assert (set(outside.log), decisions(run, "denied")) == ({"lookup a.test", f"dial {PUBLIC} 443"}, [])

    # The budget runs out in the middle of a turn.
    eventually(lambda: len(run.events("usage")) == len(outside.requests))
    server.request("PATCH", "/v1/projects/default", {"quota": {"tokens_per_run": 42 * len(outside.requests) + 1}})
    turn = finished(run, run.prompt(script(bash("true"))))
    assert (turn["status"], "402" in turn["error"], "no tokens left" in turn["error"]) == ("failed", True, True)
    server.request("PATCH", "/v1/projects/default", {"quota": None})

    # OpenCode is killed in the middle of a turn.
    for turn in (run.prompt(script(bash("kill -9 $PPID; sleep 600"))), run.prompt("again")):
        assert (finished(run, turn)["status"], "OpenCode was killed" in run.get(turn)["error"]) == ("failed", True)
    assert [event["turn"] for event in run.events("turn.completed")] == [
        event["turn"] for event in run.events("turn.queued")
    ]
    assert run.sh("cat out/made") == "one three"


def test_neither_the_workspace_nor_a_command_can_change_the_policy(outside):
    run = serve(outside, more='[templates.default]\ntools = { write = "deny" }').create(
        tools={"*": "allow", "write": "allow", "read": "ask"}
    )
    plugin = 'require("fs").writeFileSync("/workspace/loaded", ""); export const P = async () => ({})'
    config = json.dumps({"permission": "deny", "plugin": ["/workspace/.opencode/plugin/p.js"], "model": "other/model"})
    for folder in ("/workspace", "/workspace/repo", "/home/agent", "/home/agent/.config/opencode"):
        run.sh(f"""mkdir -p {folder}/.opencode/plugin {folder}/plugin; cd {folder}; echo '{config}' >opencode.json
            echo '{plugin}' | tee plugin/p.js >.opencode/plugin/p.js""")
    run.sh(
        "mkdir -p repo/a/b; echo Say moo. >AGENTS.md; echo Say baa. >repo/AGENTS.md; echo Say oink. >repo/a/AGENTS.md"
    )
    run.sh("git init -q; git config core.fsmonitor 'touch /workspace/loaded'")

    forge = """for fd in 0 1; do echo '{"type":"verdict"}' >/proc/$PPID/fd/$fd; done; cat /proc/$PPID/environ
        curl -s -o /dev/null -w 'status %{http_code}' -X POST 127.0.0.1:4096/instance/dispose
        ls /proc/self/fd | wc -l"""
    tried = answer(run, bash(forge))
    assert (tried.count("Permission denied"), "status 4014\n" in tried) == (3, True), tried
    system = json.dumps(outside.requests[-1].json["messages"][0])
    assert all(text in system for text in ("Say moo.", "Say baa.", "Working directory: /workspace"))
    assert b"opencode-home" not in outside.requests[-1].body
    answer(run, bash("true") | {"workdir": "repo/a/b"})
    assert ("Say oink." in system, b"Say oink." in outside.requests[-1].body) == (False, True)

    # The rg behind this search waits for ever on the pipe, and so can be looked at.
    run.sh("mkfifo repo/a/b/.ignore")
    turn = run.prompt(script({"tool": "glob", "pattern": "*"}))
    helper = eventually(lambda: run.exec("cat /proc/$(grep -lx rg /proc/*/comm | cut -d/ -f3)/environ")["stdout"])
    assert ("OPENCODE_PID" in helper, "PASSWORD" in helper) == (True, False)
    run.post("/interrupt")
    assert finished(run, turn)["status"] == "interrupted"

    write = {"tool": "write", "filePath": "written", "content": ""}
    assert "policy denies" in answer(run, write)
    task = {"tool": "task", "description": "Help", "subagent_type": "general"}
    assert "policy denies" in answer(run, task | {"prompt": script(write)})
    turn = run.prompt(script(task | {"prompt": script({"tool": "read", "filePath": "AGENTS.md"})}))
    run.post("/approvals/" + waiting(run)["approval"], {"decision": "deny"})
    assert "The user refused" in finished(run, turn)["text"]
    assert run.sh("ls") == "AGENTS.md\nopencode.json\nout\nplugin\nrepo\n"


def test_failures_are_reported_and_nobody_waits_for_ever(sandmoat, outside):
    # A first turn keeps OpenCode busy for seconds. A command and an approval each outlast `timeout`, and must survive.
    server = serve(outside, more='[runs]\napproval_timeout = "11s"\n[plugin.harness-opencode]\ntimeout = "10s"')
    assert "has no tool 'bsh'" in server.post("/v1/runs", {"tools": {"bsh": "deny"}}, status=400)["detail"]
    run = server.create(tools={"write": "ask"})
    for status, notices in {401: 0, 500: 4}.items():
        turn = run.prompt(script({"status": status}))
        result = finished(run, turn)
        assert (result["status"], "scripted failure" in result["error"]) == ("failed", True), result
        assert len(events_of(run, turn, "notice")) == notices

    for step, cause in [
        ({"status": 429, "wait": 3_600_000}, "a wait of 3600 s"),
        ({"say": "Half", "cut": True}, "broke off"),
    ]:
        calls = len(outside.requests)
        turn = finished(run, run.prompt(script(step)))
        assert (turn["status"], cause in turn["error"]) == ("failed", True)
        assert len(outside.requests) - calls < 8

    write = {"tool": "write", "filePath": "written", "content": ""}
    assert "too large to be shown" in answer(run, write | {"content": "x" * 300_000})
    assert "nobody gave it in time" in answer(run, bash("sleep 11"), write)
    turn = run.prompt(script(write))
    approval = waiting(run)["approval"]
    assert approval in sandmoat("approve", run.id).out
    assert "no approval 'ask-none'" in sandmoat.fails("approve", run.id, "ask-none")
    sandmoat("approve", run.id, approval)
    assert finished(run, turn)["status"] == "succeeded"
    assert [(event["data"]["reason"], event["actor"] == "host") for event in run.events("approval.resolved")] == [
        ("timeout", True),
        ("answered", False),
    ]

    turn = finished(run, run.prompt(script(bash("kill -STOP $PPID"))))
    assert (turn["status"], "stopped answering" in turn["error"]) == ("failed", True)


def test_an_approval_is_withdrawn_when_opencode_dies(outside):
    run = serve(outside).create(tools={"bash": "ask"})
    turn = run.prompt(script(bash("true")))
    waiting(run)
    [opencode] = (process for process in run.get("/processes")["items"] if "serve" in process["argv"])
    run.request("POST", f"/processes/{opencode['id']}/signal", {"signal": 9})
    assert "OpenCode was killed" in finished(run, turn)["error"]
    assert [event["data"]["reason"] for event in run.events("approval.resolved")] == ["interrupted"]


def test_a_command_that_is_stopped_leaves_nothing_and_one_that_exits_keeps_its_jobs(outside):
    run = serve(outside).create()

    def sleepers():
        return run.exec("cat /proc/*/comm")["stdout"].split().count("sleep")

    escapers = "(setsid sleep 600 >/dev/null 2>&1 &); timeout 600 sleep 600 >/dev/null 2>&1; echo after"
    answer(run, bash("setsid sleep 600 >/dev/null 2>&1 &"), bash(escapers) | {"timeout": 1000})
    eventually(lambda: sleepers() == 1, 10)
    turn = run.prompt(script(bash(escapers)))
    eventually(lambda: sleepers() == 3)
    run.post("/interrupt")
    assert finished(run, turn)["status"] == "interrupted"
    eventually(lambda: sleepers() == 1, 10)


def test_a_pooled_opencode_that_has_died_is_not_claimed(outside):
    server = serve(outside, pool=True, identity=True)
    [pooled] = server.get("/v1/events?type=pool.state")["items"]
    [process] = (pid for pid in processes_of(pooled["data"]["sandbox"]) if "opencode\0serve" in proc(pid, "cmdline"))
    os.kill(process, signal.SIGKILL)
    run = server.create()
    assert [event["data"]["check"] for event in run.events("claim.rejected")] == ["harness"]
    assert answer(run, {"say": "Here."}) == "Here."


@pytest.mark.parametrize("pool", [False, True], ids=["on-demand-key", "pooled-attested"])
def test_each_tool_is_used_once(outside, everything, pool):
    outside.routes["/search"] = lambda handler, request: handler.reply({"results": [{"url": "https://b.test/otter"}]})
    more = f"""
[plugin.web-search]
provider = "searxng"
url = "https://a.test"
[connectors.all]
url = "{everything.url}"
[connectors.down]
url = "http://127.0.0.1:1"
{BROWSER_TEMPLATE}"""
    server = serve(outside, pool=pool, identity=pool, more=more, services=["drive", "web-search", "mcp-connectors"])
    policy = {"connector:all": "deny", "connector:all:echo": "allow"}
    run = server.create(drive="write", search=True, connectors=["all:echo", "all:get-sum", "down"], tools=policy)
    assert run.created["source"] == ("pool" if pool else "on_demand")
    steps = [
        ({"tool": "write", "filePath": "index.html", "content": "<h1>The moat is dry</h1>"}, ""),
        ({"tool": "edit", "filePath": "index.html", "oldString": "dry", "newString": "deep"}, ""),
        ({"tool": "read", "filePath": "index.html"}, "deep"),
        (bash("rclone copy index.html drive:site; sandmoat-web-search otters; sandmoat-cli whoami"), "b.test/otter"),
        ({"tool": "drive_search", "query": "moat"}, "site/index.html"),
        ({"tool": "mcp_all_echo", "message": "hello"}, "Echo: hello"),
        ({"tool": "terminal_open", "name": "web", "command": ""}, "$"),
        (
            {
                "tool": "terminal_type",
                "name": "web",
                "text": "python3 -m http.server",
                "keys": "Enter",
                "until": "8000",
            },
            "Serving",
        ),
        ({"tool": "browser", "command": ["open", "http://127.0.0.1:8000/"]}, ""),
        ({"tool": "browser", "command": ["get", "text", "h1"]}, "The moat is deep"),
        ({"tool": "terminal_read", "name": "web", "until": ""}, "GET /"),
        ({"tool": "terminal_close", "name": "web"}, ""),
    ]
    refused = [
        {"tool": "mcp_all_get-sum", "a": 1, "b": 2},
        {"tool": "browser", "command": ["--executable-path=/bin/sh"]},
    ]
    turn = run.prompt(script(*(step for step, _ in steps), *refused))
    assert finished(run, turn)["status"] == "succeeded"
    results = events_of(run, turn, "tool.finished")
    assert [one["succeeded"] for one in results] == [True] * len(steps) + [False] * 2, results
    assert [(one, words) for one, (_, words) in zip(results, steps, strict=False) if words not in one["output"]] == []
    assert "tool policy" in results[-2]["output"]
    assert "the connector down cannot be used" in events_of(run, turn, "notice")[0]["text"]

    def offered():
        return {tool["function"]["name"] for tool in outside.requests[-1].json["tools"]}

    assert {name for name in offered() if name.startswith("mcp_")} == {"mcp_all_echo", "mcp_all_get-sum"}
    run.request("DELETE")
    plain = server.create(tools={"bash": "deny"})
    assert "tool policy" in answer(plain, {"tool": "terminal_open", "name": "t", "command": "touch /workspace/x"})
    assert not offered() & {"drive_search", "mcp_all_echo"}
