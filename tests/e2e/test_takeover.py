"""Under a runtime whose sandboxes outlive their host, the next host carries a run on.

The host and the guest are real. The platform is scripted: it starts each guest in a bare bubblewrap.
"""

import signal
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest
from support import BUILD, FIXTURES, MiB, Run, eventually


class Platform(socketserver.StreamRequestHandler):
    rbufsize = 0  # What follows the request is the guest's to read.

    def handle(self):
        verb, name = self.rfile.readline().decode().split()
        sandboxes = self.server.sandboxes
        if verb == "create":
            door, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            links = [
                word
                for path in Path("/").iterdir()
                if path.is_symlink()
                for word in ("--symlink", path.readlink(), path)
            ]
            options = "--unshare-all --as-pid-1 --ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /workspace".split()  # noqa: SIM905
            guest = [
                "--ro-bind",
                BUILD / "lib/sandmoat/sandmoat-guest",
                "/guest",
                "/guest",
                "supervise/1",
                str(theirs.fileno()),
            ]
            with theirs:
                process = subprocess.Popen(["bwrap", *options, *links, *guest], pass_fds=[theirs.fileno()])
            sandboxes[name] = (door, process)
            door.recv(16)
        elif verb == "connect" and self.server.refusals:
            self.server.refusals.pop()
        elif verb == "connect":
            socket.send_fds(sandboxes[name][0], [b"connection"], [self.request.fileno()])
            self.request.close()
        elif verb == "remove":
            remove(sandboxes, name)
        else:
            self.wfile.write(" ".join(known for known in sandboxes if name in (known, "-")).encode())


def remove(sandboxes, name):
    if name in sandboxes:
        door, process = sandboxes.pop(name)
        door.close()
        process.wait(30)


@pytest.fixture
def platform(sandmoat):
    with socketserver.UnixStreamServer(str(sandmoat.folder / "p"), Platform) as platform:
        platform.sandboxes = {}
        platform.refusals = []  # For each of these, it hangs up on a connection to a guest.
        threading.Thread(target=platform.serve_forever).start()
        sandmoat.configure(
            f'[plugins]\nruntime = "{FIXTURES}/runtime-durable.so"\n[plugin.runtime-durable]\nsocket = "p"'
        )
        yield platform
        sandmoat.close()
        platform.shutdown()
        for name in list(platform.sandboxes):
            remove(platform.sandboxes, name)


@pytest.fixture
def sandboxes(platform):
    return platform.sandboxes


def test_a_call_that_fails_during_a_takeover_is_tried_again(sandmoat, platform):
    first = sandmoat.serve()
    run = first.create()
    run.sh("echo kept >file")
    first.process.kill()
    first.process.wait()
    platform.refusals.append("the first")
    run.server = sandmoat.serve()
    eventually(lambda: run.events("run.taken_over") or run.get()["end_reason"])
    assert platform.refusals == [] and run.sh("cat file") == "kept\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_goes_on_under_the_next_host(sandmoat, sandboxes, number):
    first = sandmoat.serve()
    run = first.create(env={"GIVEN": "at the start"})
    process = run.spawn("read line; echo $line")
    deadline = run.request("PATCH", body={"limits": {"deadline": "2h"}}).json["expires_at"]
    turns = [run.prompt(script) for script in ("echo kept >file", "echo begun; sleep 600", "touch never")]
    eventually(lambda: run.events("message.delta"))
    before = run.events()
    first.process.send_signal(number)
    first.process.wait(60)

    run.server = sandmoat.serve()
    eventually(lambda: run.events("run.taken_over"))
    assert run.reaches("idle")["expires_at"] == deadline
    assert run.events()[: len(before)] == before
    assert [run.get(turn)["status"] for turn in turns] == ["succeeded", "interrupted", "interrupted"]
    assert len(run.events("turn.completed")) == 3
    assert run.get(run.prompt("ls; cat file; echo $GIVEN") + "?wait=true")["text"] == "file\nout\nkept\nat the start\n"
    run.request("POST", process + "/stdin", b"still here\n")
    assert run.request("GET", process + "/stdout?follow=true").body == b"still here\n"
    run.request("DELETE")
    run.reaches("deleted")
    assert sandboxes == {}


def test_replicas_serve_each_others_runs_and_take_over_commands(sandmoat, sandboxes):
    sandmoat.env["SANDMOAT_PEER_ADDRESS"] = "127.0.0.1:0"
    first, second = sandmoat.serve(), sandmoat.serve()
    run = Run(second, first.create().created)
    run.request("PUT", "/files/big", iter([b"x" * MiB] * 5))
    assert run.request("GET", "/files/big").body == b"x" * 5 * MiB
    with second.open("HEAD", run.path + "/files/big") as head:
        assert (head.status, head.headers["Content-Length"]) == (200, str(5 * MiB))
    assert run.request("PUT", "/files/big/below", b"x" * 20 * MiB, status=409).json["code"] == "conflict"
    once = {"body": {"argv": ["sh", "-c", "echo >>count; wc -l <count"]}, "headers": {"Idempotency-Key": "k"}}
    assert [server.post(run.path + "/exec", **once)["stdout"] for server in (second, first, second)] == ["1\n"] * 3
    second.post("/v1/projects", {"id": "red"})
    run.post("/exec", {"argv": ["true"]}, key=second.post("/v1/projects/red/keys", {"name": "k"})["key"], status=404)

    late = run.spawn("sleep 600", timeout="3s")
    first.process.kill()
    first.process.wait()
    assert run.get(late + "?wait=true")["timed_out"]
    assert run.events("command.finished")[-1]["data"] == {
        "process": "p2",
        "exit_code": 137,
        "timed_out": True,
        "stdout_bytes": 0,
        "stderr_bytes": 0,
    }
