"""Projects, their keys, ceilings and quotas, idempotency keys and the audit trail."""

import http.client
import json
import re
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DEFAULT_PIDS, OPENAPI, MiB, eventually

pytestmark = pytest.mark.any_store


def project(server, name, **body):
    """Makes a project, and returns a key of it."""
    server.post("/v1/projects", {"id": name} | body, status=201)
    return server.post(f"/v1/projects/{name}/keys", {"name": "test"})["key"]


def status_of(server, *request, **options):
    with server.open(*request, **options) as response:
        return response.status


def test_a_key_can_neither_see_nor_touch_another_project_on_any_route(sandmoat):
    server = sandmoat.serve('[warm_pool]\nenabled = true\nsize = 1\nprojects = ["red"]')
    red, blue = project(server, "red"), project(server, "blue")
    run = server.create(key=red, labels={"k": "v"})
    run.request("PUT", "/files/f", b"secret")
    names = {"run": run.id, "project": "red", "path": "f", "process": run.spawn("sleep 600").split("/")[-1]}
    names |= {
        "approval": "ask-a",
        "snapshot": run.post("/snapshots", {}, key=red)["id"],
        "port": "80",
        "turn": run.prompt("sleep 600").split("/")[-1],
        "key": server.get("/v1/projects/red/keys")["items"][0]["id"],
    }
    run.reaches("running")
    before = run.events()

    for path, methods in OPENAPI["paths"].items():
        for method in map(str.upper, methods):
            if path.startswith("/v1/sign-in"):
                continue  # These need no key, and are about no project.
            if path.startswith("/v1") and "{" in path:
                status = 403 if "admin" in methods[method.lower()].get("description", "") else 404
                theirs = server.request(method, path.format(**names), key=blue, status=status).body
                nobodys = server.request(
                    method,
                    path.format(**names | {"run": "run-none", "project": "none", "snapshot": "snap-none"}),
                    key=blue,
                    status=status,
                ).body
                theirs = theirs.replace(names["snapshot"].encode(), b"snap-none")
                assert theirs.replace(run.id.encode(), b"run-none").replace(b"'red'", b"'none'") == nobodys
            elif path in ("/v1/drain", "/v1/reload"):
                server.request(method, path, key=red, status=403)
            elif path.startswith("/v1") and method == "GET":
                assert not re.search(rb'"red"|' + run.id.encode(), server.request(method, path, key=blue).body)
                assert b'"red"' in server.request(method, path, key=red).body
    for method, target, body in [
        ("GET", "/v1/runs?project=red", None),
        ("GET", "/v1/events?project=red", None),
        ("GET", "/v1/events?project=", None),
        ("GET", "/metrics", None),
        ("POST", "/v1/runs", {"project": "red"}),
        ("POST", "/v1/runs", {"project": "default"}),
        ("POST", "/v1/projects", {"id": "x"}),
        ("PATCH", "/v1/projects/blue", {"quota": None}),
        ("POST", "/v1/projects/blue/keys", {}),
    ]:
        server.request(method, target, body, key=blue, status=403)
    assert server.get("/v1/runs?label=k=v", key=blue)["items"] == []
    assert run.events() == before
    assert run.request("GET", "/files/f", key=red).body == b"secret"
    assert run.created["created_by"] == names["key"]


