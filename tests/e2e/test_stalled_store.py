"""Stopping never waits for the store, and is recorded once the store is back. The timeouts are the defaults."""

import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

import pytest
from support import FIXTURES, eventually, guest_of, proc, processes_of
from test_strain import frozen, locked

# A store's timeout is 30 s. The core's simulation, whose clock no load can slow, checks the promise of one second.
PROMPTLY = 4


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def stall(request, sandmoat):
    """Makes a context in which SQLite is write-locked, or PostgreSQL answers nothing."""
    if request.param == "sqlite":
        return lambda: locked(sandmoat)
    return lambda: frozen(request.getfixturevalue("postgres"))


@contextmanager
def promptly(what):
    began = time.monotonic()
    yield
    taken = time.monotonic() - began
    print(f"{what}: {taken:.2f} s")
    assert taken < PROMPTLY, what


def sleeps(run):
    return any(proc(pid, "cmdline").startswith("sleep\0") for pid in processes_of(run.sandbox))


def stops(run):
    eventually(lambda: not sleeps(run), PROMPTLY)


def with_a_key():
    """The clients send one with every POST."""
    return {"headers": {"Idempotency-Key": str(uuid.uuid4())}}


def types(run, prefix):
    return [event["type"] for event in run.events() if event["type"].startswith(prefix)]


def test_a_deadline_kills_on_time(sandmoat, stall):
    run = sandmoat.serve().create()
    run.spawn("sleep 600")
    eventually(lambda: sleeps(run))
    deadline = datetime.fromisoformat(run.request("PATCH", body={"limits": {"deadline": "2s"}}).json["expires_at"])
    with stall():
        eventually(lambda: not sleeps(run), 2 + PROMPTLY)
        print(f"the kill after the deadline: {time.time() - deadline.timestamp():.2f} s")
    assert run.reaches("revoked")["end_reason"] == "deadline"
    assert eventually(lambda: run.events("command.finished"))[0]["data"]["exit_code"] == 137


def test_ending_a_run_kills_it_and_closes_its_connections(outside, stall):
    def hold_open(handler, request):
        outside.signals.put("open")
        outside.signals.put(handler.rfile.read())

    outside.routes["/"] = hold_open
    server = outside.serve()
    run = server.create(allow=["a.test"])
    run.spawn("curl -s http://a.test/ & sleep 600")
    assert outside.signals.get(timeout=30) == "open"
    eventually(lambda: sleeps(run))
    with ThreadPoolExecutor() as threads, stall():
        # These wait for the store, and must keep nothing else waiting.
        threads.submit(server.open, "POST", run.path + "/exec", {"argv": ["true"]})
        threads.submit(server.open, "POST", run.path + "/prompts", {"text": "true"})
        threads.submit(server.open, "PATCH", run.path, {"limits": {"deadline": "2h"}})
        time.sleep(0.2)
        with promptly("/metrics"):
            assert b'sandmoat_runs{state="ready"} 1' in server.request("GET", "/metrics").body
        with promptly("DELETE"):
            answer = run.request("DELETE").json
            stops(run)
            assert outside.signals.get(timeout=PROMPTLY) == b""
        assert (answer["state"], answer["end_reason"]) == ("ready", "requested")
    assert run.reaches("deleted")["end_reason"] == "requested"
    assert run.states()[-2:] == ["revoked", "deleted"]
    assert len(run.events("command.started")) == len(run.events("command.finished"))
    assert len(run.events("turn.queued")) == len(run.events("turn.completed"))


def test_ending_a_run_kills_it_even_if_its_guest_does_not_answer(sandmoat):
    run = sandmoat.serve().create()
    run.spawn("sleep 600")
    eventually(lambda: sleeps(run))
    os.kill(guest_of(run.sandbox), signal.SIGSTOP)
    with locked(sandmoat), promptly("DELETE"):
        run.request("DELETE")
        stops(run)
    run.reaches("deleted")


