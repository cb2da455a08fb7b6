"""The worker, on a real Temporal server. Workflows are driven by Temporal's own command line."""

import json
import socket
import subprocess
import sys
import uuid

import pytest
from flaky import Flaky
from scripted_model import bash, script
from support import BUILD, Run, eventually
from test_opencode import serve


class Temporal:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.env = {"HOME": str(folder), "TEMPORAL_ADDRESS": f"127.0.0.1:{port}"}
        self.program = BUILD / "temporal/bin/temporal"
        command = f"server start-dev --headless --ip 127.0.0.1 --port {port} --log-level never".split()
        self.process = subprocess.Popen([self.program, *command], env=self.env, stdout=subprocess.DEVNULL)

    def __call__(self, *arguments):
        done = subprocess.run([self.program, *arguments, "-o", "json"], env=self.env, capture_output=True, timeout=120)
        return json.loads(done.stdout or "{}")


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    server = Temporal(tmp_path_factory.mktemp("temporal"))
    try:
        eventually(lambda: server("operator", "namespace", "describe", "-n", "default"), 60)
        yield server
    finally:
        server.process.kill()
        server.process.wait()


class Task:
    """One workflow, on a queue of its own."""

    def __init__(self, temporal, sandmoat, server, url=None, **task):
        self.temporal, self.sandmoat, self.server = temporal, sandmoat, server
        self.id = str(uuid.uuid4())
        self.env = temporal.env | {"SANDMOAT_URL": url or server.url, "SANDMOAT_API_KEY": server.key}
        self.start_worker()
        self.call("start", "--type", "sandmoat.task", "--task-queue", self.id, "--input", json.dumps(task))

    def start_worker(self):
        command = [f"{sys.prefix}/bin/sandmoat-temporal-worker", "--task-queue", self.id]
        self.worker = subprocess.Popen(command, env=self.env)
        self.sandmoat.started.append(self.worker)

    def call(self, command, *arguments):
        return self.temporal("workflow", command, "--workflow-id", self.id, *arguments)

    def signal(self, name, *value):
        self.call("signal", "--name", name, *[word for one in value for word in ("--input", json.dumps(one))])

    def status(self):
        return self.call("query", "--name", "status")["queryResult"][0]

    def run(self):
        [only] = eventually(lambda: self.server.get("/v1/runs")["items"])
        return Run(self.server, only)


def test_a_worker_killed_in_a_turn_resumes_in_the_same_sandbox_and_repeats_no_prompt(temporal, sandmoat, server):
    first = "echo first >>log; until [ -e go ]; do sleep 0.05; done"
    task = Task(temporal, sandmoat, server, prompt=first, before=["echo before >>log"], after=["cat log"], linger=600)
    run = task.run()
    eventually(lambda: run.events("turn.started"))
    task.worker.kill()
    task.signal("prompt", "echo second >>log")
    task.signal("finish")
    run.request("PUT", "/files/go", b"")
    task.start_worker()

    result = task.call("result")["result"]
    assert (result["run"], result["turns"]) == (run.id, ["succeeded"] * 2)
    assert result["after"][0]["stdout"] == "before\nfirst\nsecond\n" and len(run.events("turn.queued")) == 2
    assert task.run().created["end_reason"] == "requested"
    assert '"attempt": 2' in json.dumps(task.call("show")), "Temporal did try the activity again"


def test_a_worker_killed_before_it_learns_of_its_run_makes_no_second(temporal, sandmoat, server):
    with Flaky(server) as relay:
        for _ in range(1000):
            relay.cut(b"POST /v1/runs ")
        task = Task(temporal, sandmoat, server, relay.url, prompt="echo hello")
        run = task.run()
        task.worker.kill()
        task.worker.wait()
        relay.cuts.clear()
        task.start_worker()
        result = task.call("result")["result"]
    assert (result["run"], result["last"]["text"], task.run().created["end_reason"]) == (run.id, "hello\n", "requested")


def test_approvals_come_as_signals_and_a_wrong_signal_harms_nothing(temporal, outside):
    steps = script(bash("touch yes"), bash("touch no"), {"say": "Done."})
    task = Task(temporal, outside.sandmoat, serve(outside), prompt=steps, run={"tools": {"bash": "ask"}}, after=["ls"])

    def asked(command):
        waiting = (task.status()["last"] or {}).get("approvals") or []
        return next((one["approval"] for one in waiting if command in one["input"]), None)

    approval = eventually(lambda: asked("touch yes"), 120)
    task.signal("answer", {"approval": approval, "allow": "no"})
    task.signal("answer", {"approval": "none-such", "allow": True})
    task.signal("prompt", 7)
    task.signal("answer", {"approval": approval, "allow": True})
    task.signal("answer", {"approval": eventually(lambda: asked("touch no"), 120), "allow": False})
    result = task.call("result")["result"]
    assert (result["last"]["text"], result["after"][0]["stdout"], len(result["problems"])) == ("Done.", "out\nyes\n", 3)


@pytest.mark.parametrize("ending", ["CANCELED", "FAILED"])
def test_it_always_tears_down(temporal, sandmoat, server, ending):
    task = Task(temporal, sandmoat, server, prompt="sleep 600", before=["exit 3"] * (ending == "FAILED"))
    run = task.run()
    if ending == "CANCELED":
        eventually(lambda: run.events("turn.started"))
        task.call("cancel")
    assert (task.call("result")["status"], run.get()["end_reason"]) == (ending, "requested")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [({"befor": []}, "no other keys"), ({"run": {"template": "absent"}}, "absent"), ({"run": {"self": 1}}, "`self`")],
)
def test_a_wrong_task_fails_at_once_with_its_cause(temporal, sandmoat, server, wrong, cause):
    result = Task(temporal, sandmoat, server, prompt="true", **wrong).call("result")
    assert result["status"] == "FAILED" and cause in json.dumps(result)
    assert server.get("/v1/runs")["items"] == []
