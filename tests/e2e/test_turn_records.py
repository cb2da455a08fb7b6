"""What the records keep of work that was cut off, and what they cost to read."""

import sqlite3
import time
from contextlib import closing

import pytest
from support import FIXTURES, eventually, proc

BURN = "python3 -c 'import time\nwhile time.process_time() < 0.4: pass'"
WEB = f'[templates.web]\nharness = "{FIXTURES}/harness-http.so"\n[plugin.harness-http]\nport = 4096'


@pytest.mark.parametrize("ending", ["requested", "deadline"])
def test_a_turn_that_its_runs_end_cuts_off_has_its_text_so_far(run, ending):
    turn = run.prompt("echo important; sleep 600")
    eventually(lambda: run.events("message.delta"))
    if ending == "requested":
        run.request("DELETE")
    else:
        run.request("PATCH", body={"limits": {"deadline": "100ms"}})
    done = run.get(turn + "?wait=true")
    assert (done["status"], done["text"]) == ("interrupted", "important\n")


def test_a_turn_whose_harness_throws_has_its_text_so_far(sandmoat):
    """The harness gives no answer at all when it loses its sandbox, so the text is the host's work."""
    run = sandmoat.serve(WEB).create(template="web")
    run.request("PUT", "/files/page", b"important")
    turn = run.prompt("/page?then-wait")
    eventually(lambda: len(run.events("message.delta")) == len("important"))
    run.request("DELETE")
    done = run.get(turn + "?wait=true")
    assert (done["status"], done["text"]) == ("interrupted", "important")


def test_after_kill_9_each_command_turn_and_approval_has_an_end(sandmoat):
    server = sandmoat.serve(WEB)
    shell, asking = server.create(), server.create(template="web", tools={"get": "ask"})
    shell.sh("true")
    shell.spawn("sleep 600")
    turns = [shell.prompt("echo important; sleep 600"), shell.prompt("true")]
    asking.prompt("/")
    eventually(lambda: shell.events("message.delta") and asking.events("approval.requested"))
    server.process.kill()
    server.process.wait()

    shell.server = asking.server = sandmoat.serve()
    assert [run.reaches("deleted")["end_reason"] for run in (shell, asking)] == ["host_lost"] * 2
    assert [event["data"] for event in shell.events("command.finished")] == [
        {"process": "p1", "exit_code": 0, "timed_out": False, "stdout_bytes": 0, "stderr_bytes": 0},
        {"process": "p2", "exit_code": None, "timed_out": False, "error": "its host died"},
    ]
    assert ["/turns/" + event["turn"] for event in shell.events("turn.completed")] == turns
    assert [shell.get(turn)["text"] for turn in turns] == ["important\n", ""]
    assert [event["type"] for event in asking.events()[-3:]] == ["approval.resolved", "turn.completed", "state"]


def test_after_kill_9_a_run_shows_its_last_known_usage(sandmoat):
    server = sandmoat.serve()
    unused, in_background, in_foreground = runs = [server.create() for _ in range(3)]
    in_background.get(in_background.spawn(BURN) + "?wait=true")
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db")) as store:
        saved = "SELECT json_extract(document, '$.usage.cpu_ms') FROM runs WHERE id = ?"
        eventually(lambda: store.execute(saved, [in_background.id]).fetchone()[0] >= 200, 10)
    in_foreground.sh(BURN)
    server.process.kill()
    server.process.wait()

    server = sandmoat.serve()
    for run in runs:
        run.server = server
    least = {unused: 0.001, in_background: 0.2, in_foreground: 0.15}
    for run in runs:
        usage = run.reaches("deleted")["usage"]
        assert usage["cpu_seconds"] >= least[run] and usage["memory_peak"] > 0


def test_a_turn_costs_the_same_after_many_earlier_events(sandmoat, server, run):
    def cost_of_turns():
        """The server's own CPU time, which the machine's load does not change."""

        def used():
            return sum(map(int, proc(server.process.pid, "stat").split()[13:15])) / 100

        before = used()
        for _ in range(10):
            turn = run.prompt("echo done")
            assert run.get(turn + "?wait=true")["text"] == "done\n"
            assert run.get("/events?turn=" + turn.removeprefix("/turns/"))["items"]
        return used() - before

    at_first = cost_of_turns()
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", timeout=30)) as store, store:
        store.execute(
            "WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 200000)"
            " INSERT INTO events (time, type, project, run, turn, actor, origin, host, data)"
            " SELECT ?, 'message.delta', 'default', ?, 'turn-earlier', 'agent', 'sandbox', '', '{}' FROM counter",
            [int(time.time() * 1000), run.id],
        )
    later = cost_of_turns()
    print(f"ten turns cost {at_first:.2f} s of CPU at first, and {later:.2f} s later")
    assert later < 2 * at_first + 0.2
