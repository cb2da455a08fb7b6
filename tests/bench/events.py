"""Counts the events that two replicas store on PostgreSQL each second, while eight projects write."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from outside import make_certificates  # noqa: E402
from postgres import Postgres  # noqa: E402
from support import Sandmoat  # noqa: E402

PROJECTS = [f"p{number}" for number in range(8)]
SECONDS = 2


class Writer:
    """One project's client, with one kept connection and one run."""

    def __init__(self, server: Any, project: str) -> None:
        self.connection = server.connect()
        self.headers = {"Authorization": "Bearer " + server.key}
        self.project = project
        self.run = self.create()

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.connection.request(method, path, None if body is None else json.dumps(body), self.headers)
        response = self.connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise RuntimeError(answer)
        return json.loads(answer or "null")

    def create(self) -> str:
        return f"/v1/runs/{self.call('POST', '/v1/runs', {'project': self.project, 'allow': ['a.test']})['id']}"

    def run_a_command(self) -> None:
        self.call("POST", self.run + "/exec", {"argv": ["true"]})

    def ask_for_refused_hosts(self) -> None:
        """It takes a new run each time, because the gateway sums up a run's decisions after the first 200."""
        run = self.create()
        self.call("POST", run + "/exec", {"argv": ["curl", "-s", "http://refused[1-200].test/"]})
        self.call("DELETE", run)

    def stream_a_turn(self) -> None:
        turn = self.call("POST", self.run + "/prompts", {"text": "talk"})["id"]
        self.call("GET", f"{self.run}/turns/{turn}?wait=true")


@dataclass
class Load:
    step: Callable[[Writer], None]
    counted: str = "COUNT(*) FROM events WHERE true"


# A host may store several deltas as one event, so that load counts the words that were stored.
WORDS = "SUM(length(data::json ->> 'text')) / length('word ') FROM events WHERE type = 'message.delta'"
LOADS = {
    "commands": Load(Writer.run_a_command),
    "refused hosts": Load(Writer.ask_for_refused_hosts),
    "streamed words": Load(Writer.stream_a_turn, WORDS),
}


def build_harness(build: Path, folder: Path) -> Path:
    source = Path(__file__).parent / "words"
    for command in (["-S", source, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={build}"], ["--build", folder]):
        subprocess.run(["cmake", *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    return folder / "words.so"


class Replicas:
    """Two servers of one build, on a database of their own."""

    def __init__(self, build: Path, folder: Path, postgres: Any) -> None:
        folder.mkdir()
        self.postgres = postgres
        self.database = postgres.new_database()
        self.user = Sandmoat(folder, build / "bin/sandmoat")
        self.user.env["DATABASE_URL"] = postgres.url(self.database)
        self.user.configure(
            'plugins.store = "postgres-store"\nplugin.postgres-store.url = { env = "DATABASE_URL" }\n'
            f'plugins.harness = "{build_harness(build, folder / "words")}"\n'
            + "".join(f'projects.{project}.ceiling.allow = ["a.test"]\n' for project in PROJECTS)
        )

    def start(self) -> None:
        self.servers = [self.user.serve(), self.user.serve()]

    def rate(self, load: Load) -> float:
        writers = [Writer(self.servers[number % 2], project) for number, project in enumerate(PROJECTS)]
        before = self.postgres.query(self.database, "SELECT MAX(seq) FROM events")
        began = time.monotonic()

        def write(writer: Writer) -> None:
            while time.monotonic() < began + SECONDS:
                load.step(writer)

        with ThreadPoolExecutor(len(writers)) as threads:
            list(threads.map(write, writers))
        seconds = time.monotonic() - began
        count = int(self.postgres.query(self.database, f"SELECT {load.counted} AND seq > {before}"))
        for writer in writers:
            writer.call("DELETE", writer.run)
        return count / seconds

    def close(self) -> None:
        self.user.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--beside", type=Path, metavar="BUILD", help="another build folder, to measure in turn")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--commit-delay", type=int, default=0, metavar="MICROSECONDS", help="simulate a slower disk")
    options = parser.parse_args()
    builds = [options.program.resolve().parents[1], *([options.beside.resolve()] if options.beside else [])]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, ExitStack() as cleanup:
        folder = Path(name)
        make_certificates(folder)
        postgres = cleanup.enter_context(closing(Postgres(folder)))
        settings = {"fsync": "on", "commit_delay": options.commit_delay, "commit_siblings": 0}
        changes = [f"ALTER SYSTEM SET {key} = {value}" for key, value in settings.items()]
        postgres.query("postgres", *changes, "SELECT pg_reload_conf()")
        contenders = [
            cleanup.enter_context(closing(Replicas(build, folder / str(number), postgres)))
            for number, build in enumerate(builds)
        ]
        for replicas in contenders:
            replicas.start()
        print(f"{'per second':16}{'this build':>12}" + (f"{'the other':>12}{'ratio':>8}" if options.beside else ""))
        for title, load in LOADS.items():
            rounds = [[replicas.rate(load) for replicas in contenders] for _ in range(options.rounds)]
            rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
            ratio = f"{rates[0] / rates[1]:8.1f}" if options.beside else ""
            print(f"{title:16}" + "".join(f"{rate:12.0f}" for rate in rates) + ratio, flush=True)


if __name__ == "__main__":
    main()
