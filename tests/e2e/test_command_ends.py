"""When a command ends, its output is whole. When it is stopped, nothing that it started is left."""

import threading

import pytest
from support import MiB, eventually


def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


def bash(run, script, **body):
    return run.post("/exec", {"argv": ["bash", "-c", script]} | body)


def sleepers(run):
    return int(run.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep -c '^sleep$'; true"))


def test_output_that_passes_through_tee_is_whole(run):
    for _ in range(60):
        result = bash(run, "exec > >(tee log); seq 1000")
        assert (result["stdout"], "left_running" in result) == (numbers(1000), False)


@pytest.mark.parametrize(
    "script",
    [
        "seq 1000 > >(sleep 1; cat)",
        "exec > >(sleep 0.7; sort -rn | sort -n); seq 1000",
        "exec > >(tee log); sleep 600 & seq 1000",
        "timeout 100 bash -c 'seq 1000 > >(sleep 1; cat)'; true",
    ],
)
def test_a_command_waits_for_its_filters(run, script):
    assert bash(run, script)["stdout"] == numbers(1000)


@pytest.mark.parametrize(("program", "unfinished"), [("sort", True), ("tee log", False)])
def test_a_filter_that_a_job_keeps_from_finishing_is_named(run, program, unfinished):
    result = bash(
        run, f"exec > >(exec {program}); sleep 600 & seq 3; until grep -qx {program[:4]} /proc/*/comm; do :; done"
    )
    assert ("unfinished" in result, result["stdout"]) == (unfinished, "" if unfinished else numbers(3))


def test_a_filter_is_not_cut_off_by_a_slow_reader(run):
    process = "/processes/" + run.post("/processes", {"argv": ["bash", "-c", "echo 900000 > >(xargs seq)"]})["id"]
    threading.Event().wait(2.5)
    assert run.request("GET", process + "/stdout?follow=true").body.decode() == numbers(900_000)


@pytest.mark.parametrize("job", ["sleep 600 &", "echo | sleep 600 &", "setsid -f sleep 600;"])
def test_a_background_job_lives_on_and_is_named(run, job):
    result = bash(run, job + " echo ok")
    assert (result["stdout"], result["left_running"], "unfinished" in result) == ("ok\n", ["sleep"], False)
    assert sleepers(run) == 1


def test_a_pipeline_that_a_terminal_leaves_behind_is_a_job(sandmoat):
    result = sandmoat(
        "run", "--tty", "--out", "got", "--", "bash", "-c", "set -m; trap '' HUP; echo | sleep 600 & sleep 0.2"
    )
    assert "still running when the command exited" in result.err


ESCAPERS = "(env -i setsid sleep 90 &); timeout 300 sleep 90; echo after"


def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(run):
    run.sh("sleep 600 >/dev/null 2>&1 &")
    result = run.exec(ESCAPERS, timeout="1s")
    assert (result["timed_out"], result["stdout"], sleepers(run)) == (True, "", 1)


@pytest.mark.parametrize("signal", ["KILL", "TERM", "HUP", None])
def test_a_command_that_is_stopped_leaves_nothing(run, signal):
    process = run.spawn(ESCAPERS)
    eventually(lambda: sleepers(run) == 2)
    if signal:
        run.request("POST", process + "/signal", {"signal": signal})
        assert run.get(process + "?wait=true")["exit_code"] > 128
    else:
        run.request("DELETE", process)
    assert sleepers(run) == 0


def test_an_interrupted_turn_leaves_nothing(run):
    turn = run.prompt(ESCAPERS)
    eventually(lambda: sleepers(run) == 2)
    run.post("/interrupt", {})
    assert run.get(turn + "?wait=true")["status"] == "interrupted"
    eventually(lambda: sleepers(run) == 0, seconds=10)


def test_a_child_has_time_to_clean_up_after_sigterm(run):
    process = run.spawn("""sh -c 'trap "sleep 0.7; echo saved; exit" TERM; echo up; sleep 90 & wait'; echo after""")
    eventually(lambda: sleepers(run))
    run.request("POST", process + "/signal", {"signal": "TERM"})
    assert run.request("GET", process + "/stdout?follow=true").body == b"up\nsaved\n"


def test_a_long_output_keeps_its_end_and_marks_the_cut(run):
    result = run.exec("seq 2000000; echo THE-ERROR; exit 3")
    whole = numbers(2_000_000) + "THE-ERROR\n"
    head, _, rest = result["stdout"].partition("\n[")
    missing, _, tail = rest.partition(" bytes left out]\n")
    assert (result["exit_code"], result["truncated"], len(result["stdout"])) == (3, True, 8 * MiB)
    assert whole == head + whole[len(head) : len(head) + int(missing)] + tail


def test_a_status_outlasts_its_output_and_its_place_in_the_list(run):
    process = run.spawn("seq 400000; seq 400000 >&2; exit 3")
    errors = threading.Thread(target=run.request, args=["GET", process + "/stderr?follow=true"])
    errors.start()
    run.request("GET", process + "/stdout?follow=true")
    errors.join()
    run.sh("true")
    assert run.get(process + "?wait=true")["exit_code"] == 3
    assert run.get(process + "/stdout", status=410)["code"] == "output_dropped"
    for _ in range(257):
        run.get(run.spawn("true") + "?wait=true")
    assert run.get(process + "?wait=true")["exit_code"] == 3


def test_what_was_sent_can_be_read_again_until_what_follows_is_asked_for(run):
    process = run.spawn("seq 1000000")
    output = b""
    while piece := run.request("GET", target := f"{process}/stdout?follow=true&limit={MiB}&offset={len(output)}").body:
        run.get(run.spawn("seq 700000", overflow="drop") + "?wait=true")  # This has the sandbox look for room.
        assert run.request("GET", target).body == piece
        output += piece
    assert output.decode() == numbers(1_000_000)


def test_input_with_an_offset_can_be_sent_again(run):
    process = run.spawn("cat")
    for offset, body in [(0, b"abc"), (0, b"abc"), (2, b"cde")]:
        run.request("POST", f"{process}/stdin?offset={offset}", body)
    assert "past the end" in run.post(f"{process}/stdin?offset=6", b"x", status=400)["detail"]
    run.request("DELETE", process + "/stdin")
    run.request("POST", f"{process}/stdin?offset=2", b"cde")
    assert run.request("GET", process + "/stdout?follow=true").body == b"abcde"


def test_an_exec_that_fails_after_its_start_is_not_run_again(server, run):
    """Deleting its process takes that away from under the exec, which then often gives 404."""
    for attempt in range(30):
        body = {"argv": ["sh", "-c", f"echo >>{attempt}; test $(wc -l <{attempt}) = 1 && exec sleep 90"]}
        request = ["POST", run.path + "/exec", body, {"Idempotency-Key": f"{run.id}-{attempt}"}]
        first = threading.Thread(target=server.open, args=request)
        first.start()
        eventually(lambda: sleepers(run))
        sleeper = next(item for item in run.get("/processes")["items"] if item["running"])
        server.open("DELETE", f"{run.path}/processes/{sleeper['id']}").read()
        first.join()
        server.open(*request).read()
        assert run.sh(f"wc -l <{attempt}") == "1\n"


def test_a_signal_with_an_idempotency_key_is_sent_once(run):
    process = run.spawn("trap 'echo got' USR1; echo up; while ! read line; do :; done")
    eventually(lambda: run.get(process)["stdout_bytes"])
    replies = [
        run.request("POST", process + "/signal", {"signal": "USR1"}, headers={"Idempotency-Key": "k"}) for _ in range(2)
    ]
    assert [reply.headers["Idempotent-Replayed"] for reply in replies] == [None, "true"]
    assert len(run.events("command.signalled")) == 1
