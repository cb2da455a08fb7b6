"""Named admin keys, the roles `viewer` and `metrics`, and the events for refusals."""

import hashlib
import sqlite3

import pytest
from support import OPENAPI, eventually, read_tar

pytestmark = pytest.mark.any_store


def key_for(server, role, project="default"):
    return server.post(f"/v1/projects/{project}/keys", {"role": role})["key"]


def trail(server, kind, count=1):
    return eventually(
        lambda: len(items := server.get(f"/v1/events?limit=1000&type={kind}")["items"]) >= count and items
    )


def test_each_admin_key_acts_under_a_name_of_its_own(sandmoat):
    keys = {name: f"{name}-0123456789abcdef" for name in ("A", "B", "ops.key")}
    sandmoat.env |= keys
    (sandmoat.folder / "ops.key").write_text(keys["ops.key"])
    listed = f'{{ name = "alice", env = "A" }}, {{ env = "B" }}, {{ file = "{sandmoat.folder}/ops.key" }}'
    server = sandmoat.serve(f"server.admin_keys = [{listed}]")
    server.key = keys["A"]
    runs = [server.create(key=key) for key in keys.values()]
    assert [run.created["created_by"] for run in runs] == ["admin:alice", "admin:B", "admin:ops.key"]
    runs[0].request("DELETE", key=keys["B"])
    assert [event["actor"] for event in runs[0].events("state") if event["actor"] != "host"] == [
        "admin:alice",
        "admin:B",
    ]
    assert server.get("/v1/whoami") == {"actor": "admin:alice", "roles": [{"role": "admin", "projects": []}]}


def test_a_viewer_changes_nothing_and_a_metrics_key_reads_nothing_else_on_any_route(server):
    viewer, metrics = key_for(server, "viewer"), key_for(server, "metrics")
    run = server.create(env={"PRIVATE": "only-for-members"})
    run.request("PUT", "/files/f", b"text")
    names = {"run": run.id, "project": "default", "path": "f", "process": run.spawn("sleep 600").split("/")[-1]}
    names |= {"approval": "ask-a", "snapshot": run.post("/snapshots", {})["id"], "port": "80", "key": "key-a"}
    names["turn"] = run.prompt("sleep 600").split("/")[-1]
    server.request("PUT", "/v1/projects/default/drive/f", b"text")
    may_not_read = ("/stdout", "/stderr", "/ports/{port}", "/keys", "/v1/drain", "/metrics")
    for path, methods in OPENAPI["paths"].items():
        for method, described in methods.items():
            if described.get("security") == [] or path == "/v1/whoami":
                continue
            target, body = path.format(**names), b"{}" if method in ("post", "patch") else None
            server.request(method.upper(), target, body, key=metrics, status=200 if path == "/metrics" else 403)
            upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
            headers = upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="} if "{port}" in path else {}
            with server.open(method.upper(), target, body, headers, key=viewer) as answer:
                assert (answer.status == 403) == (method != "get" or path.endswith(may_not_read)), (method, path)
    assert run.get()["end_reason"] is None and len(server.get("/v1/snapshots")["items"]) == 1
    assert run.request("GET", "/files/f", key=viewer).body == b"text"

    pid = run.sh("pgrep -o sleep").strip()
    for path in (
        f"%2Fproc/{pid}/environ",
        f"%2Fworkspace/../proc/{pid}/environ",
        f"../proc/{pid}/environ",
        f"%2Fdev/shm/../../proc/{pid}/environ",
    ):
        with server.open("GET", f"{run.path}/files/{path}", key=viewer) as answer:
            assert answer.status >= 400 and b"only-for-members" not in answer.read()


def test_a_viewers_download_does_not_count_as_collecting_the_artifacts(server):
    run = server.create()
    run.sh("echo made > out/result")
    assert read_tar(run.request("GET", "/artifacts", key=key_for(server, "viewer")).body) == {"result": b"made\n"}
    run.request("DELETE")
    run.reaches("deleted")
    assert read_tar(run.request("GET", "/artifacts").body) == {"result": b"made\n"}


@pytest.mark.sqlite
def test_release_0_1_0_would_find_no_key_of_another_role(sandmoat):
    viewer = sandmoat.json("key", "create", "--role", "viewer")
    member = sandmoat.json("key", "create")
    assert [key["role"] for key in sandmoat.json("key", "list")["items"]] == ["viewer", "member"]
    stored = {row[0] for row in sqlite3.connect(sandmoat.state / "sandmoat.db").execute("SELECT hash FROM api_keys")}
    assert [hashlib.sha256(key["key"].encode()).hexdigest() in stored for key in (viewer, member)] == [False, True]


def test_failed_sign_ins_and_refusals_are_events_that_hold_no_key(sandmoat):
    server = sandmoat.serve("projects.red.quota.runs = 1\nprojects.blue = {}")
    made = server.post("/v1/projects/red/keys", {})
    server.create(key=made["key"])
    server.request("GET", "/v1/runs", key="smk_mistyped-key", status=401)
    server.request("GET", "/v1/runs", key="", status=401)
    server.post("/v1/runs", {"allow": ["a.test"]}, key=made["key"], status=403)
    server.post("/v1/runs", {}, key=made["key"], status=429, headers={"Idempotency-Key": "k"})
    server.post("/v1/runs", {"project": "blue"}, key=made["key"], status=403)
    server.request("GET", "/v1/runs/run-none", key=made["key"], status=404)

    refused = trail(server, "request.refused", 3)
    assert [(event["actor"], event["project"], event["data"]["code"]) for event in refused] == [
        (made["id"], "red", code) for code in ("forbidden", "over_quota", "forbidden")
    ]
    assert "a.test" in refused[0]["data"]["detail"] and refused[0]["data"]["route"] == "POST /v1/runs"
    [failed] = trail(server, "auth.failed")
    assert (failed["actor"], failed["project"], failed["data"]["address"]) == ("unknown", None, "127.0.0.1")
    assert "mistyped" not in str(failed) + server.log and '"auth.failed"' in server.log


def test_a_flood_of_refusals_is_summarised_and_hides_nobody_elses(sandmoat):
    server = sandmoat.serve()
    viewer = key_for(server, "viewer")
    for number in range(500):
        with server.open("GET", "/v1/runs", key=f"guess-{number}") as answer:
            assert answer.status == 401
    server.post("/v1/runs", {}, key=viewer, status=403)
    assert len(trail(server, "request.refused")) == 1
    assert 'sandmoat_refusals_total{code="unauthorized"} 500' in server.request("GET", "/metrics").body.decode()
    server.stop()
    counts = [event["data"]["count"] for event in trail(sandmoat.serve(), "auth.failed")]
    assert sum(counts) == 500 and len(counts) < 50
