"""SQLite's files are deleted, locked or out of room. test_postgres.py has what happens to PostgreSQL."""

import os
import re
import shutil
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support import MiB, Sandmoat, Server, eventually, with_mounts
from test_projects import project, status_of
from test_strain import locked

pytestmark = pytest.mark.sqlite


def key_path(server: Server, name: str) -> str:
    return f"/v1/projects/{name}/keys/" + server.get(f"/v1/projects/{name}/keys")["items"][0]["id"]


def replace(path: Path) -> None:
    os.replace(shutil.copy(path, f"{path}.copy"), path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("sandmoat.db", Path.unlink),
        ("sandmoat.db", replace),
        ("sandmoat.db", lambda path: path.write_bytes(b"")),
        ("sandmoat.db-wal", Path.unlink),
        ("sandmoat.db-wal", replace),
        ("sandmoat.db-shm", Path.unlink),
        ("sandmoat.db-hosts", Path.unlink),
        ("", shutil.rmtree),
    ],
)
def test_a_server_whose_files_are_gone_is_not_ready_and_takes_no_write(
    sandmoat: Sandmoat, name: str, damage: Callable[[Path], object]
) -> None:
    server = sandmoat.serve()
    server.get("/readyz")
    damage(sandmoat.state / name)
    server.get("/readyz", status=503)
    for target, body in {"/v1/projects": {"id": "red"}, "/v1/runs": {}, "/v1/projects/default/keys": {}}.items():
        assert "while it was in use" in server.post(target, body, status=503)["detail"]
    server.get("/healthz")
    assert "not ready" in server.log


def test_an_older_backup_that_is_copied_over_the_store_is_noticed(sandmoat: Sandmoat, server: Server) -> None:
    path = sandmoat.state / "sandmoat.db"
    with closing(sqlite3.connect(path)) as store:
        store.execute("VACUUM INTO ?", [str(sandmoat.folder / "backup")])
    for number in range(100):
        server.post("/v1/projects", {"id": f"p{number}", "ceiling": {"allow": [f"h{n}.test" for n in range(100)]}})
    shutil.copyfile(sandmoat.folder / "backup", path)
    server.get("/readyz", status=503)
    server.post("/v1/projects", {"id": "red"}, status=503)


def test_upkeep_by_another_program_is_no_damage(sandmoat: Sandmoat, server: Server) -> None:
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", isolation_level=None, timeout=30)) as store:
        for statement in ["CREATE TABLE big AS SELECT zeroblob(1000000)", "DROP TABLE big", "VACUUM"]:
            store.execute(statement)
            store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            server.get("/readyz")
    assert server.create().sh("echo ok") == "ok\n"


@pytest.mark.parametrize("pattern", ["sandmoat.db-wal", "sandmoat.db-*"])
def test_the_records_in_a_deleted_log_are_saved(sandmoat: Sandmoat, pattern: str) -> None:
    server = sandmoat.serve()
    key = project(server, "red")
    server.request("DELETE", key_path(server, "red"))
    for path in sandmoat.state.glob(pattern):
        path.unlink()
    server.stop()
    server = sandmoat.serve()
    server.get("/v1/projects/red")
    server.get("/v1/runs", key=key, status=401)


def test_a_locked_store_fails_readiness_promptly(sandmoat: Sandmoat) -> None:
    server = sandmoat.serve('plugin.sqlite-store.timeout = "1h"')
    server.get("/readyz")
    with locked(sandmoat), ThreadPoolExecutor(20) as threads:
        began = time.monotonic()
        assert set(threads.map(lambda _: status_of(server, "GET", "/readyz", key=""), range(200))) == {503}
        assert time.monotonic() - began < 15  # Only the first callers wait, for 2 s.
    eventually(server.answers)
    assert (server.log.count("not ready"), server.log.count("ready again")) == (1, 1)


def test_strangers_cause_few_writes(sandmoat: Sandmoat, server: Server) -> None:
    began = time.monotonic()
    with ThreadPoolExecutor(40) as threads:
        list(threads.map(lambda _: status_of(server, "GET", "/readyz", key=""), range(400)))
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db")) as store:
        [(writes,)] = store.execute("SELECT count FROM write_checks")
    assert 0 < writes <= 1 + 10 * (time.monotonic() - began)


