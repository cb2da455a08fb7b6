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

    def __init__(self, temporal, sandmoat, server, url=None, key=None, flags=(), **task):
        self.temporal, self.sandmoat, self.server = temporal, sandmoat, server
        self.id = str(uuid.uuid4())
        self.env = temporal.env | {"SANDMOAT_URL": url or server.url, "SANDMOAT_API_KEY": key or server.key}
        self.start_worker()
        self.call("start", "--type", "sandmoat.task", "--task-queue", self.id, *self.input(task), *flags)

    def input(self, value):
        (file := self.sandmoat.folder / "input.json").write_text(json.dumps(value, ensure_ascii=False))
        return "--input-file", file

    def start_worker(self):
        command = [f"{sys.prefix}/bin/sandmoat-temporal-worker", "--task-queue", self.id]
        log = self.sandmoat.folder / f"worker-{len(self.sandmoat.started)}.log"
        with log.open("w") as file:
            self.worker = subprocess.Popen(command, env=self.env, stderr=file)
        self.sandmoat.started.append(self.worker)
        eventually(lambda: "working on" in log.read_text() or self.worker.poll() is not None, 120)
        assert self.worker.poll() is None, log.read_text()

    def call(self, command, *arguments):
        return self.temporal("workflow", command, "--workflow-id", self.id, *arguments)

    def signal(self, name, *value):
        self.call("signal", "--name", name, *[word for one in value for word in self.input(one)])

    def result(self):
        return self.call("result")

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

    result = task.result()["result"]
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
        result = task.result()["result"]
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
    result = task.result()["result"]
    assert (result["last"]["text"], result["after"][0]["stdout"], len(result["problems"])) == ("Done.", "out\nyes\n", 3)


@pytest.mark.parametrize("ending", ["CANCELED", "FAILED"])
def test_it_always_tears_down(temporal, sandmoat, server, ending):
    task = Task(temporal, sandmoat, server, prompt="sleep 600", before=["exit 3"] * (ending == "FAILED"))
    run = task.run()
    if ending == "CANCELED":
        eventually(lambda: run.events("turn.started"))
        task.call("cancel")
    assert (task.result()["status"], run.get()["end_reason"]) == (ending, "requested")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"befor": []}, "no other keys"),
        ({"run": {"template": "absent"}}, "absent"),
        ({"run": {"self": 1}}, "`self`"),
        ({"prompt": "я" * 600_000}, "1048576 bytes"),
        ({"after": ["#" * 200_000]}, "a script"),
    ],
)
def test_a_wrong_task_fails_at_once_with_its_cause(temporal, sandmoat, server, wrong, cause):
    result = Task(temporal, sandmoat, server, **{"prompt": "true"} | wrong).result()
    assert result["status"] == "FAILED" and cause in json.dumps(result)
    assert server.get("/v1/runs")["items"] == []


def test_a_run_that_can_never_fit_its_quota_fails_with_the_cause(temporal, sandmoat):
    server = sandmoat.serve('[projects.default]\nquota = { memory = "256MiB" }')
    task = Task(temporal, sandmoat, server, prompt="true", run={"limits": {"memory": "512MiB"}})
    result = task.result()
    assert result["status"] == "FAILED" and "quota of `memory`" in json.dumps(result)


@pytest.mark.parametrize("ending", ["COMPLETED", "CANCELED"])
def test_a_task_that_waits_for_room_says_why_and_can_be_cancelled(temporal, sandmoat, ending):
    server = sandmoat.serve("[projects.default]\nquota = { runs = 1 }")
    other = server.create()
    task = Task(temporal, sandmoat, server, prompt="true")
    assert "quota of `runs`" in eventually(lambda: task.status().get("waiting"))
    if ending == "CANCELED":
        task.call("cancel")
    else:
        other.request("DELETE")
    assert task.result()["status"] == ending and task.status()["run"] != other.id
    assert len(server.get("/v1/runs")["items"]) == (1 if ending == "CANCELED" else 2)
    assert task.call("describe").get("pendingChildren", []) == [], "nothing is left that could make a run later"


