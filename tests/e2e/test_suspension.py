"""A deadline holds while the host is suspended."""

import os
import pty
import select
import signal
import subprocess
import time

import pytest
from support import eventually, guest_of, proc, processes_of

# Beside the script itself: a process in a session of its own, and one that keeps changing its id.
STUBBORN = """echo part >out/a; trap '' TERM; setsid sleep 600 &
python3 -c 'import os, time
while not os.fork(): time.sleep(0.005)' &
uname -n; sleep 600"""


def commands_of(sandbox):
    """The processes in the guest's namespace, apart from the guest."""
    ids = [line.split() for pid in processes_of(sandbox) for line in proc(pid, "status").splitlines()]
    depth = max(len(words) for words in ids if words[0] == "NSpid:")
    return [words[1] for words in ids if words[0] == "NSpid:" and len(words) == depth and words[-1] != "1"]


def is_stopped(pid):
    return "State:\tT" in proc(pid, "status")


def suspend(process):
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: is_stopped(process.pid))


def test_ctrl_z_at_a_terminal_does_not_put_off_the_deadline(sandmoat):
    (sandmoat.folder / "script").write_text(STUBBORN.replace("uname -n", "echo is-$(uname -n)-up"))
    ours, theirs = pty.openpty()
    shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        subprocess.Popen(shell, env=sandmoat.env, cwd=sandmoat.folder, **streams) as bash,
        open(ours, "r+b", 0) as keys,
    ):
        os.close(theirs)

        def read_until(end):
            seen = b""
            while end not in seen:
                assert select.select([keys], [], [], 30)[0], seen
                seen += keys.read(4096)
            return seen.decode()

        keys.write(f"{sandmoat.program} run -n --deadline 4s --in script --out results -- sh script\n".encode())
        sandbox = read_until(b"-up").split("is-")[1].split("-up")[0]
        keys.write(b"\x1a")
        read_until(b"Stopped")
        eventually(lambda: not commands_of(sandbox), 10)
        assert guest_of(sandbox)
        keys.write(b'fg; echo "status $?" over; exit\n')
        said = read_until(b" over\r\n")
        bash.wait(30)
    assert "status 124 over" in said and "deadline of 4s" in said
    assert (sandmoat.folder / "results/a").read_text() == "part\n"


def test_the_status_is_124_whichever_thread_wakes_first(sandmoat):
    def start(number):
        process = sandmoat.start("run", "--deadline", "5s", "--out", str(number), "--", "sh", "-c", STUBBORN)
        sandbox = process.stdout.readline().decode().strip()
        suspend(process)
        return process, sandbox

    suspended = [start(number) for number in range(6)]
    try:
        eventually(lambda: not any(commands_of(sandbox) for _, sandbox in suspended), 12)
    finally:
        for process, _ in suspended:
            process.send_signal(signal.SIGCONT)
    for number, (process, _) in enumerate(suspended):
        assert process.wait(60) == 124
        assert (sandmoat.folder / f"{number}/a").read_text() == "part\n"


@pytest.mark.parametrize("pooled", [False, True], ids=["on-demand", "pooled-with-identity"])
def test_a_suspended_server_keeps_each_deadline_as_it_was_last_set(sandmoat, pooled):
    server = sandmoat.serve("identity.enabled = true\nwarm_pool = { enabled = true, size = 3 }" if pooled else "")
    eventually(lambda: all(pool["ready"] == pool["size"] for pool in server.get("/v1/pools")["items"]))

    def start(deadline, moved=None):
        run = server.create(limits={"deadline": deadline})
        assert (run.created["source"] == "pool") == pooled
        if moved:
            run.request("PATCH", body={"limits": {"deadline": moved}})
        process = run.spawn(STUBBORN)
        eventually(lambda: run.get(process)["stdout_bytes"])
        return run

    later, sooner, unmoved = start("4s", moved="1h"), start("1h", moved="4s"), start("4s")
    began = time.monotonic()
    suspend(server.process)
    try:
        eventually(lambda: not commands_of(sooner.sandbox) and not commands_of(unmoved.sandbox), 10)
        assert time.monotonic() - began < 7
        assert commands_of(later.sandbox)
    finally:
        server.process.send_signal(signal.SIGCONT)
    for run in (sooner, unmoved):
        assert run.get()["end_reason"] == "deadline"
        assert run.request("GET", "/files/out/a").body == b"part\n"
    assert later.sh("echo alive") == "alive\n"
    server.stop()


def test_a_suspended_server_keeps_a_commands_timeout(sandmoat):
    server = sandmoat.serve()
    run = server.create()
    process = run.spawn(STUBBORN, timeout="3s")
    eventually(lambda: run.get(process)["stdout_bytes"])
    suspend(server.process)
    try:
        eventually(lambda: not commands_of(run.sandbox), 10)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert run.get(process + "?wait=true")["timed_out"]
    assert run.sh("echo alive") == "alive\n"