def test_a_key_stops_working_while_the_store_is_locked(sandmoat: Sandmoat, server: Server) -> None:
    key, other = project(server, "red"), project(server, "blue")
    path = key_path(server, "red")
    with locked(sandmoat), ThreadPoolExecutor(1) as thread:
        revoking = thread.submit(server.request, "DELETE", path, status=503)
        eventually(lambda: status_of(server, "GET", "/v1/runs", key=key) == 401, 10)
        assert "refuses the key now, but could not store that yet" in revoking.result().json["detail"]
        server.get("/v1/runs", key=other)
    eventually(lambda: server.get("/v1/events?type=key.revoked")["items"])
    server.request("DELETE", path, status=204)
    server.request("DELETE", path, status=404)
    server.get("/v1/runs", key=key, status=401)


def test_a_revocation_that_failed_is_stored_later_unasked(sandmoat: Sandmoat) -> None:
    server = sandmoat.serve('plugin.sqlite-store.timeout = "1s"')
    key = project(server, "red")
    path = key_path(server, "red")
    with locked(sandmoat):
        server.request("DELETE", path, status=503)
        server.get("/v1/runs", key=key, status=401)
    eventually(lambda: server.get("/v1/events?type=key.revoked")["items"])
    server.stop()
    sandmoat.serve().get("/v1/runs", key=key, status=401)


def test_on_a_full_disk_keys_are_revoked_runs_end_and_drive_files_are_deleted(sandmoat: Sandmoat) -> None:
    sandmoat.state.mkdir(parents=True)
    prefix, flags = with_mounts(f"mount -t tmpfs -o size=16m,mode=700 none {sandmoat.state}")
    sandmoat.env["SANDMOAT_ADMIN_KEY"] = "an-admin-key-for-this-test"
    sandmoat.configure('plugins.services = ["drive"]')
    server = Server(sandmoat, flags, prefix=prefix)
    server.key = sandmoat.env["SANDMOAT_ADMIN_KEY"]
    keys = {name: project(server, name) for name in ("red", "blue")}
    runs = [server.create() for _ in range(3)]
    server.request("PUT", "/v1/projects/default/drive/file", b"text")
    filler = Path(f"/proc/{server.process.pid}/root{sandmoat.state}/filler")

    def fill() -> None:
        """Another program takes whatever room comes free."""
        with suppress(OSError), filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(MiB))

    fill()
    eventually(lambda: status_of(server, "POST", "/v1/projects/default/keys") == 507)
    server.get("/readyz", status=503)
    server.request("DELETE", key_path(server, "red"), status=204)
    server.request("DELETE", "/v1/projects/blue", status=204)
    for run in runs:
        fill()
        run.request("DELETE")
        run.reaches("deleted")
    assert len(server.get("/v1/events?type=key.revoked")["items"]) == 2
    assert [status_of(server, "GET", "/v1/runs", key=key) for key in keys.values()] == [401, 401]
    fill()
    server.request("DELETE", "/v1/projects/default/drive/file")
    filler.unlink()
    eventually(server.answers)
    assert server.create().sh("echo ok") == "ok\n"


def test_changes_to_keys_and_projects_are_synced_and_other_writes_are_not(sandmoat: Sandmoat) -> None:
    def is_synced(*command: str) -> bool:
        """Whether the last write to the log was followed by a sync of it."""
        trace = sandmoat.folder / "trace"
        strace = ["strace", "-f", "-y", "-o", trace, "-e", "trace=pwrite64,fsync,fdatasync"]
        sandmoat(*command, prefix=strace, env={"ASAN_OPTIONS": "detect_leaks=0"})  # That cannot work under ptrace.
        return re.findall(r"(\w+)\(\d+<\S+/sandmoat.db-wal>", trace.read_text())[-1] != "pwrite64"

    sandmoat.configure('plugins.services = ["drive"]')
    sandmoat("ls")
    (sandmoat.folder / "file").touch()
    assert not is_synced("drive", "put", "file", "file")
    assert is_synced("project", "create", "red")
    assert is_synced("project", "update", "red", "--quota", "runs=1")
    assert is_synced("key", "create", "--project", "red")
    assert is_synced(
        "key", "revoke", sandmoat.json("key", "list", "--project", "red")["items"][0]["id"], "--project", "red"
    )
    assert is_synced("project", "delete", "red")