@pytest.mark.sqlite
def test_keys_are_stored_hashed_expire_and_are_revoked(sandmoat, server):
    server.post("/v1/projects", {"id": "red"})
    lasting = server.post(
        "/v1/projects/red/keys",
        {"name": "ci", "expires_at": "2999-01-01T02:00:00.5+02:00"},
        headers={"Idempotency-Key": "k"},
    )
    brief = server.post("/v1/projects/red/keys", {"expires_in": "1s"})
    assert lasting["expires_at"] == "2999-01-01T00:00:00.500Z"
    assert (
        server.post(
            "/v1/projects/red/keys",
            {"name": "ci", "expires_at": "2999-01-01T02:00:00.5+02:00"},
            headers={"Idempotency-Key": "k"},
        )
        == lasting
    )
    for wrong in ("2001-01-01T00:00:00Z", "tomorrow", "2999-13-01T00:00:00Z", "2999-01-01"):
        server.post("/v1/projects/red/keys", {"expires_at": wrong}, status=400)
    assert [sorted(key) for key in server.get("/v1/projects/red/keys")["items"]] == [
        ["created_at", "expires_at", "id", "name", "project", "role"]
    ] * 2
    stored = b"".join(path.read_bytes() for path in sandmoat.state.glob("sandmoat.db*")) + server.log.encode()
    assert lasting["id"].encode() in stored and lasting["key"].encode() not in stored

    eventually(lambda: status_of(server, "GET", "/v1/runs", key=brief["key"]) == 401)
    stream = server.open("GET", "/v1/events", headers={"Accept": "text/event-stream"}, key=lasting["key"])
    assert stream.status == 200
    server.request("DELETE", "/v1/projects/red/keys/" + lasting["id"])
    server.get("/v1/runs", key=lasting["key"], status=401)
    time.sleep(1.1)  # A stream checks its key again after a second.
    server.post("/v1/projects/red/keys", {"name": "after"})
    with pytest.raises(http.client.IncompleteRead) as cut:
        stream.read()
    assert b'"after"' not in cut.value.partial


def test_a_ceiling_bounds_what_a_run_may_ask_for(sandmoat):
    server = sandmoat.serve('[templates.big]\nmemory = "4GiB"')
    key = project(server, "red", ceiling={"limits": {"memory": "256MiB", "deadline": "10m"}})
    run = server.create(key=key)
    assert run.created["limits"] == {
        "cpu": 1,
        "memory": 256 * MiB,
        "disk": 128 * MiB,
        "pids": DEFAULT_PIDS,
        "deadline": 600,
    }
    too_much = {"memory": "257MiB", "cpu": 2, "disk": "200MiB", "deadline": "11m"} | (
        {"pids": 513} if DEFAULT_PIDS else {}
    )
    for body in [{"template": "big"}, *({"limits": {name: value}} for name, value in too_much.items())]:
        assert "ceiling" in server.post("/v1/runs", body, key=key, status=403)["detail"]
        server.post("/v1/runs", body | {"project": "red"}, status=403)
    for limits in ({"memory": "512MiB"}, {"deadline": "10m"}):
        run.request("PATCH", body={"limits": limits}, key=key, status=403)

    server.request("PATCH", "/v1/projects/red", {"ceiling": {"templates": ["big"], "limits": {"memory": "1GiB"}}})
    assert run.request("PATCH", body={"limits": {"memory": "512MiB"}}, key=key).json["limits"]["memory"] == 512 * MiB
    assert server.create(key=key, template="big").created["limits"]["deadline"] == 600
    server.post("/v1/runs", key=key, status=403)


def test_a_ceiling_reads_back_as_it_is_written_and_is_checked(server):
    ceiling = {"allow": ["*.a.test", "b.test:8443"], "credentials": ["github"], "templates": []}
    made = server.post("/v1/projects", {"id": "red", "ceiling": ceiling, "quota": {"cpu": "500m"}})
    assert server.request("PATCH", "/v1/projects/red", {name: made[name] for name in ("quota", "ceiling")}).json == made
    reset = server.request("PATCH", "/v1/projects/red", {"ceiling": {"templates": None}}).json
    assert reset["ceiling"]["templates"] == ["default"]
    for entry in ("*", "*.com", "no such host", "a.test:0", "a.*.test"):
        problem = server.request("PATCH", "/v1/projects/red", {"ceiling": {"allow": [entry]}}, status=400).json
        assert repr(entry) in problem["detail"]


