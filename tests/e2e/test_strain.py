"""A sandbox that floods its host, and a store that is slow or full. test_postgres.py has one that is down."""

import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from floods import FLOODS, flooding
from support import MiB, Server, eventually, peak_memory, with_mounts
from test_identity import serve


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_leaves_the_host_and_the_neighbours_working(sandmoat, flood):
    """`scripts/bench floods` measures how much slower they get."""
    server = serve(sandmoat, True, False)
    neighbour = server.create()
    before = peak_memory(server.process.pid)
    with flooding(server, flood):
        for _ in range(20):
            assert neighbour.id in neighbour.sh("sandmoat-cli whoami")
        assert server.create().sh("echo new") == "new\n"
    assert peak_memory(server.process.pid) < before + 64 * MiB
    server.stop()


def fails_closed_and_recovers(server, trouble, status, cause):
    run = server.create()
    run.sh("touch kept")
    with trouble, ThreadPoolExecutor(6) as threads:
        calls = [
            *[("POST", "/v1/runs")] * 2,
            ("POST", run.path + "/exec", {"argv": ["touch", "unrecorded"]}),
            ("POST", run.path + "/prompts", {"text": "touch unrecorded"}),
            ("PUT", run.path + "/files/unrecorded", b""),
            ("DELETE", run.path + "/files/kept"),
        ]
        details = list(threads.map(lambda call: server.request(*call, status=status).json["detail"], calls))
        assert all(cause in detail for detail in details), details
        server.request("GET", "/healthz")
    eventually(server.answers)
    assert run.sh("ls") == "kept\nout\n" and server.create().sh("echo ok") == "ok\n"
    assert len(server.get("/v1/runs")["items"]) == 2
    server.stop()


@contextmanager
def locked(sandmoat):
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_a_store_that_another_program_has_locked(sandmoat):
    fails_closed_and_recovers(sandmoat.serve('plugin.sqlite-store.timeout = "1s"'), locked(sandmoat), 503, "is locked")


def test_the_admin_key_can_be_replaced_while_the_store_fails(sandmoat):
    server = sandmoat.serve('plugin.sqlite-store.timeout = "1s"')
    with locked(sandmoat):
        (sandmoat.state / "admin.key").unlink()
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "the new configuration is in force, unrecorded" in server.log)
    server.get("/v1/runs", status=401)
    server.get("/v1/runs", key=(sandmoat.state / "admin.key").read_text().strip())


def test_a_store_whose_disk_is_full(sandmoat):
    prefix, flags = with_mounts("mkdir small; mount -t tmpfs -o size=4m,mode=700 none small")
    sandmoat.configure(f'plugin.sqlite-store.path = "{sandmoat.folder}/small/sandmoat.db"')
    server = Server(sandmoat, flags, prefix=prefix)

    @contextmanager
    def filled():
        filler = Path(f"/proc/{server.process.pid}/cwd/small/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(4 * MiB))
        # The log may have room left within its own size.
        eventually(lambda: server.open("POST", "/v1/projects/default/keys").status == 507)
        yield
        filler.unlink()

    fails_closed_and_recovers(server, filled(), 507, "the disk is full")


@contextmanager
def frozen(postgres):
    postmaster = (postgres.folder / "data/postmaster.pid").read_text().split()[0]
    pids = [postmaster, *postgres.query("postgres", "SELECT pid FROM pg_stat_activity").split()]

    def tell(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)

    tell(signal.SIGSTOP)
    try:
        yield
    finally:
        tell(signal.SIGCONT)


@pytest.mark.postgres
def test_a_database_that_is_frozen(sandmoat, postgres):
    sandmoat.always = sandmoat.always.replace('lease = "3s"', 'timeout = "1s"')
    fails_closed_and_recovers(sandmoat.serve(""), frozen(postgres), 503, "PostgreSQL store")
