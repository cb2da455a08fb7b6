"""What was written against each release still works. support.py also holds every reply to each release's document.

To add a release, see docs/architecture.md.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import FIXTURES, OPENAPI, RELEASES, ROOT, VERSION
from test_plugins import passes

CONFIG = 'identity.enabled = true\nplugins.services = ["drive"]\nruns.retention = "36500d"'
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
# Each runs in the one tier that has its store.
every_store = pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])


@every_release
@pytest.mark.parametrize("kind", ["runtime", "store", "egress", "harness", "service"])
def test_a_plugin_on_its_headers_loads_and_keeps_its_promises(sandmoat, release, kind):
    passes(sandmoat, FIXTURES / f"{kind}-{release.name}.so", 5)


def inputs_of(document, operation):
    """Each parameter and member that it takes, and whether that is required."""

    def resolved(part):
        section, name = part["$ref"].split("/")[-2:] if "$ref" in part else (None, None)
        return document["components"][section][name] if name else part

    found = {one["name"]: one.get("required", False) for one in map(resolved, operation.get("parameters", []))}
    body = resolved(operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {}))
    return found | {f"body.{name}": name in body.get("required", []) for name in body.get("properties", {})}


@every_release
def test_its_routes_are_there_and_ask_for_no_more(release):
    old = json.loads((release / "openapi.json").read_text())
    for path, operations in old["paths"].items():
        for method, operation in operations.items():
            before, now = inputs_of(old, operation), inputs_of(OPENAPI, OPENAPI["paths"][path][method])
            assert before.keys() <= now.keys() and all(before.get(name) for name in now if now[name]), (method, path)


def holds(now, before):
    """A later release may add members, and items at the end."""
    if isinstance(before, dict):
        return all(name in now and holds(now[name], value) for name, value in before.items())
    if isinstance(before, list):
        return len(now) >= len(before) and all(map(holds, now, before))
    return now == before


@every_release
@every_store
def test_its_store_and_drive_open_whole(sandmoat, request, release, store):
    kept = release / store
    sandmoat.state.mkdir(parents=True, mode=0o700)
    shutil.copytree(kept / "state", sandmoat.state, dirs_exist_ok=True, copy_function=shutil.copyfile)
    sandmoat.state.chmod(0o700)
    if store == "postgres":
        request.getfixturevalue("postgres").query(
            sandmoat.database, "SET ROLE sandmoat", (kept / "dump.sql").read_text()
        )
    expected = json.loads((kept / "answers.json").read_text())
    server = sandmoat.serve(CONFIG)
    for target, answer in expected["answers"].items():
        assert holds(server.get(target), answer), target
    run = server.create(expected["key"], drive="read")
    assert run.created["project"] == "red" and run.sh("curl -s $SANDMOAT_GATEWAY/drive/notes/a.txt") == "kept"
    assert run.events()[0]["seq"] > expected["answers"]["/v1/events"]["items"][-1]["seq"]


def fill(server):
    """Returns a project's key, and the calls that show what was stored."""
    ceiling = {"templates": ["default"], "allow": ["a.test"], "drive": "write"}
    server.post("/v1/projects", {"id": "red", "quota": {"runs": 5}, "ceiling": ceiling})
    key = server.post("/v1/projects/red/keys", {"name": "for this test alone"})["key"]
    server.request("PUT", "/v1/projects/red/drive/notes/a.txt", b"kept")
    run = server.create(key, task="é", labels={"team": "red"}, env={"A": "b"}, allow=["a.test"], drive="read")
    run.post("/exec", {"argv": ["true"]}, headers={"Idempotency-Key": "once"})
    turn = run.prompt("echo answer")
    run.get(turn + "?wait=true")
    run.request("DELETE")
    run.reaches("deleted")
    lists = ["/v1/events", "/v1/runs?label=team%3Dred", "/v1/projects/red", "/v1/projects/red/keys"]
    return key, [*lists, run.path, run.path + turn]


@every_store
def test_a_release_can_be_frozen(sandmoat, request, store):
    """With `--freeze`, it is."""
    release = (
        ROOT / "tests/frozen" if request.config.getoption("freeze", default=False) else sandmoat.folder
    ) / VERSION
    (kept := release / store).mkdir(parents=True)
    server = sandmoat.serve(CONFIG)
    key, targets = fill(server)
    answers = {target: server.get(target) for target in targets}
    server.stop()
    (kept / "answers.json").write_text(json.dumps({"key": key, "answers": answers}) + "\n")
    shutil.copytree(sandmoat.state / "drive", kept / "state/drive")
    if store == "postgres":
        dump = request.getfixturevalue("postgres").dump(sandmoat.database)
        (kept / "dump.sql").write_text(re.sub(r"^(--.*|\\.*|SET .*|)\n", "", dump, flags=re.M))
    else:
        with closing(sqlite3.connect(sandmoat.state / "sandmoat.db")) as live:
            live.execute("VACUUM INTO ?", [str(kept / "state/sandmoat.db")])
        shutil.copytree(ROOT / "sdk/include", release / "include")
        shutil.copytree(ROOT / "sdk/templates", release / "plugins", ignore=shutil.ignore_patterns("*.txt*", "*.md*"))
        shutil.copy(ROOT / "host/api/openapi.json", release)
    stored = b"".join(path.read_bytes() for path in kept.rglob("*") if path.is_file())
    assert b"echo answer" in stored and str(sandmoat.folder).encode() not in stored