def test_large_text_in_any_alphabet_goes_through(temporal, sandmoat, server):
    prompt = "echo ran #" + "я" * 400_000
    task = Task(temporal, sandmoat, server, prompt=prompt, linger=600)
    run = task.run()
    eventually(lambda: run.events("turn.queued"))
    task.signal("answer", {"approval": "a", "allow": False, "message": prompt})
    task.signal("prompt", prompt)
    task.signal("finish")
    result = task.result()["result"]
    assert [event["data"]["prompt"] == prompt for event in run.events("turn.queued")] == [True, True]
    assert (result["last"]["text"], len(result["problems"])) == ("ran\n", 1)


def test_a_limit_that_was_reached_is_in_the_result(temporal, sandmoat, server):
    fill, run = "head -c 4M /dev/zero >big; true", {"limits": {"disk": "2MiB"}}
    result = Task(temporal, sandmoat, server, prompt=fill, after=[fill], run=run).result()["result"]
    assert result["last"]["limits_reached"] == result["after"][0]["limits_reached"] == ["disk"]


def test_a_long_output_of_a_script_keeps_its_end(temporal, sandmoat, server):
    [done] = Task(temporal, sandmoat, server, prompt="true", after=["seq 2000000; echo END"]).result()["result"][
        "after"
    ]
    assert done["stdout"].endswith("2000000\nEND\n") and done["truncated"]


@pytest.mark.parametrize(
    "work", [{"prompt": "touch begun; sleep 600"}, {"prompt": "true", "after": ["touch begun; sleep 600"]}]
)
def test_a_deadline_in_the_last_step_is_named(temporal, sandmoat, server, work):
    task = Task(temporal, sandmoat, server, **work)
    run = task.run()
    eventually(lambda: run.events("turn.started"))
    eventually(lambda: "begun" in run.sh("ls"))
    run.request("PATCH", "", {"limits": {"deadline": "1s"}})
    result = task.result()
    assert result["status"] == "FAILED" and "deadline" in json.dumps(result) and "run_ended" in json.dumps(result)


def test_a_worker_with_a_new_key_finishes_the_task_and_ends_its_run(temporal, sandmoat, server):
    old, new = (server.post("/v1/projects/default/keys", {}) for _ in range(2))
    script = "echo once >>log; until [ -e go ]; do sleep 0.05; done"
    task = Task(temporal, sandmoat, server, key=old["key"], prompt="cat log", before=[script])
    run = task.run()
    eventually(lambda: run.events("command.started"))
    server.request("DELETE", f"/v1/projects/default/keys/{old['id']}")
    run.request("PUT", "/files/go", b"")
    eventually(lambda: "unauthorized" in json.dumps(task.call("describe")))
    task.worker.terminate()
    task.worker.wait()
    task.env["SANDMOAT_API_KEY"] = new["key"]
    task.start_worker()
    assert (task.result()["result"]["last"]["text"], run.get()["end_reason"]) == ("once\n", "requested")
    assert not any(key["key"] in json.dumps(task.call("show")) for key in (old, new))


@pytest.mark.parametrize("ending", ["TIMED_OUT", "TERMINATED"])
def test_the_run_ends_even_if_temporal_runs_no_more_of_the_workflow(temporal, sandmoat, server, ending):
    task = Task(
        temporal, sandmoat, server, flags=["--execution-timeout", "10s"] * (ending == "TIMED_OUT"), prompt="sleep 600"
    )
    run = task.run()
    if ending == "TERMINATED":
        task.call("terminate")
    assert run.reaches("deleted")["end_reason"] == "requested"
    assert task.call("describe")["workflowExecutionInfo"]["status"].endswith(ending)


def test_a_task_is_done_once_through_a_relay_that_cuts_at_random(temporal, sandmoat, server):
    before, after = ([f"echo {n} >>log" for n in steps] for steps in ((1, 2, 3), (6, 7)))
    with Flaky(server, seed=1, chance=0.5, idle=1) as relay:
        prompt = "echo 4 >>log; sleep 2.5"
        task = Task(
            temporal, sandmoat, server, relay.url, prompt=prompt, before=before, after=[*after, "cat log"], linger=600
        )
        task.signal("prompt", "echo 5 >>log")
        task.signal("finish")
        result = task.result()["result"]
    assert result["after"][-1]["stdout"].split() == list("1234567") and result["turns"] == ["succeeded"] * 2
    assert task.run().created["end_reason"] == "requested" and relay.faults >= 3