def test_the_pool_builds_what_a_projects_runs_get(sandmoat):
    templates = '[templates.default]\nmemory = "1GiB"\ndisk = "512MiB"\n[templates.other]'
    server = sandmoat.serve('[warm_pool]\nenabled = true\nsize = 1\nprojects = ["red"]\n' + templates)
    assert {pool["error"] for pool in server.get("/v1/pools")["items"]} == {"there is no project 'red'"}
    key = project(server, "red", ceiling={"limits": {"memory": "256MiB"}})
    warm = [{"project": "red", "template": "default", "size": 1, "ready": 1, "error": None}]
    eventually(lambda: server.get("/v1/pools")["items"] == warm)
    run = server.create(key=key).created
    assert (run["source"], run["limits"]["memory"], run["limits"]["disk"]) == ("pool", 256 * MiB, 128 * MiB)


def test_an_upload_does_not_outlast_its_key(server):
    key = project(server, "red")
    run = server.create(key=key)

    def pieces():
        yield b"begun"
        eventually(lambda: run.events("files.written"))
        server.request("DELETE", "/v1/projects/red/keys/" + run.created["created_by"])
        time.sleep(1.1)
        yield b"late"

    run.request("PUT", "/files/f", pieces(), key=key, status=401)
    run.get("/files/f", status=404)


@pytest.mark.sqlite
def test_records_are_pruned_by_the_server_alone_once_there_has_been_one(sandmoat):
    def runs_left_once_old():
        with sqlite3.connect(sandmoat.state / "sandmoat.db") as store:
            store.execute("UPDATE runs SET created_at = 1, ended_at = 1")
        sandmoat.sh("true")
        return len(sandmoat.json("ls")["items"]) - 1

    sandmoat.sh("true")
    assert runs_left_once_old() == 0
    server = sandmoat.serve()
    server.process.terminate()
    server.process.wait()
    sandmoat.sh("true")
    assert runs_left_once_old() == 2
    sandmoat.serve()
    eventually(lambda: len(sandmoat.json("ls")["items"]) == 1)


def test_a_quota_holds_under_concurrent_requests_to_two_hosts(sandmoat):
    servers = [sandmoat.serve(), sandmoat.serve()]
    key = project(servers[0], "red", quota={"runs": 5})
    with ThreadPoolExecutor(20) as threads:
        statuses = list(threads.map(lambda i: status_of(servers[i % 2], "POST", "/v1/runs", key=key), range(20)))
    assert sorted(statuses) == [201] * 5 + [429] * 15
    assert len(servers[1].get("/v1/runs")["items"]) == 5


def test_quotas_change_while_runs_live(server):
    key = project(server, "red", quota={"cpu": 1.5, "memory": "1GiB", "runs_per_hour": 4})

    def refused(name, **limits):
        problem = server.post("/v1/runs", {"limits": limits}, key=key, status=429)
        return problem["code"] == "over_quota" and f"`{name}`" in problem["detail"]

    first, second = (server.create(key=key, limits={"cpu": 0.5, "memory": "256MiB"}) for _ in range(2))
    assert refused("cpu", cpu=0.6, memory="64MiB") and refused("memory", cpu=0.5, memory="513MiB")
    first.request("PATCH", body={"limits": {"memory": "769MiB"}}, status=429)
    first.request("PATCH", body={"limits": {"memory": "768MiB"}})
    changed = server.request("PATCH", "/v1/projects/red", {"quota": {"runs": 1, "memory": None}}).json["quota"]
    assert changed == {
        "runs": 1,
        "runs_per_hour": 4,
        "cpu": 1.5,
        "memory": None,
        "tokens_per_run": None,
        "tokens_per_day": None,
        "storage": None,
        "drive": None,
    }
    assert first.sh("echo alive") == "alive\n" and refused("runs", cpu=0.1)
    for run in (first, second):
        run.request("DELETE")
    for _ in range(2):
        server.create(key=key).request("DELETE")
    assert refused("runs_per_hour")


