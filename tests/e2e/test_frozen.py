"""What was written against each release still works. support.py also holds every reply to each release's document.

To add a release, see docs/contributing.md.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from functools import reduce
from operator import getitem

import pytest
from support import FIXTURES, OPENAPI, RELEASES, ROOT, VERSION
from test_plugins import passes

CONFIG = 'identity.enabled = true\nplugins.services = ["drive"]\nruns.retention = "36500d"'
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
every_kind = pytest.mark.parametrize("kind", ["runtime", "store", "egress", "harness", "service"])
# Each runs in the one tier that has its store.
every_store = pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])


@every_release
@every_kind
def test_a_plugins_source_compiles_today_and_keeps_its_promises(sandmoat, release, kind):
    """Services and harnesses are unchanged. frozen_plugins.cmake gives the other kinds the changelog's edits."""
    passes(sandmoat, FIXTURES / f"{kind}-{release.name}.so", 5)


@every_release
@every_kind
def test_a_plugins_binary_is_refused_with_the_advice_to_rebuild_it(sandmoat, release, kind):
    library = FIXTURES / f"{kind}-{release.name}-binary.so"
    sandmoat.configure(f'plugins.services = ["{library}"]' if kind == "service" else f'plugins.{kind} = "{library}"')
    message = sandmoat.fails("run", "--", "true")
    assert f"{library} was built with SDK" in message and "Rebuild it" in message


def inlined(part, document):
    if isinstance(part, list):
        return [inlined(item, document) for item in part]
    if isinstance(part, dict) and "$ref" in part:
        return inlined(reduce(getitem, part["$ref"].split("/")[1:], document), document)
    return {name: inlined(value, document) for name, value in part.items()} if isinstance(part, dict) else part


def inputs_of(document):
    """One schema, with a member for each operation, and in that for each parameter and kind of body."""
    operations = {}
    for path, methods in inlined(document["paths"], document).items():
        for method, operation in methods.items():
            parameters, body = operation.get("parameters", []), operation.get("requestBody", {})
            members = {one["name"]: one["schema"] for one in parameters}
            members |= {kind: one.get("schema", {}) for kind, one in body.get("content", {}).items()}
            required = [one["name"] for one in parameters if one.get("required")] + ["body"] * ("required" in body)
            operations[f"{method} {path}"] = {"properties": members, "required": required}
    return {"properties": operations}


def choices(schema):
    beside = {word: value for word, value in schema.items() if word != "anyOf"}
    return [beside | choice for choice in schema.get("anyOf", [{}])]


def narrowed(before, now, where=""):
    """Where the schema `now` may refuse what `before` took."""
    if "anyOf" in before or "anyOf" in now:
        for old in choices(before):
            if all(any(narrowed(old, new, ".")) for new in choices(now)):
                yield f"{where}/anyOf"
        return
    members, others = before.get("properties", {}), before.get("additionalProperties", False)
    yield from (f"{where}/{name}" for name in members.keys() - now.get("properties", {}).keys())
    for name, new in now.get("properties", {}).items():
        if (old := members.get(name, others)) is not False:
            yield from narrowed({} if old is True else old, new, f"{where}/{name}")
    for word in now.keys() - {"properties", "description"}:
        old, new = before.get(word), now[word]
        if isinstance(old, dict) and isinstance(new, dict):
            yield from narrowed(old, new, f"{where}/{word}")
        elif not allows_as_much(word, old, new):
            yield f"{where}/{word}"


def allows_as_much(word, old, new):
    if word == "required":
        return set(new) <= set(old or [])
    if old is None or old == new:
        return old == new
    if word in ("type", "enum"):
        return all(
            one in (new if isinstance(new, list) else [new]) for one in (old if isinstance(old, list) else [old])
        )
    return new > old if word.startswith("max") else word.startswith("min") and new < old


@every_release
def test_its_routes_are_there_and_take_all_that_they_took(release):
    assert list(narrowed(inputs_of(json.loads((release / "openapi.json").read_text())), inputs_of(OPENAPI))) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"/v1/pools"', '"/v1/ponds"'),
        ('"cwd":', '"folder":'),
        ('"required": ["argv"]', '"required": ["argv", "cwd"]'),
        ('["text", "base64"]', '["text"]'),
        ('"maximum": 1000', '"maximum": 100'),
        ('"minimum": 0', '"minimum": 1'),
        ('"anyOf":', '"maxLength": 1, "anyOf":'),
        ('"additionalProperties": {', '"properties": {"a": {"type": "null"}}, "additionalProperties": {'),
        ('{"type": "string"}', '{"type": "string", "maxLength": 9}'),
    ],
)
def test_a_route_that_takes_less_is_noticed(old, new):
    changed = json.loads(json.dumps(OPENAPI).replace(old, new))
    assert list(narrowed(inputs_of(OPENAPI), inputs_of(changed)))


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
        shutil.copytree(ROOT / "sdk/support/sandmoat", release / "include/sandmoat", dirs_exist_ok=True)
        shutil.copytree(ROOT / "sdk/templates", release / "plugins", ignore=shutil.ignore_patterns("*.txt*", "*.md*"))
        shutil.copy(ROOT / "host/rest/openapi.json", release)
    stored = b"".join(path.read_bytes() for path in kept.rglob("*") if path.is_file())
    assert b"echo answer" in stored and str(sandmoat.folder).encode() not in stored
