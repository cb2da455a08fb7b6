"""Measures the gateway, from inside a sandbox with identity on, beside squid and a direct connection. Then it
compares a program that uses the proxy variables with one that does not."""

import argparse
import random
import re
import socket
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from server import Server, wait_until

HOST = "origin.test"
GATEWAY_PORT = "15001"
MODES = {"requests": "small requests/s", "tunnels": "new tunnels/s", "bulk": "bulk MB/s"}
SECONDS = "2"
IDLE_SANDBOXES, IDLE_EACH = 20, 250

# As lean as squid gets: no cache, no log and no helper process.
SQUID = """
http_port 127.0.0.1:{port}
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
acl allowed dstdomain {host}
http_access allow allowed
http_access deny all
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
netdb_filename none
visible_hostname bench
shutdown_lifetime 0 seconds
# It is unpacked and not installed, so its files are not where it expects them.
error_directory {usr}/share/squid-langpack/en
icon_directory /
mime_table /dev/null
unlinkd_program /bin/true
logfile_daemon /bin/true
"""


def start(cleanup: ExitStack, *command: str | Path) -> subprocess.Popen[str]:
    process = cleanup.enter_context(subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True))
    cleanup.callback(process.terminate)
    return process


def start_squid(cleanup: ExitStack, program: Path, folder: Path) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "hosts").write_text(f"127.0.0.1 {HOST}\n")
    (folder / "squid.conf").write_text(SQUID.format(port=port, folder=folder, host=HOST, usr=program.parents[1]))
    start(cleanup, program, "-N", "-f", folder / "squid.conf")

    def listening() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listening)
    return str(port)


def resident(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def make_run(server: Server, load: Path, origin: str) -> str:
    run = "/runs/" + str(server.call("POST", "/runs", {"allow": [origin], "limits": {"cpu": 64}})["id"])
    server.call("PUT", run + "/files/load", load.read_bytes())
    server.call("POST", run + "/exec", {"argv": ["chmod", "+x", "load"]})
    return run


def race(contenders: dict[str, Callable[[str], str]], rounds: int) -> None:
    """The last contender is compared with the one before it."""
    *_, peer, last = contenders
    order = random.Random(1)
    print(f"{'':20}" + "".join(f"{name:>10}" for name in contenders) + f"{'/ ' + peer:>10}{'lowest':>8}")
    for mode, title in MODES.items():
        figures: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name in order.sample(list(contenders), len(contenders)):
                figures[name].append(float(contenders[name](mode)))
        ratios = [ours / theirs for ours, theirs in zip(figures[last], figures[peer], strict=True)]
        medians = "".join(f"{statistics.median(every):10.0f}" for every in figures.values())
        print(f"{title:20}{medians}{statistics.median(ratios):10.2f}{min(ratios):8.2f}", flush=True)


def race_with_and_without_proxy(server: Server, load: Path, origin: str, rounds: int) -> None:
    run = make_run(server, load, origin)

    def inside(port: str, address: str) -> Callable[[str], str]:
        def measure(mode: str) -> str:
            script = f"./load {mode} {port} {origin} {SECONDS} {address}"
            result = server.call("POST", run + "/exec", {"argv": ["sh", "-c", script]})
            return str(result["stdout"] or result["stderr"])

        return measure

    by_name = inside(origin.split(":")[1], f"$(getent ahostsv4 {HOST})")
    race({"proxied": inside("${HTTP_PROXY##*:}", ""), "by name": by_name}, rounds)


def hold_idle_tunnels(server: Server, load: Path, origin: str) -> None:
    runs = [make_run(server, load, origin) for _ in range(IDLE_SANDBOXES)]
    before = resident(server.process.pid)
    holders = []
    for run in runs:
        holder = server.call(
            "POST", run + "/processes", {"argv": ["./load", "hold", GATEWAY_PORT, origin, str(IDLE_EACH)]}
        )
        holders.append(f"{run}/processes/{holder['id']}")
        wait_until(lambda: server.call("GET", holders[-1])["stdout_bytes"])
    after = resident(server.process.pid)
    for path in holders:
        server.call("DELETE", path + "/stdin")
        if server.call("GET", path + "?wait=true")["exit_code"] != 0:
            raise RuntimeError("an idle tunnel was lost")
    print(f"{IDLE_SANDBOXES * IDLE_EACH} idle tunnels add {after - before:.1f} MiB, and the host has {after:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("program", "load", "squid"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    config = f'egress.hosts = {{ "{HOST}" = "127.0.0.1" }}\n'
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as cleanup:
        Path(folder).chmod(0o755)  # Started by root, squid becomes another user.
        output = start(cleanup, options.load, "serve").stdout
        assert output is not None
        port = output.readline().strip()
        origin = f"{HOST}:{port}"
        squid_port = start_squid(cleanup, options.squid, Path(folder))

        def serve(name: str, identity: str = "true") -> Server:
            settings = f"identity.enabled = {identity}\n{config}"
            server = cleanup.enter_context(closing(Server(options.program, Path(folder, name), settings)))
            server.connect()
            return server

        def outside(via: str) -> Callable[[str], str]:
            return lambda mode: subprocess.check_output([options.load, mode, via, origin, SECONDS], env={}, text=True)

        def inside(mode: str) -> str:
            result = server.call("POST", run + "/exec", {"argv": ["./load", mode, GATEWAY_PORT, origin, SECONDS]})
            return str(result["stdout"] or result["stderr"])

        server = serve("busy")
        run = make_run(server, options.load, origin)
        race({"direct": outside(port), "squid": outside(squid_port), "sandmoat": inside}, options.rounds)
        for identity in ("false", "true"):
            print(f"\nidentity.enabled = {identity}")
            race_with_and_without_proxy(serve(f"identity-{identity}", identity), options.load, origin, options.rounds)
        hold_idle_tunnels(serve("idle"), options.load, origin)


if __name__ == "__main__":
    main()
