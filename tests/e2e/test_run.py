"""`sandmoat run` as a filter in a shell, and what becomes of its sandbox when it is killed."""

import os
import pty
import random
import signal
import subprocess
import time

import pytest
from support import cgroups_of, eventually, processes_of


def started(sandmoat, script, *flags, **options):
    """A run whose script has begun, and its sandbox's name."""
    process = sandmoat.start("run", *flags, "--", "sh", "-c", script, **options)
    return process, process.stdout.readline().decode().strip()


def test_the_main_job(sandmoat):
    (sandmoat.folder / "sales.csv").write_text("item,amount\ntea,40\ncake,2\n")
    code = """
import csv
total = sum(int(row["amount"]) for row in csv.DictReader(open("sales.csv")))
print(total)
open("out/total", "w").write(str(total))
"""
    result = sandmoat.python(code, "--in", "sales.csv", "--out", "results")
    assert (result.out, result.err) == ("42\n", "")
    assert (sandmoat.folder / "results/total").read_text() == "42"


def test_passes_every_byte_through(sandmoat):
    data = random.Random(1).randbytes(20_000_000)
    process = sandmoat.start("run", "--", "tee", "/dev/stderr", stdin=subprocess.PIPE)
    assert process.communicate(data) == (data, data)


def test_keeps_the_order_of_stdout_and_stderr_when_they_are_one_file(sandmoat):
    script = "for i in $(seq 200); do echo $i; echo e$i >&2; done"
    assert sandmoat.sh(script, stderr=subprocess.STDOUT).out == "".join(f"{i}\ne{i}\n" for i in range(1, 201))


def test_arguments_arrive_as_they_were_written(sandmoat):
    arguments = ["--help", "--", "[a,b]", "", " $HOME ", "é\n", "--in"]
    assert sandmoat("run", "--", "printf", "%s|", *arguments).out == "|".join(arguments) + "|"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "exit 7"], 7, ""),
        (["nope"], 127, "nope: command not found"),
        (["/etc/passwd"], 126, "Permission denied"),
        (["sh", "-c", "kill -SEGV $$"], 139, ""),
    ],
)
def test_exit_status(sandmoat, command, status, message):
    assert message in sandmoat("run", "--", *command, status=status).err


