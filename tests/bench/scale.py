"""Claims and lists on a host with many idle sandboxes, and on one with many old runs, each beside a smaller one."""

import argparse
import re
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from server import wait_until
from start import PAUSE, WARM_UP_ROUNDS, Contender, WarmClaims, race

OLD_RUNS = 100_000
SMALL = {"labels": {"team": "red"}}


def listing(server: WarmClaims, query: str) -> Contender:
    def timed() -> float:
        began = time.perf_counter()
        items = server.call("GET", f"/runs?limit=50{query}")["items"]
        taken = time.perf_counter() - began
        if len(items) != (0 if "other" in query else 50):
            raise RuntimeError(f"{query} gave {len(items)} runs")
        return taken

    return timed


def compare(servers: dict[str, WarmClaims], queries: list[str], rounds: int) -> None:
    for server in servers.values():
        server.connect()
        wait_until(server.pool_is_full)
    for query in queries:
        lists = {f"list{query}, {name}": listing(server, query) for name, server in servers.items()}
        race(lists, rounds, WARM_UP_ROUNDS, 0)
    race({f"claim, {name}": server for name, server in servers.items()}, rounds, WARM_UP_ROUNDS, PAUSE)


def available_memory() -> float:
    """In MiB, of the whole machine, so that the kernel's share counts too."""
    time.sleep(3)
    return int(re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0]) / 1024


def idle_sandboxes(few: WarmClaims, many: WarmClaims, rounds: int) -> None:
    for server, count in ((few, 50), (many, 500)):
        server.connect()
        before = available_memory()
        for _ in range(count):
            server.call("POST", "/runs")
        print(f"{count} idle sandboxes take {(before - available_memory()) / count:.1f} MiB each")
    compare({"50 idle": few, "500 idle": many}, ["&state=ready"], rounds)


def multiply(store: Path) -> None:
    """Copies the first run, with its events, epoch and label, back over the last 29 days."""
    with closing(sqlite3.connect(store)) as database, database:
        first = database.execute("SELECT id FROM runs ORDER BY position").fetchone()[0]
        changes = {
            "runs": {
                "position": "n + 100",
                "id": "'old-' || n",
                "created_at": f"created_at - ({OLD_RUNS} - n) * 25000",
            },
            "events": {"seq": "NULL", "id": "''", "run": "'old-' || n"},
            "epochs": {"bootstrap_hash": "n", "run": "'old-' || n", "address": "n"},
            "run_labels": {"run": "'old-' || n", "run_position": "n + 100"},
        }
        for table, changed in changes.items():
            columns = [changed.get(row[1], row[1]) for row in database.execute(f"PRAGMA table_info({table})")]
            database.execute(
                f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {OLD_RUNS})"
                f" INSERT INTO {table} SELECT {', '.join(columns)} FROM copies CROSS JOIN {table}"
                f" WHERE {'id' if table == 'runs' else 'run'} = ?",
                [first],
            )


def old_runs(new: WarmClaims, old: WarmClaims, rounds: int) -> None:
    for server in (new, old):
        server.connect()
        for _ in range(50):
            server.call("DELETE", "/runs/" + server.call("POST", "/runs", SMALL)["id"])
    multiply(old.folder / "sandmoat.db")
    compare(
        {"50 runs": new, "100,000": old},
        ["", "&label=team%3Dred", "&project=default", "&project=other&label=team%3Dred"],
        rounds,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    for measure in (old_runs, idle_sandboxes):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as cleanup:
            small, large = (cleanup.enter_context(closing(WarmClaims(options.program, Path(folder, n)))) for n in "ab")
            measure(small, large, options.rounds)


if __name__ == "__main__":
    main()
