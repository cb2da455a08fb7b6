"""Credentials that callers and agents write into commands reach neither the store nor the log."""

import base64
import json
import os
import pty

from support import FIXTURES, eventually

SECRET = "hunter2hunter2"
ASKING_HARNESS = f'templates.default.harness = "{FIXTURES}/template-harness.so"\n'


def stored(sandmoat):
    return b"".join(path.read_bytes() for path in sandmoat.state.glob("sandmoat.db*")).decode(errors="replace")


def test_secrets_among_arguments_are_masked_and_the_command_gets_them(sandmoat):
    server = sandmoat.serve(None, "--log-level", "debug")
    run = server.create()
    forms = ["Authorization: Bearer %", "https://u:%@a.test/", "-u", "user:%", "--password", "%", "--token=%"]
    forms += ["X-Api-Key: %", "https://a.test/?access_token=%&page=2", "cd /; API_KEY=% ./deploy"]

    def filled(secret):
        return [form.replace("%", secret) for form in forms]

    write = ["sh", "-c", 'echo "$*" >got', "sh"]
    process = run.post("/processes", {"argv": write + filled(SECRET)}, headers={"Idempotency-Key": "once"})
    run.get(f"/processes/{process['id']}?wait=true")
    assert process["argv"] == run.get("/processes")["items"][0]["argv"] == write + filled("***")
    assert run.events("command.started")[0]["data"]["argv"] == write + filled("***")
    assert run.request("GET", "/files/got").body.decode() == " ".join(filled(SECRET)) + "\n"

    # Only 4 KiB of a command are kept, and this one's `@` lies beyond them.
    cut = run.post("/processes", {"argv": ["true", f"https://u:{SECRET * 400}@a.test"]})
    assert cut["argv"] == ["true", "https://u:***@a.test"]
    server.stop()
    assert "--token=***" in server.log and SECRET not in server.log + stored(sandmoat)


def test_an_answer_that_is_kept_for_a_repeat_cannot_be_read_in_the_store(sandmoat):
    server = sandmoat.serve()
    path = server.create(env={"TOKEN": SECRET}).path + "/exec"
    # The three lengths give each padding of base64.
    bodies = [{"argv": ["sh", "-c", f"printf $TOKEN{'.' * dots}"]} for dots in range(3)]
    bodies.append(bodies[0] | {"encoding": "base64"})
    bodies.append({"argv": [f"git clone https://u:{SECRET}@a.test"]})  # The error repeats it.

    def answers():
        return [server.post(path, body, headers={"Idempotency-Key": f"k{n}"}) for n, body in enumerate(bodies)]

    first = answers()
    encoded = base64.b64encode(SECRET.encode()).decode()
    assert [one["stdout"] for one in first] == [SECRET, SECRET + ".", SECRET + "..", encoded, ""]
    server.stop()
    assert SECRET not in stored(sandmoat) and encoded not in stored(sandmoat)
    server = sandmoat.serve()
    assert answers() == first


def test_an_embedded_run_masks_them_too(sandmoat):
    sandmoat("run", "--", "true", "-H", f"Authorization: Bearer {SECRET}")
    assert "Bearer ***" in stored(sandmoat) and SECRET not in stored(sandmoat)


def test_prompts_and_tool_calls_are_stored_masked_and_approved_whole(sandmoat):
    server = sandmoat.serve(ASKING_HARNESS)
    run = server.create(tools={"bash": "ask"})
    script = f"TOKEN={SECRET}; echo ${{#TOKEN}}"
    turn = run.prompt(script)
    [asked] = [event["data"] for event in eventually(lambda: run.events("approval.requested"))]
    assert asked["masked"] and "TOKEN=***;" in asked["input"]
    target = f"/approvals/{asked['approval']}"
    assert "masked" in run.post(target, {"decision": "allow"}, status=409)["detail"]

    assert script in run.get("/approvals")["items"][0]["input"]
    run.post(target, {"decision": "allow"})
    result = run.get(turn + "?wait=true")
    assert (result["text"], result["prompt"]) == (f"{len(SECRET)}\n", script.replace(SECRET, "***"))
    server.stop()
    assert SECRET not in stored(sandmoat)


def test_an_agent_cannot_hide_a_command_from_the_person_at_the_terminal(sandmoat):
    sandmoat.configure(ASKING_HARNESS)
    ours, theirs = pty.openpty()
    script = "PASSWORD='touch hidden'; $PASSWORD"
    agent = sandmoat.start("agent", "--tool", "bash=ask", script, stdin=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "r+b", 0) as terminal:
        shown = b""
        while b"Allow this" not in shown:
            shown += terminal.read(4096)
        terminal.write(b"y\n")
        assert agent.wait(60) == 0
    assert script.encode() in shown


def test_the_default_log_has_no_arguments_prompts_or_text(sandmoat):
    server = sandmoat.serve(ASKING_HARNESS, "--log-format", "json")
    run = server.create(tools={"bash": "ask"})
    run.sh("echo private")
    for decision in ({"decision": "allow"}, {"decision": "allow", "message": "private"}):
        turn = run.prompt("echo private")
        [asked] = eventually(lambda: run.get("/approvals")["items"])
        run.post(f"/approvals/{asked['approval']}", decision)
        assert run.get(turn + "?wait=true")["text"] == "private\n"
    server.stop()
    logged = {json.loads(line).get("type") for line in server.log.splitlines()}
    assert logged >= {"command.started", "turn.queued", "tool.started", "tool.finished", "message", "turn.completed"}
    assert "private" not in server.log
