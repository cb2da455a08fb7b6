"""`drain`, alone and among replicas."""

import json
import re
import signal

from support import ROOT, Run, eventually


def start_drain(sandmoat, server, *flags):
    draining = sandmoat.start("drain", *flags)
    eventually(lambda: server.get("/v1/drain")["draining"])
    return draining


def test_a_drain_refuses_new_runs_and_returns_when_the_last_has_ended(sandmoat):
    server = sandmoat.serve("warm_pool = { enabled = true, size = 1 }")
    run = server.create()
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"])
    draining = start_drain(sandmoat, server, "--json")

    assert "draining" in sandmoat.fails("create")
    assert server.request("POST", "/v1/runs", {}, status=503).headers["Retry-After"] == "1"
    server.get("/readyz", status=503)
    server.get("/readyz?ignore_drain=true")
    eventually(lambda: [path.name for path in sandmoat.state.glob("sandboxes/*")] == [run.sandbox])
    assert run.sh("echo still at work") == "still at work\n"
    assert draining.poll() is None

    run.request("DELETE")
    out, _ = draining.communicate(timeout=60)
    assert (draining.returncode, json.loads(out)["ended"]) == (0, [])
    assert (run.get()["state"], run.get()["end_reason"]) == ("deleted", "requested")
    assert list(sandmoat.state.glob("sandboxes/*")) == []
    [event] = eventually(lambda: server.get("/v1/events?type=drain.started")["items"])
    assert (event["actor"], event["data"]["timeout"]) == (run.created["created_by"], 600)


def test_the_server_keeps_the_timeout_and_ends_the_rest(sandmoat, server, run):
    waiting = start_drain(sandmoat, server, "--timeout", "1h")
    waiting.kill()
    run.spawn("sleep 600")
    server.post("/v1/drain", {"timeout": 0.1})
    assert run.reaches("deleted")["end_reason"] == "drained"
    assert f"ended at the timeout: {run.id}" in sandmoat("drain").err


def test_a_cancelled_drain_ends_nothing_and_the_pool_fills_again(sandmoat):
    server = sandmoat.serve("warm_pool = { enabled = true, size = 1 }")
    run = server.create()
    draining = start_drain(sandmoat, server)
    once = {"Idempotency-Key": "once"}
    server.post("/v1/runs", {}, headers=once, status=503)
    draining.stderr.readline()
    sandmoat("drain", "--cancel")
    assert b"the drain was cancelled" in draining.communicate(timeout=60)[1] and draining.returncode == 125
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"])
    assert server.post("/v1/runs", {}, headers=once, status=201)["source"] == "pool"
    assert server.answers() and run.get()["end_reason"] is None
    eventually(lambda: server.get("/v1/events?type=drain.cancelled")["items"])


def test_a_repeated_request_still_learns_of_the_run_that_it_made(server):
    once = {"Idempotency-Key": "once"}
    made = server.post("/v1/runs", {}, headers=once)
    server.post("/v1/drain")
    assert server.post("/v1/runs", {}, headers=once)["id"] == made["id"]


def test_new_runs_go_to_a_replica_that_is_not_draining(sandmoat):
    sandmoat.env["SANDMOAT_PEER_ADDRESS"] = "127.0.0.1:0"
    first, second, third = sandmoat.serve(), sandmoat.serve(), sandmoat.serve()
    first.post("/v1/drain")
    second.post("/v1/drain")
    runs = [Run(first, first.post("/v1/runs", {"task": "t"}, headers={"Idempotency-Key": key})) for key in "abcd"]
    runs.append(first.create(task="t"))
    assert [server.get("/v1/drain")["runs_left"] for server in (first, second, third)] == [0, 0, 5]
    assert {(run.created["task"], run.sh("echo hello")) for run in runs} == {("t", "hello\n")}
    assert "no template" in first.post("/v1/runs", {"template": "absent"}, status=400)["detail"]

    first.stop()
    assert Run(second, runs[0].created).sh("echo on") == "on\n"
    third.post("/v1/drain")
    assert "draining" in second.post("/v1/runs", {}, headers={"Idempotency-Key": "e"}, status=503)["detail"]


def test_a_server_can_drain_when_it_is_told_to_stop(sandmoat):
    server = sandmoat.serve(None, "--drain", "1h")
    finishing, staying = server.create(), server.create()
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: not server.answers())
    assert finishing.sh("echo still at work") == "still at work\n"
    finishing.request("DELETE")
    server.post("/v1/drain", {"timeout": 0.2})
    assert server.process.wait(60) == 0
    assert [sandmoat.json("show", run.id)["end_reason"] for run in (finishing, staying)] == ["requested", "drained"]


def test_the_packaged_service_has_time_to_drain_and_then_to_save():
    unit = (ROOT / "deploy/debian/sandmoat.service").read_text()
    assert "serve --drain ${DRAIN_TIMEOUT}" in unit
    drain, stop = (int(re.search(rf"{key}=(\d+)m", unit)[1]) for key in ("DRAIN_TIMEOUT", "TimeoutStopSec"))
    assert stop >= drain + 10


def test_a_wrong_call_drains_nothing(sandmoat):
    assert "no server is running" in sandmoat.fails("drain")
    assert "`--drain` must be a duration" in sandmoat.fails("serve", "--drain", "soon")
    server = sandmoat.serve()
    assert "`--timeout` must be from" in sandmoat.fails("drain", "--timeout", "49h")
    assert "cannot go with" in sandmoat.fails("drain", "--timeout", "1s", "--cancel")
    server.post("/v1/drain", {"timeout": -1}, status=400)
    assert server.answers()
