"""A project that has the name of an earlier one gets nothing of it, and administrators keep the audit trail."""

import http.client
import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from support import OPENAPI, RELEASES, Run, Sandmoat, Server, eventually
from test_projects import project, status_of
from test_retention import Sql, sql  # noqa: F401

pytestmark = pytest.mark.any_store
ONCE = {"Idempotency-Key": "once"}


def leave_records(server: Server, key: str) -> Run:
    run = Run(server, server.post("/v1/runs", {"labels": {"team": "old"}}, key=key, headers=ONCE))
    run.exec("echo old-secret")
    run.get(run.prompt("echo old-secret") + "?wait=true")
    run.request("DELETE")
    return run


def sees_nothing(server: Server, key: str, old: Run) -> None:
    for query in ["", "?label=team%3Dold", "?state=deleted", "?project=acme&limit=1"]:
        assert server.get("/v1/runs" + query, key=key) == {"items": [], "next": None}
    for query in ["", "?cursor=1&limit=2", "?since=2000-01-01T00:00:00Z"]:
        assert {event["type"] for event in server.get("/v1/events" + query, key=key)["items"]} <= {
            "project.created",
            "key.created",
        }
    for path, methods in OPENAPI["paths"].items():
        for method in methods if path.startswith("/v1/runs/") else []:
            parts = ["1" if part.startswith("{") else part for part in path.split("/")[4:]]
            assert status_of(server, method.upper(), "/".join([old.path, *parts]), key=key) == 404, (method, path)


def test_a_new_project_sees_nothing_of_a_deleted_one(sandmoat: Sandmoat, sql: Sql) -> None:  # noqa: F811
    first, second = sandmoat.serve(), sandmoat.serve()
    old = leave_records(first, project(first, "acme"))
    old_key = first.post("/v1/projects/acme/keys", headers={"Idempotency-Key": "key"})
    second.get(old.path, key=old_key["key"])  # Whatever the second host caches, it now has.
    sql("INSERT INTO daily_tokens VALUES ('acme', 0, 1000)")
    first.request("DELETE", "/v1/projects/acme")
    key = project(first, "acme", quota={"runs_per_hour": 1})
    old.reaches("deleted")
    # The old run's last events can come after the new project's first.
    columns = "time, type, project, run, turn, actor, origin, host, data"
    sql(f"INSERT INTO events ({columns}) SELECT {columns} FROM events WHERE run = '{old.id}'")
    for server in (first, second):
        sees_nothing(server, key, old)
    assert sql("SELECT COUNT(*) FROM daily_tokens") == "0"
    assert first.post("/v1/projects/acme/keys", headers={"Idempotency-Key": "key"})["id"] != old_key["id"]

    new = Run(second, second.post("/v1/runs", {"labels": {"team": "old"}}, key=key, headers=ONCE))
    assert [run["id"] for run in first.get("/v1/runs", key=key)["items"]] == [new.id] != [old.id]
    assert first.get(new.path, key=key)["id"] == new.id
    paged, cursor = [], "0"
    while cursor:
        page = first.get(f"/v1/events?limit=2&cursor={cursor}", key=key)
        paged, cursor = paged + page["items"], page["next"]
    assert [event["type"] for event in paged[:4]] == ["project.created", "key.created", "key.created", "state"]
    assert {event["run"] for event in paged} == {None, new.id}
    with first.open("GET", "/v1/events", headers={"Accept": "text/event-stream"}, key=key) as stream:
        lines = (json.loads(line[6:]) for line in stream if line.startswith(b"data: "))
        assert [next(lines) for _ in paged] == paged

    assert [run["id"] for run in first.get("/v1/runs?project=acme")["items"]] == [new.id, old.id]
    assert "old-secret" in json.dumps(first.get("/v1/events?project=acme&limit=1000"))


def test_nor_does_one_that_is_declared_later(sandmoat: Sandmoat, server: Server) -> None:
    old = leave_records(server, project(server, "acme"))
    server.request("DELETE", "/v1/projects/acme")
    sandmoat.configure("[projects.acme]")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config.reloaded" in server.log)
    sees_nothing(server, server.post("/v1/projects/acme/keys")["key"], old)


def test_nor_one_that_follows_a_declared_project_whose_run_lives_on(sandmoat: Sandmoat) -> None:
    def reload(declared: str) -> None:
        reloads = server.log.count("config.reloaded")
        sandmoat.configure(drive + declared)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log.count("config.reloaded") > reloads)

    drive, acme = 'plugins.services = ["drive"]\n', 'projects.acme.ceiling.drive = "write"'
    server = sandmoat.serve(drive + acme)
    old = server.create(project="acme", labels={"team": "old"}, drive="write")
    file = "/v1/projects/acme/drive/file"
    server.request("PUT", file, b"old-secret")
    reload("")
    assert "still has data in /drive" in server.post("/v1/projects", {"id": "acme"}, status=409)["detail"]
    reload(acme)
    server.request("DELETE", file)
    reload("")
    key = project(server, "acme", quota={"runs": 1})
    sees_nothing(server, key, old)
    server.create(key)
    server.request("PUT", file, b"new-secret")
    assert "no longer exists" in old.sh("curl -s $SANDMOAT_GATEWAY/drive/file")
    old.request("PATCH", body={"limits": {"cpu": 0.5}}, status=403)


def test_a_stream_of_the_old_project_gets_nothing_of_the_new(server: Server) -> None:
    key = project(server, "acme")
    with server.open("GET", "/v1/events", headers={"Accept": "text/event-stream"}, key=key) as stream:
        assert b"project.created" in stream.readline() + stream.readline()
        server.request("DELETE", "/v1/projects/acme")
        project(server, "acme")
        with pytest.raises(http.client.IncompleteRead) as cut:
            stream.read()
    assert b"project.created" not in cut.value.partial.partition(b"project.deleted")[2]


@pytest.mark.sqlite
def test_a_name_that_the_first_release_reused_is_kept_apart_too(sandmoat: Sandmoat) -> None:
    kept = RELEASES[0] / "sqlite"
    sandmoat.state.mkdir(parents=True, mode=0o700)
    shutil.copyfile(kept / "state/sandmoat.db", sandmoat.state / "sandmoat.db")
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db")) as store, store:
        for kind in ("project.deleted", "project.created"):
            copy = "SELECT NULL, time, ?, project, run, turn, actor, origin, host, data FROM events"
            store.execute(f"INSERT INTO events {copy} WHERE type = 'project.created' LIMIT 1", [kind])
    key = json.loads((kept / "answers.json").read_text())["key"]
    server = sandmoat.serve()
    assert (len(server.get("/v1/runs")["items"]), server.get("/v1/runs", key=key)["items"]) == (1, [])
    assert [event["type"] for event in server.get("/v1/events", key=key)["items"]] == ["project.created"]
