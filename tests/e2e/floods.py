"""What one sandbox can do to its host. Each flood is driven by a process of its own, for a minute at most,
which counts its steps."""

import ctypes
import multiprocessing
import os
import random
import signal
import socket
import struct
import threading
from contextlib import contextmanager, suppress

from support import eventually, guest_of

PIDFD_GETFD = 438
DOOR = 4
LOOP = """
import itertools, os, socket, time
host, port = os.environ["SANDMOAT_GATEWAY"].removeprefix("http://").split(":")
held, end = [], time.time() + 60
for n in itertools.takewhile(lambda _: time.time() < end, itertools.count()):
    try:
        %s
        print(flush=True)
    except OSError:
        pass
"""
CONNECT = r"""held = [*held[-300:], socket.create_connection((host, int(port)), 1)]
        held[-1].send(b"GET http://%d.test/ HTTP/1.1\r\nHost: %d.test\r\n\r\n" % (n, n))"""
FORK = "os.fork() or (time.sleep(0.2), os._exit(0))"


def inside(step):
    def flood(run, steps):
        code = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)" + LOOP % step
        process = run.post("/processes", {"argv": ["python3", "-c", code]})["id"]
        with run.server.open("GET", f"{run.path}/processes/{process}/stdout?follow=true") as stream:
            while stream.read(1):
                steps.value += 1

    return flood


def output(run, steps):
    with run.server.open("GET", run.path + run.spawn("exec timeout 60 yes") + "/stdout?follow=true") as stream:
        while stream.read(1 << 18):
            steps.value += 1


def events(run, steps):
    for _ in range(20):
        run.prompt("python3 -uc 'import time\nfor _ in range(20_000): print(1); time.sleep(0.0001)'")
    with run.server.open("GET", run.path + "/events", headers={"Accept": "text/event-stream"}) as stream:
        for line in stream:
            steps.value += line == b"event: message.delta\n"


def nonsense(run, steps):
    """Stops the guest and takes its place, as code that had broken into it could."""
    guest = os.pidfd_open(guest_of(run.sandbox))
    door = socket.socket(fileno=ctypes.CDLL(None).syscall(PIDFD_GETFD, guest, DOOR, 0))
    signal.pidfd_send_signal(guest, signal.SIGSTOP)
    door.settimeout(60)
    chance = random.Random(1)

    def babble():
        while handed := socket.recv_fds(door, 64, 1)[1]:
            with socket.socket(fileno=handed[0]) as connection, suppress(OSError):
                size = chance.choice([0, 1, 8, 60, 65_536])
                claimed = chance.choice([size, size, size + 1, 0xFFFFFFFF])
                connection.sendall(struct.pack("<IB", claimed, chance.randrange(28)) + chance.randbytes(size))

    threading.Thread(target=babble, daemon=True).start()
    calls = [("GET", "/processes", None), ("GET", "/artifacts", None), ("POST", "/exec", {"argv": ["true"]})]
    for count in range(20_000):
        method, route, body = calls[count % 3]
        with run.server.open(method, run.path + route, body) as response:
            assert response.status != 500, response.read()
            steps.value += response.status == 502


FLOODS = {
    "output": output,
    "events": events,
    "connections": inside(CONNECT),
    "forks": inside(FORK),
    "nonsense": nonsense,
}


@contextmanager
def flooding(server, name):
    run, steps = server.create(), multiprocessing.RawValue("q")
    driver = multiprocessing.get_context("fork").Process(target=FLOODS[name], args=[run, steps])
    driver.start()
    try:
        eventually(lambda: steps.value > 200, 60)
        yield run
        so_far = steps.value
        eventually(lambda: steps.value > so_far)  # It has lasted.
    finally:
        driver.kill()
        driver.join()
        run.request("DELETE")
        run.reaches("deleted")