def test_returns_when_the_command_does_whatever_its_children_and_stdin_do(sandmoat):
    process = sandmoat.start(
        "run", "--", "sh", "-c", "sleep 600 & yes >&2 & echo ok", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert process.wait(60) == 0
    assert process.stdout.read() == b"ok\n"


def test_a_reader_that_goes_away_ends_the_command(sandmoat):
    process, _ = started(sandmoat, "yes")
    process.stdout.close()
    assert process.wait(60) == 128 + signal.SIGPIPE


def test_a_command_may_outlive_its_reader(sandmoat):
    process, _ = started(sandmoat, "trap '' PIPE; while echo y; do :; done; sleep 2.5; exit 3")
    process.stdout.close()
    assert process.wait(60) == 3


def test_input_that_cannot_be_read_is_a_failure(sandmoat):
    assert "cannot read stdin" in sandmoat.fails("run", "--", "cat", prefix=["sh", "-c", 'exec "$@" </', "sh"])


def test_a_terminals_input_ends_even_within_a_line(sandmoat):
    assert sandmoat("run", "--tty", "--", "cat", input=b"abc").out == "abcabc"


def test_ctrl_c_at_a_terminal_stops_a_calling_loop(sandmoat):
    ours, theirs = pty.openpty()
    loop = ["setsid", "--ctty", "bash", "-c", 'for i in 1 2; do "$@"; echo went on; done', "bash"]
    process, _ = started(sandmoat, "uname -n; exec sleep 600", prefix=loop, stdin=theirs)
    os.write(ours, b"\x03")
    assert process.stdout.readline() == b""


def test_output_that_cannot_be_written_is_a_failure(sandmoat):
    with open("/dev/full", "wb") as full:
        assert "No space left" in sandmoat.sh("echo lost", stdout=full, status=125).err


def test_works_with_its_streams_closed(sandmoat):
    sandmoat.sh("cat; echo a; echo b >&2; exit 3", prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"], status=3)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_reaches_the_command_and_leaves_nothing(sandmoat, name):
    script = f"trap 'echo caught >out/note; exit 9' {name}; uname -n; while :; do sleep 0.1; done"
    process, sandbox = started(sandmoat, script, "--out", "results", start_new_session=True)
    os.killpg(process.pid, signal.Signals["SIG" + name])
    assert process.wait(60) == 9
    assert (sandmoat.folder / "results/note").read_text() == "caught\n"
    if "SANDMOAT_URL" in sandmoat.env:  # A server deletes it after it has answered.
        eventually(lambda: not processes_of(sandbox))
    assert processes_of(sandbox) == cgroups_of(sandbox) == []


def test_a_second_ctrl_c_kills_a_command_that_ignores_the_first(sandmoat):
    process, sandbox = started(sandmoat, "trap 'echo no' INT; uname -n; while :; do sleep 0.1; done")
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == b"no\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 137
    assert cgroups_of(sandbox) == []


def test_twenty_at_once_on_a_new_state_folder(sandmoat):
    processes = [sandmoat.start("run", "--", "sh", "-c", f"echo {i} >n; sleep 1; cat n") for i in range(20)]
    assert [(p.communicate(timeout=120), p.returncode) for p in processes] == [
        ((b"%d\n" % i, b""), 0) for i in range(20)
    ]
    assert [(r["state"], r["end_reason"]) for r in sandmoat.json("ls")["items"]] == [("deleted", "requested")] * 20


def test_after_kill_9_nothing_survives_and_the_next_start_clears_only_what_it_left(sandmoat):
    script = "setsid sleep 600 & uname -n; read line; echo $line"
    runs = [started(sandmoat, script, stdin=subprocess.PIPE) for _ in range(20)]
    (victim, lost), others = runs[0], runs[1:]
    assert len(processes_of(lost)) == 5
    victim.kill()
    eventually(lambda: not processes_of(lost))

    sandmoat.sh("true")
    eventually(lambda: not cgroups_of(lost))
    assert {path.name for path in (sandmoat.state / "sandboxes").iterdir()} == {name for _, name in others}
    assert sandmoat.json("show", lost)["end_reason"] == "host_lost"
    assert [
        line.split("state=")[1].split(",")[0] for line in sandmoat("events", lost, "--type", "state").out.splitlines()
    ][-2:] == ["revoked", "deleted"]
    for process, _ in others:
        assert (process.communicate(b"alive\n"), process.returncode) == ((b"alive\n", b""), 0)


def test_the_very_next_start_clears_a_killed_run(sandmoat):
    victim, lost = started(sandmoat, "uname -n; sleep 600")
    victim.kill()
    victim.wait()
    assert cgroups_of(lost)
    sandmoat.sh("true")
    assert processes_of(lost) == cgroups_of(lost) == []


def test_a_kill_at_any_moment_of_the_start_leaks_nothing(sandmoat):
    sandmoat.sh("true")
    began = time.monotonic()
    sandmoat.sh("true")
    whole_run = time.monotonic() - began
    for step in range(60):
        process = sandmoat.start("run", "--", "sleep", "600")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(whole_run * step / 40)
        process.kill()
        process.wait()
    runs = sandmoat.json("ls")["items"]
    assert len(runs) > 2 and all(run["state"] == "deleted" for run in runs)
    assert [run for run in runs if processes_of(run["sandbox"]["name"]) or cgroups_of(run["sandbox"]["name"])] == []


def test_only_its_own_terminal_drives_an_embedded_run(sandmoat, server):
    process, name = started(sandmoat, "uname -n; read line", stdin=subprocess.PIPE)
    assert server.get(f"/v1/runs/{name}")["state"] == "running"
    assert "another host" in server.post(f"/v1/runs/{name}/exec", {"argv": ["true"]}, status=409)["detail"]
    server.request("DELETE", f"/v1/runs/{name}", status=409)
    process.communicate(b"\n")
    assert process.returncode == 0


def test_long_work_shows_progress_on_a_terminal_only(sandmoat):
    many = sandmoat.folder / "many"
    many.mkdir()
    (many / "big").write_bytes(bytes(64 << 20))
    slow = ["run", "--cpu", "0.02", "--in", "many", "--", "true"]
    ours, theirs = pty.openpty()
    sandmoat(*slow, stderr=theirs)
    assert b"copying in many" in os.read(ours, 65536)
    assert sandmoat(*slow).err == ""