def test_a_declared_project_is_changed_only_in_its_file(sandmoat):
    server = sandmoat.serve("[projects.red]\nquota = { runs = 1 }")
    key = server.post("/v1/projects/red/keys")["key"]
    server.create(key=key)
    server.post("/v1/runs", key=key, status=429)
    for method in ("PATCH", "DELETE"):
        assert "configuration" in server.request(method, "/v1/projects/red", status=409).json["detail"]
    server.post("/v1/projects", {"id": "red"}, status=409)

    def reload(text, times):
        sandmoat.configure(text)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log.count("config.reloaded") == times)

    reload("[projects.red]\nquota = { runs = 2 }", 1)
    server.create(key=key)
    reload("", 2)
    server.get("/v1/runs", key=key, status=401)
    server.post("/v1/projects", {"id": "red"})
    server.get("/v1/runs", key=key, status=401)


def test_a_project_is_deleted_with_its_keys_once_its_runs_have_ended(server):
    key = project(server, "red")
    run = server.create(key=key)
    server.request("DELETE", "/v1/projects/red", status=409)
    server.request("DELETE", "/v1/projects/default", status=409)
    run.request("DELETE")
    server.request("DELETE", "/v1/projects/red")
    server.get("/v1/runs", key=key, status=401)
    assert [item["id"] for item in server.get("/v1/projects")["items"]] == ["default"]
    assert len(server.get("/v1/events?type=key.revoked")["items"]) == 1


def test_duplicates_join_or_repeat_the_first_answer(server):
    def post(target, body, key=None, name="once", **options):
        return server.request("POST", target, body, headers={"Idempotency-Key": name}, key=key, **options)

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: post("/v1/runs", {"task": "t"}, status=201), range(8)))
    assert len({reply.body for reply in replies}) == len(server.get("/v1/runs")["items"]) == 1
    assert post("/v1/runs", {"task": "other"}, status=422).json["code"] == "idempotency_mismatch"
    assert post("/v1/runs", {"task": "t"}, key=project(server, "red")).json["project"] == "red"

    for name in ("red", "default"):
        assert post(f"/v1/projects/{name}/keys", {}, name="key").json["project"] == name

    path = replies[0].headers["Location"]
    count = {"argv": ["sh", "-c", "echo >>n; wc -l <n"]}
    assert [post(path + "/exec", count, name=name).json["stdout"] for name in "aab"] == ["1\n", "1\n", "2\n"]
    assert len({post(path + "/prompts", {"text": "true"}, name="p").json["id"] for _ in range(2)}) == 1

    full = project(server, "full", quota={"runs": 0})
    post("/v1/runs", {}, key=full, status=429)
    server.request("PATCH", "/v1/projects/full", {"quota": {"runs": 1}})
    post("/v1/runs", {}, key=full, status=201)


def test_an_idempotency_key_outlasts_a_crash(sandmoat):
    server = sandmoat.serve()
    once = {"headers": {"Idempotency-Key": "create"}}
    created = server.post("/v1/runs", **once)
    command = (f"/v1/runs/{created['id']}/exec", {"argv": ["sleep", "600"]})
    with ThreadPoolExecutor() as threads:
        threads.submit(server.open, "POST", *command, headers={"Idempotency-Key": "exec"})
        eventually(lambda: server.get("/v1/runs/" + created["id"])["state"] == "running")
        server.process.kill()
    server = sandmoat.serve()
    assert server.post("/v1/runs", **once) == created
    assert "cut off" in server.post(*command, headers={"Idempotency-Key": "exec"}, status=409)["detail"]


def test_the_audit_trail(sandmoat):
    server = sandmoat.serve('[log]\nformat = "json"')
    key = project(server, "red")
    run = server.create(key=key)
    server.request("PATCH", "/v1/projects/red", {"quota": {"runs": 9}})
    server.create()
    trail = server.get("/v1/events?project=red")["items"]
    assert [(event["type"], event["actor"]) for event in trail] == [
        ("project.created", "admin"),
        ("key.created", "admin"),
        ("state", run.created["created_by"]),
        ("state", "host"),
        ("project.updated", "admin"),
    ]
    assert server.get("/v1/events", key=key)["items"] == trail
    assert server.get(f"/v1/events?project=red&type=state&since={trail[3]['time']}")["items"][-1] == trail[3]
    assert (
        server.get(f"/v1/events?until={trail[0]['time']}")["items"]
        == server.get("/v1/events?host=a.test")["items"]
        == []
    )
    logged = [line for line in map(json.loads, server.log.splitlines()) if line.get("project") == "red"]
    assert [{name: line[name] for name in trail[0]} for line in logged] == trail