def test_an_interrupt_stops_a_turn_whose_output_waits_for_the_store(sandmoat, stall):
    server = sandmoat.serve()
    run = server.create()
    turn = run.prompt("sleep 600 & while :; do echo more; python3 -c pass; done")
    eventually(lambda: sleeps(run) and run.events("message.delta"))
    with ThreadPoolExecutor() as threads, stall():
        threads.submit(server.open, "POST", run.path + "/prompts", {"text": "true"})
        time.sleep(0.3)
        with promptly("the interrupt"):
            assert "/turns/" + run.post("/interrupt", **with_a_key())["turn"] == turn
            stops(run)
    done = run.get(turn + "?wait=true")
    assert done["status"] == "interrupted" and done["text"].startswith("more\n")
    events = [event for event in run.events() if "/turns/" + (event["turn"] or "") == turn]
    assert [event["type"] for event in events if event["type"].startswith("turn.")] == [
        "turn.queued",
        "turn.started",
        "turn.interrupt_requested",
        "turn.completed",
    ]
    assert "".join(event["data"]["text"] for event in events if event["type"] == "message.delta") == done["text"]


def test_a_denial_acts_at_once_and_an_approval_waits_for_its_record(sandmoat, stall):
    server = sandmoat.serve(
        f'[templates.default]\nharness = "{FIXTURES}/harness-http.so"\n[plugin.harness-http]\nport = 4096'
    )
    denied, allowed = runs = [server.create(tools={"get": "ask"}) for _ in range(2)]
    allowed.request("PUT", "/files/page", b"before its record")
    turns = [run.prompt("/page") for run in runs]
    asked = [eventually(lambda run=run: run.events("approval.requested"))[0]["data"]["approval"] for run in runs]
    edit = allowed.spawn("read line; printf 'after its record' >page")
    with stall():
        with promptly("the denial"):
            assert denied.post(f"/approvals/{asked[0]}", {"decision": "deny"}, **with_a_key())["decision"] == "deny"
        allowed.post(f"/approvals/{asked[1]}", {"decision": "allow"})
        allowed.request("DELETE", edit + "/stdin")
        eventually(lambda: not allowed.get(edit)["running"])
    assert "refused" in denied.get(turns[0] + "?wait=true")["error"]
    assert allowed.get(turns[1] + "?wait=true")["text"] == "after its record"
    assert [types(run, "approval.") for run in runs] == [["approval.requested", "approval.resolved"]] * 2


def test_signals_kills_and_timeouts_act_and_are_recorded_in_order(sandmoat, stall):
    server = sandmoat.serve()
    signalled, killed, timed = runs = [server.create() for _ in range(3)]
    process = signalled.spawn("exec sleep 600")
    killed.spawn("sleep 600")
    eventually(lambda: sleeps(signalled) and sleeps(killed))
    timed.spawn("sleep 600", timeout="2s")
    with stall():
        with promptly("a signal"):
            signalled.request("POST", process + "/signal", {"signal": "CONT"}, **with_a_key())
        with promptly("a second signal"):
            signalled.request("POST", process + "/signal", {"signal": "TERM"}, **with_a_key())
            stops(signalled)
        with promptly("killing the processes"):
            killed.request("DELETE", "/processes")
            stops(killed)
        stops(timed)
    eventually(lambda: all(run.events("command.finished") for run in runs))
    eventually(lambda: len(signalled.events("command.signalled")) == 2 and killed.events("command.signalled"))
    assert [event["data"]["signal"] for event in signalled.events("command.signalled")] == [18, 15]
    assert timed.events("command.finished")[0]["data"]["timed_out"]


def test_stopping_a_server_kills_its_runs_at_once(sandmoat, stall):
    server = sandmoat.serve()
    run = server.create()
    run.spawn("sleep 600")
    eventually(lambda: sleeps(run))
    with stall():
        server.process.terminate()
        stops(run)
    assert server.process.wait(60) == 0
    assert sandmoat.serve().get(run.path)["end_reason"] == "host_stopped"
