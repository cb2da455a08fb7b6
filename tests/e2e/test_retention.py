"""Old records are deleted only by a host that was meant to, and only after the time that the operator chose."""

import shutil
import signal
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest
from support import RELEASES, Sandmoat, eventually

pytestmark = pytest.mark.any_store
DAY = 24 * 3600 * 1000
Sql = Callable[[str], str]


@pytest.fixture
def sql(sandmoat: Sandmoat, request: pytest.FixtureRequest) -> Sql:
    """Runs a statement on whichever store is in use, and returns its first value."""

    def on_sqlite(statement: str) -> str:
        with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", timeout=30)) as store, store:
            return str(next(iter(store.execute(statement).fetchall()), [""])[0])

    if not request.config.getoption("postgres", default=False):
        return on_sqlite
    return lambda statement: request.getfixturevalue("postgres").query(sandmoat.database, statement)


def pass_days(sql: Sql, days: int) -> None:
    sql(f"UPDATE runs SET created_at = created_at - {days * DAY}, ended_at = ended_at - {days * DAY}")
    sql(f"UPDATE events SET time = time - {days * DAY}")


def runs_in(sql: Sql) -> int:
    return int(sql("SELECT COUNT(*) FROM runs"))


def restore_without_configuration(sandmoat: Sandmoat) -> None:
    """As the guide does it: of the state folder, only the database comes along."""
    old = sandmoat.state.rename(sandmoat.folder / "old-state")
    sandmoat.state.mkdir(mode=0o700)
    if (old / "sandmoat.db").exists():
        with (
            closing(sqlite3.connect(old / "sandmoat.db")) as source,
            closing(sqlite3.connect(sandmoat.state / "sandmoat.db")) as backup,
        ):
            source.backup(backup)
    sandmoat.configure("")


def test_a_restored_store_keeps_its_retention_without_its_configuration(sandmoat: Sandmoat, sql: Sql) -> None:
    server = sandmoat.serve('runs.retention = "365d"')
    server.post("/v1/projects", {"id": "red"})
    server.create()
    server.stop()
    pass_days(sql, 100)
    restore_without_configuration(sandmoat)
    assert len(sandmoat.json("ls")["items"]) == 1
    sandmoat.sh("true")
    sandmoat.configure('runs.retention = "1d"')  # A command's own file does not overrule the server's.
    sandmoat.sh("true")
    sandmoat.serve("").stop()
    assert runs_in(sql) == 3 and "project.created" in sandmoat("events").out

    pass_days(sql, 300)
    sandmoat.serve("").stop()
    assert runs_in(sql) == 2 and "project.created" not in sandmoat("events").out
    sandmoat.serve('runs.retention = "200d"').stop()
    assert runs_in(sql) == 0


def test_a_reload_tells_the_store_at_once(sandmoat: Sandmoat, sql: Sql) -> None:
    server = sandmoat.serve('runs.retention = "10d"')
    server.create()
    sandmoat.configure('runs.retention = "365d"')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config.reloaded" in server.log)
    server.stop()
    pass_days(sql, 100)
    sandmoat.serve("").stop()
    assert runs_in(sql) == 1


def test_commands_that_make_no_run_never_prune(sandmoat: Sandmoat, sql: Sql) -> None:
    sandmoat.configure('runs.retention = "1d"\nplugins.services = ["drive"]')
    sandmoat.sh("true")
    run = sql("SELECT id FROM runs")
    pass_days(sql, 5)
    for command in ["ls", f"show {run}", "events", "project list", "key list", "drive ls", "doctor", "key create"]:
        sandmoat(*command.split())
        assert sql(f"SELECT COUNT(*) FROM runs WHERE id = '{run}'") == "1", command
    sandmoat.configure("")
    sandmoat.sh("true")
    assert sql(f"SELECT COUNT(*) FROM runs WHERE id = '{run}'") == "0"


def test_the_first_releases_records_stay_until_a_retention_is_named(
    sandmoat: Sandmoat, sql: Sql, request: pytest.FixtureRequest
) -> None:
    release: Path = RELEASES[0]
    sandmoat.state.mkdir(parents=True, mode=0o700)
    if request.config.getoption("postgres", default=False):
        sql("SET ROLE sandmoat; " + (release / "postgres/dump.sql").read_text())
    else:
        shutil.copyfile(release / "sqlite/state/sandmoat.db", sandmoat.state / "sandmoat.db")
    pass_days(sql, 1000)
    events = sql("SELECT COUNT(*) FROM events")
    sandmoat("ls")
    sandmoat.sh("true")
    assert runs_in(sql) == 2

    # The new run has the default retention.
    new = "position = (SELECT MAX(position) FROM runs)"
    sql(f"UPDATE runs SET created_at = created_at - {40 * DAY}, ended_at = ended_at - {40 * DAY} WHERE {new}")
    sandmoat.serve().stop()
    assert (runs_in(sql), sql("SELECT COUNT(*) FROM events")) == (1, events)
    sandmoat.serve('runs.retention = "30d"').stop()
    assert (runs_in(sql), sql("SELECT COUNT(*) FROM events")) == (0, "0")