@pytest.mark.parametrize("with_server", [False, True])
def test_administration_from_the_command_line(sandmoat, with_server):
    if with_server:
        sandmoat.serve()
    sandmoat(
        "project", "create", "red", "--quota", "runs=2", "--quota", "memory=4GiB", "--ceiling", "limits.memory=1GiB"
    )
    assert sandmoat.json("project", "update", "red", "--quota", "runs=")["quota"]["runs"] is None
    assert re.search(r"red +API +memory=4GiB +default +memory=1GiB", sandmoat("project", "list").out)
    assert "`runs`" in sandmoat.fails("project", "update", "red", "--quota", "run=1")
    assert "ceiling" in sandmoat.fails("run", "--project", "red", "--memory", "2GiB", "--", "true")
    assert sandmoat("key", "create", "--project", "red", "--name", "ci", "--expires", "30d").out.startswith("smk_")
    [key] = sandmoat.json("key", "list", "--project", "red")["items"]
    sandmoat("key", "revoke", key["id"], "--project", "red")
    sandmoat("project", "delete", "red")
    assert "no project 'red'" in sandmoat.fails("project", "show", "red")
    trail = sandmoat("events", "--project", "red", "--since", "1h").out.splitlines()
    assert sorted(line.split()[3] for line in trail) == [
        *("key.created", "key.revoked", "project.created", "project.deleted", "project.updated", "request.refused")
    ]


def test_an_empty_name_deletes_nothing(sandmoat, server):
    key = project(server, "red")
    name = server.get("/v1/projects/red/keys")["items"][0]["id"]
    run = server.create()
    run.sh("touch kept")
    for command in [
        ["project", "delete", ""],
        ["key", "revoke", "", "--project", "red"],
        ["key", "revoke", "..", "--project", "red"],
        ["key", "revoke", name, "--project", ""],
        ["end", ""],
        # These would act on the default server, in place of the one that was meant.
        *[["project", "delete", "red", flag, ""] for flag in ("--server", "--state-dir", "--config")],
        ["end", run.id, "--server", ""],
    ]:
        sandmoat.fails(*command)
    for target in ["/v1/projects/", "/v1/projects/red/keys/", f"/v1/projects//keys/{name}", "/v1/runs/", "/v1/runs"]:
        assert status_of(server, "DELETE", target) in (404, 405)
    for path in ["", "/", ".", "%2F"]:
        assert status_of(server, "DELETE", f"{run.path}/files/{path}") >= 400
    server.get("/v1/runs", key=key)
    assert run.sh("ls") == "kept\nout\n"


def test_an_admin_key_file_reads_like_any_other_secret(sandmoat):
    key = "a-key-that-a-person-typed"
    sandmoat.state.mkdir(parents=True, mode=0o700)
    (sandmoat.state / "admin.key").write_text(key + "\r\n", encoding="utf-8-sig")
    server = sandmoat.serve()
    server.get("/v1/runs", key=key)
    sandmoat("ls")
    pasted = f"\ufeff{key}\r"  # As `$(cat admin.key)` gives it.
    sandmoat("ls", "--server", server.url, env={"SANDMOAT_API_KEY": pasted})
    server.stop()

    (sandmoat.state / "admin.key").write_text(key + "\r\n", encoding="utf-16")
    assert "admin.key must hold one key on one line, saved as UTF-8" in sandmoat.fails(
        "serve", "--listen", "127.0.0.1:0"
    )
    sandmoat.env |= {"SANDMOAT_ADMIN_KEY": pasted, "OTHER": pasted.replace("typed", "chose")}
    (sandmoat.state / "admin.key").unlink()
    server = sandmoat.serve('server.admin_keys = [{ env = "OTHER" }]')
    for typed in (key, key.replace("typed", "chose")):
        server.get("/v1/runs", key=typed)
