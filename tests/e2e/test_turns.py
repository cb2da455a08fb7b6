"""Prompts, through the shell harness and through one that lives behind a port."""

import signal

import pytest
from support import FIXTURES, commands_in, eventually

pytestmark = pytest.mark.any_store


def test_a_run_goes_through_its_turns_in_order(server):
    run = server.create(env={"NAME": "moat"})
    turns = [
        run.prompt(script)
        for script in ("sleep 0.2; echo hello $NAME >note", "cat\ncat note; echo oops >&2; exit 3", "echo end")
    ]
    results = [run.get(turn + "?wait=true") for turn in turns]
    assert [(t["status"], t["exit_code"], t["text"]) for t in results] == [
        ("succeeded", 0, ""),
        ("failed", 3, "hello moat\noops\n"),
        ("succeeded", 0, "end\n"),
    ]
    assert run.states() == run.states_until_ready + ["running", "idle"] * 3
    last = [(event["type"], event["origin"]) for event in run.events() if event["turn"] == results[2]["id"]]
    assert last == [
        ("turn.queued", "host"),
        ("turn.started", "host"),
        ("message.delta", "sandbox"),
        ("message", "sandbox"),
        ("turn.completed", "sandbox"),
    ]
    run.request("DELETE")
    run.reaches("deleted")
    assert run.get(turns[1]) == results[1]


def test_an_interrupt_stops_one_turn_and_the_queue_goes_on(run):
    stuck, skipped, after = run.prompt("echo begun; sleep 600"), run.prompt("touch skipped"), run.prompt("ls")
    eventually(lambda: run.events("message.delta"))
    run.post("/interrupt", {"turn": skipped.removeprefix("/turns/")})
    assert "/turns/" + run.post("/interrupt")["turn"] == stuck
    assert run.get(after + "?wait=true")["text"] == "out\n"
    assert [(run.get(turn)["status"], run.get(turn)["text"]) for turn in (stuck, skipped)] == [
        ("interrupted", "begun\n"),
        ("interrupted", ""),
    ]
    eventually(lambda: not commands_in(run.sandbox))
    eventually(lambda: run.post("/interrupt") == {"turn": None})


def test_ending_a_run_completes_each_turn_once(run):
    turns = [run.prompt("sleep 600") for _ in range(3)]
    run.reaches("running")
    run.request("DELETE")
    run.reaches("deleted")
    assert ["/turns/" + event["turn"] for event in run.events("turn.completed")] == turns
    assert {run.get(turn)["status"] for turn in turns} == {"interrupted"}
    assert run.events()[-1]["data"]["state"] == "deleted"


def test_a_flood_of_output_and_a_long_prompt_are_bounded(run):
    flood = run.get(run.prompt("yes | head -c 100M; echo end") + "?wait=true")
    assert (flood["status"], flood["truncated"], flood["text"][-4:]) == ("succeeded", True, "end\n")
    assert run.get(run.prompt("#" * 1_000_000 + "\necho read") + "?wait=true")["text"] == "read\n"
    run.post("/prompts", {"text": "#" * 1_100_000}, status=413)


def test_the_prompt_command(sandmoat, run):
    assert sandmoat("prompt", run.id, r"printf 'a\033[2Jb\n'").out == "a\\x1B[2Jb\n"
    assert "status 4" in sandmoat("prompt", run.id, "-", input=b"exit 4", status=4).err
    assert sandmoat.json("prompt", run.id, "echo hi")["text"] == "hi\n"
    waiting = sandmoat.start("prompt", run.id, "echo begun; sleep 600")
    waiting.stdout.readline()
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(60) == 130
    assert run.events("turn.completed")[-1]["data"]["status"] == "interrupted"


def test_a_strangers_harness_behind_a_port(sandmoat):
    server = sandmoat.serve(
        f'[templates.web]\nharness = "{FIXTURES}/harness-http.so"\n[plugin.harness-http]\nport = 4096'
    )
    run = server.create(template="web")
    run.request("PUT", "/files/page", "é!".encode())
    assert run.get(run.prompt("/page") + "?wait=true")["text"] == "é!"
    assert [event["data"]["text"] for event in run.events("message.delta")] == ["é", "!"]
    assert [event["data"]["tool"] for event in run.events("tool.started")] == ["get"]
    assert b"sandmoat_fixture_harnesses_total 1" in server.request("GET", "/metrics").body

    run.sh("kill -9 -1")
    failed = eventually(lambda: (turn := run.get(run.prompt("/page") + "?wait=true"))["status"] == "failed" and turn)
    assert failed["error"]
