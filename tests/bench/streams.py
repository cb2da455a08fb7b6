"""Measures what one project's open streams cost the server, and how much they slow another project's `exec`."""

import argparse
import re
import resource
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from server import Server

CALLS = 200


@contextmanager
def open_streams(server: Server, key: str, targets: list[str]) -> Iterator[None]:
    with ExitStack() as stack:
        for target in targets:
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", server.connection.port)))
            headers = f"Host: a\r\nAuthorization: Bearer {key}\r\nAccept: text/event-stream"
            stream.sendall(f"GET /v1{target} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            if not (answer := stream.recv(65536)).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(answer)
        yield


def time_execs(server: Server, run: str) -> list[float]:
    times = []
    for _ in range(CALLS):
        time.sleep(0.005)
        began = time.perf_counter()
        server.call("POST", f"/runs/{run}/exec", {"argv": ["true"]})
        times.append((time.perf_counter() - began) * 1000)
    return times


def status_of(server: Server, name: str) -> int:
    return int(re.findall(rf"{name}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--streams", type=int, default=10_000)
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        closing(Server(options.program, Path(folder, "server"), "")) as server,
    ):
        server.connect()
        server.call("POST", "/projects", {"id": "red", "ceiling": {"templates": ["default"]}})
        key = server.call("POST", "/projects/red/keys", {})["key"]
        followed = server.call("POST", "/runs", {"project": "red"})["id"]
        process = server.call("POST", f"/runs/{followed}/processes", {"argv": ["sleep", "3600"]})["id"]
        neighbour = server.call("POST", "/runs", {})["id"]
        targets = [f"/runs/{followed}/processes/{process}/stdout?follow=true"] * (options.streams // 100)
        targets += [f"/runs/{followed}/events"] * (options.streams // 2)
        targets += ["/events"] * (options.streams - len(targets))

        times: dict[int, list[float]] = {0: [], options.streams: []}
        threads = 0
        for _ in range(options.rounds):
            times[0] += time_execs(server, neighbour)
            with open_streams(server, key, targets):
                threads = max(threads, status_of(server, "Threads"))
                times[options.streams] += time_execs(server, neighbour)
            time.sleep(1)  # The server closes the streams.
        print(f"most threads: {threads}; peak memory: {status_of(server, 'VmHWM') / 1024:.0f} MiB")
    print(f"{'streams':>8}{'median ms':>11}{'p99 ms':>9}{'ratio':>8}")
    for count, every in times.items():
        median, p99 = statistics.median(every), statistics.quantiles(every, n=100, method="inclusive")[98]
        print(f"{count:8}{median:11.2f}{p99:9.2f}{median / statistics.median(times[0]):8.2f}")


if __name__ == "__main__":
    main()
