"""The command line does its work through a relay that breaks connections, and loses or repeats nothing."""

import json
import random
import re

import pytest
from flaky import Fault, Flaky
from support import MiB, eventually


@pytest.fixture
def server(sandmoat, server):
    sandmoat.env["SANDMOAT_API_KEY"] = server.key
    return server


def numbers(count):
    return b"".join(b"%d\n" % number for number in range(1, count + 1))


def endings(server):
    return [run["end_reason"] for run in server.get("/v1/runs")["items"]]


@pytest.mark.parametrize("seed", range(6))
def test_run_outlasts_random_faults(sandmoat, server, seed):
    given, typed = random.Random(seed).randbytes(2 * MiB), random.Random(-seed - 1).randbytes(3 * MiB)
    (sandmoat.folder / "given").write_bytes(given)
    script = "echo once >>out/count; cp given out/; cat; seq 700000; seq 20000 >&2; exit 7"
    with Flaky(server, seed) as relay:
        result = sandmoat.sh(script, "--server", relay.url, "--in", "given", "--out", "got", input=typed, status=7)
        assert relay.faults > 0
    assert result.bytes == typed + numbers(700_000)
    assert re.sub(r"sandmoat: .*; trying again\n", "", result.err).encode() == numbers(20_000)
    assert {path.name: path.read_bytes() for path in (sandmoat.folder / "got").iterdir()} == {
        "count": b"once\n",
        "given": given,
    }
    assert endings(server) == ["requested"]


@pytest.mark.parametrize("seed", range(3))
def test_the_commands_for_a_living_run_outlast_random_faults(sandmoat, server, seed):
    (sandmoat.folder / "given").write_bytes(given := random.Random(seed).randbytes(MiB))
    with Flaky(server, seed) as relay:
        sandmoat.env["SANDMOAT_URL"] = relay.url
        run = sandmoat("create").out.strip()
        sandmoat("cp", "given", f"{run}:")
        sandmoat("exec", run, "--", "sh", "-c", "echo exec >>log")
        script = "echo prompt >>log; for n in $(seq 50); do echo $n; sleep 0.005; done"
        assert sandmoat("prompt", run, script).bytes == numbers(50)
        sandmoat("cp", f"{run}:.", "got")
        sandmoat("end", run)
        followed = [json.loads(line) for line in sandmoat("events", run, "--follow", "--json").out.splitlines()]
        assert relay.faults > 0
    assert followed == server.get(f"/v1/runs/{run}/events?limit=1000")["items"]
    assert (sandmoat.folder / "got/given").read_bytes() == given
    assert (sandmoat.folder / "got/log").read_text() == "exec\nprompt\n"
    assert endings(server) == ["requested"]


@pytest.mark.parametrize("request_line", [b"POST /v1/runs ", b"/processes ", b"/stdout", b"wait=true", b"/artifacts"])
def test_one_dropped_connection_costs_nothing(sandmoat, server, request_line):
    with Flaky(server) as relay:
        relay.cut(request_line)
        result = sandmoat.sh("echo hi | tee -a out/a; exit 3", "--server", relay.url, "--out", "got", status=3)
        assert not relay.cuts
    assert (result.out, result.err, (sandmoat.folder / "got/a").read_text()) == ("hi\n", "", "hi\n")
    assert endings(server) == ["requested"]


def test_a_cut_that_a_proxy_turns_into_an_empty_answer_is_not_the_end_of_the_output(sandmoat, server, run):
    with Flaky(server) as relay:
        relay.cuts.append((b"/stdout", Fault(request_bytes=0, page=b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")))
        assert sandmoat("exec", "--server", relay.url, run.id, "--", "echo", "hi").out == "hi\n"
        assert not relay.cuts


def test_a_quiet_command_outlasts_any_number_of_idle_timeouts(sandmoat, server, run):
    with Flaky(server, idle=0.4) as relay:
        assert sandmoat("exec", "--server", relay.url, run.id, "--", "sh", "-c", "sleep 3; echo a").out == "a\n"
        assert sandmoat("prompt", "--server", relay.url, run.id, "sleep 2; echo b").out == "b\n"
        assert relay.faults > 5


@pytest.mark.parametrize("code", ["limit_reached", None], ids=["the server's", "a proxy's"])
def test_a_429_for_the_artifacts_is_waited_out(sandmoat, server, code):
    with Flaky(server) as relay:
        relay.refuse(b"/artifacts", 429, code, times=3)
        sandmoat.sh("echo hi >out/a", "--server", relay.url, "--out", "got")
    assert (sandmoat.folder / "got/a").read_text() == "hi\n"
    assert endings(server) == ["requested"]


def test_a_run_whose_results_were_not_saved_is_left_alive(sandmoat, server):
    with Flaky(server) as relay:
        relay.refuse(b"/artifacts", 500, "internal")
        said = sandmoat.sh("echo hi >out/a", "--server", relay.url, "--out", "got", status=125).err
    run = re.search(r"`sandmoat cp (\S+):PATH FOLDER`", said)[1]
    sandmoat("cp", f"{run}:out/a", "got")
    assert (sandmoat.folder / "got/a").read_text() == "hi\n"


def test_a_server_that_never_answered_is_not_waited_for(sandmoat, server):
    with Flaky(server) as relay:
        url = relay.url
    assert "trying again" not in sandmoat.fails("ls", "--server", url)


@pytest.mark.parametrize("call", ["exec", "turn", "process"])
def test_a_call_that_waits_does_not_outlast_its_key(server, run, call):
    key = server.post("/v1/projects/default/keys", {})
    script = "touch begun; until test -e go; do sleep 0.01; done; echo later"
    connection, headers = server.connect(), {"Authorization": f"Bearer {key['key']}"}
    if call == "exec":
        connection.request("POST", run.path + "/exec", json.dumps({"argv": ["sh", "-c", script]}), headers)
    else:
        waited_for = run.prompt(script) if call == "turn" else run.spawn(script)
        connection.request("GET", run.path + waited_for + "?wait=true", None, headers)
    eventually(lambda: run.exec("sleep 0.3; test -e begun")["exit_code"] == 0)
    server.request("DELETE", f"/v1/projects/default/keys/{key['id']}")
    run.sh("touch go")
    assert connection.getresponse().status == 401
