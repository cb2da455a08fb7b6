"""The server: keys, the life of a run, events, operations, and the commands that talk to it."""

import json
import os
import re
import signal
import socket
import sqlite3
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest
from outside import make_api_certificate
from support import (
    DEFAULT_PIDS,
    ON_NODE,
    OPENAPI,
    ROOT,
    MiB,
    Run,
    cgroups_of,
    commands_in,
    eventually,
    guest_of,
    processes_of,
    validate,
)

pytestmark = pytest.mark.any_store
OPERATIONS = [(method.upper(), path) for path, methods in OPENAPI["paths"].items() for method in methods]


def test_every_call_needs_a_key(server, run):
    for method, path in OPERATIONS:
        target = re.sub(r"{\w+}", "p1", path.replace("{run}", run.id).replace("{file}", "main.js"))
        for key in ("", "wrong-" + server.key, server.key[:-1]):
            is_open = path in ("/healthz", "/readyz", "/openapi.json", "/", "/console/{file}", "/v1/sign-in")
            refusal = 404 if path.startswith("/v1/sign-in/") else 401  # This server has no provider.
            body = {"device_code": "x"} if path.endswith("/token") else None
            server.request(method, target, body, key=key, status=200 if is_open else refusal)
    assert run.get()["state"] == "ready"


def test_the_openapi_document_has_exactly_the_routes_that_exist(server):
    sources = "".join(path.read_text() for path in (ROOT / "host/rest").glob("*.cpp"))
    assert sorted(re.findall(r'{"([A-Z]+)",\s+"(/[^"]*)"', sources)) == sorted(OPERATIONS)
    assert server.get("/openapi.json") == OPENAPI


@pytest.mark.sqlite
def test_the_life_of_a_run(sandmoat, server):
    run = server.create(
        task="t",
        agent="a",
        labels={"team": "red"},
        env={"TOKEN": "hunter2"},
        limits={"memory": "512m", "cpu": 0.5, "deadline": "1h30m"},
    )
    expected = {
        "state": "ready",
        "source": "on_demand",
        "task": "t",
        "agent": "a",
        "env": ["TOKEN"],
        "degraded": [],
        "created_by": "admin",
    }
    assert {name: run.created[name] for name in expected} == expected
    assert run.created["limits"] == {
        "cpu": 0.5,
        "memory": 512 * MiB,
        "disk": 256 * MiB,
        "pids": DEFAULT_PIDS,
        "deadline": 5400,
    }
    assert run.exec("echo $TOKEN | tr a-z A-Z", env={"OTHER": "hunter2"})["stdout"] == "HUNTER2\n"
    assert server.get("/v1/runs")["items"][0]["usage"]["memory_peak"] > 0
    revoked = run.request("DELETE").json
    assert (revoked["state"], revoked["usage"]["memory_peak"] > 0) == ("revoked", True)
    assert run.post("/exec", {"argv": ["true"]}, status=409)["code"] == "run_ended"
    ended = run.reaches("deleted")
    assert (ended["end_reason"], ended["usage"]["memory_peak"] > 0) == ("requested", True)
    assert run.request("DELETE").json == ended
    assert run.states() == ["on_demand", "ready", "running", "idle", "revoked", "deleted"]
    assert processes_of(run.sandbox) == cgroups_of(run.sandbox) == []
    stored = b"".join(path.read_bytes() for path in sandmoat.state.glob("sandmoat.db*"))
    assert run.id.encode() in stored
    assert b"hunter2" not in stored and "hunter2" not in server.log and server.key not in server.log


def test_a_create_can_answer_at_once(server):
    run = Run(server, server.post("/v1/runs", headers={"Prefer": "respond-async"}, status=202))
    assert run.created["state"] == run.first_state
    run.reaches("ready")


def test_a_create_that_fails_names_its_run(sandmoat):
    server = sandmoat.serve('[plugin.local-runtime]\nbubblewrap = "/bin/false"')
    problem = server.post("/v1/runs", status=502)
    run = Run(server, server.get("/v1/runs/" + problem["run"]))
    assert run.reaches("deleted")["end_reason"] == "start_failed"
    assert run.states() == ["on_demand", "revoked", "deleted"]
    assert cgroups_of(run.sandbox) == []


def test_after_its_deadline_a_run_can_only_be_read(server):
    run = server.create()
    run.sh("echo kept >out/a; setsid sleep 600 &")
    run.request("PATCH", body={"limits": {"deadline": "2s"}})
    assert run.exec("sleep 600")["timed_out"]
    assert run.reaches("revoked")["end_reason"] == "deadline"
    eventually(lambda: not commands_in(run.sandbox))
    assert run.request("GET", "/files/out/a").body == b"kept\n"
    run.request("PUT", "/files/b", b"x", status=409)
    run.request("PATCH", body={"limits": {"deadline": "1h"}}, status=409)
    run.request("DELETE")
    assert run.reaches("deleted")["end_reason"] == "deadline"
    assert run.request("GET", "/files/out/a").body == b"kept\n"
    run.get("/files/", status=409)


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGKILL, "sandbox_lost"), (signal.SIGSTOP, "guest_unresponsive")]
)
def test_a_guest_that_dies_or_stops_answering_ends_its_run(sandmoat, number, reason):
    server = sandmoat.serve('[runs]\nguest_timeout = "2s"')
    run, neighbour = server.create(), server.create()
    waiting = sandmoat.start("exec", run.id, "--", "sh", "-c", "echo begun; sleep 600")
    waiting.stdout.readline()
    os.kill(guest_of(run.sandbox), number)
    assert run.reaches("deleted")["end_reason"] == reason
    assert waiting.wait(60) == 125
    assert b"the run ended: the sandbox stopped" in waiting.stderr.read()
    assert neighbour.sh("echo fine") == "fine\n"


def test_lists_are_filtered_and_paged(server):
    runs = [server.create(labels={"n": str(i % 2), "odd": "a=b &'%"}).id for i in range(5)]
    server.request("DELETE", "/v1/runs/" + runs[0])

    def listed(query):
        page = server.get("/v1/runs?limit=2&" + query)
        found = [item["id"] for item in page["items"]]
        return found + (listed(query.split("&cursor")[0] + "&cursor=" + page["next"]) if page["next"] else [])

    assert listed("project=default") == listed("label=odd%3Da%3Db+%26'%25") == runs[::-1]
    assert listed("label=n=0&state=ready") == [runs[4], runs[2]]
    assert listed("project=other") == []


def test_events_stream_resume_and_end(server, run):
    def read(stream, until):
        events = []
        for line in stream:
            if line.startswith(b"data: "):
                events.append(json.loads(line[6:]))
                validate(events[-1], {"$ref": "#/components/schemas/Event"})
                if events[-1]["data"].get("state") == until:
                    break
        return events

    accept = {"Accept": "text/event-stream"}
    with server.open("GET", run.path + "/events", headers=accept) as stream:
        seen = read(stream, "ready")
        run.sh("true")
        seen += read(stream, "running")
    with server.open("GET", run.path + "/events", headers=accept | {"Last-Event-ID": str(seen[-1]["seq"])}) as stream:
        run.request("DELETE")
        seen += read(stream, "the stream's end")
    assert seen == run.events()


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"task": ', 400, "not valid JSON"),
        (b"[]", 400, "must be a JSON object"),
        (b'{"task": "\xff"}', 400, "UTF-8"),
        (b'{"labels":' + b"[" * 200_000, 413, "32 levels"),
        (b'{"task": "' + b"x" * (9 * MiB) + b'"}', 413, "8MiB"),
        ({"limts": {}}, 400, "the nearest is `limits`"),
        ({"limits": {"memory": "lots"}}, 400, "`limits.memory` must be a size"),
        ({"limits": {"memory": 512}}, 400, "must be from 8MiB"),
        ({"limits": {"pids": 2**64 + 1}}, 400, "`limits.pids`"),
        ({"limits": {"deadline": "49h"}}, 400, "48h"),
        ({"limits": {"pids": 64}}, 422, "`pids` cannot be set on Kubernetes")
        if ON_NODE
        else ({"limits": {"memory": "1000000GiB"}}, 422, "`memory` can be at most"),
        ({"env": {"A=B": "c"}}, 400, "without '='"),
        ({"env": {"A": "b\0c"}}, 400, "NUL"),
        ({"template": "nope"}, 400, "no template 'nope'"),
        ({"project": "nope"}, 400, "no project 'nope'"),
        ({"search": True}, 422, "`plugins.services`"),
        ({"tools": {"bash": "deny"}}, 422, "no tool policy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_cause_and_makes_no_run(server, body, status, cause):
    assert cause in server.post("/v1/runs", body, status=status)["detail"]
    assert server.get("/v1/runs")["items"] == []


def test_wrong_routes_and_parameters(server):
    server.get("/v1/nothing", status=404)
    server.get("/v1/runs/run-none", status=404)
    assert server.request("PUT", "/v1/runs", status=405).headers["Allow"] == "POST, GET"
    assert "`state`" in server.get("/v1/runs?stat=ready", status=400)["detail"]
    assert "`ready`" in server.get("/v1/runs?state=redy", status=400)["detail"]
    assert "`limit`" in server.get("/v1/runs?limit=-1", status=400)["detail"]


def test_idle_connections_stall_nobody(server):
    idle = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(100)]
    assert server.create().sh("echo ok") == "ok\n"
    assert all(connection.send(b"G") for connection in idle)


def test_metrics_and_json_logs(sandmoat):
    server = sandmoat.serve('[log]\nformat = "json"\nlevel = "debug"')
    server.create().sh("true\n#\033[2J")
    server.create().request("DELETE")
    metrics = server.request("GET", "/metrics").body.decode()
    assert 'sandmoat_runs{state="idle"} 1\n' in metrics
    assert 'sandmoat_runs_ended_total{reason="requested"} 1\n' in metrics
    assert 'sandmoat_api_requests_total{route="POST /v1/runs",status="201"} 2\n' in metrics
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert [line["data"]["argv"][2] for line in lines if line.get("type") == "command.started"] == ["true\n#\033[2J"]


def test_a_port_in_use(sandmoat, server, run):
    assert f"127.0.0.1:{server.port}: the port is in use" in sandmoat.fails(
        "serve", "--listen", f"127.0.0.1:{server.port}"
    )
    assert sandmoat("exec", run.id, "--", "echo", "ok").out == "ok\n"


def test_sighup_reloads_keys_and_templates_and_survives_a_bad_file(sandmoat):
    def config(key, memory):
        file = sandmoat.folder / key[0]  # Each has its own, since a server follows a file's changes without a reload.
        file.write_text(key + "\r\n")
        return f'[server]\nadmin_keys = [{{ file = "{file}" }}]\n[templates.default]\nmemory = "{memory}"'

    def reload(text, expected):
        sandmoat.configure(text)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: expected in server.log)

    server = sandmoat.serve(config("a" * 16, "64MiB"))
    reload(config("b" * 16, "128MiB"), "config.reloaded")
    reload(config("c" * 16, "lots"), "old configuration stays")
    for key in ("a" * 16, "c" * 16):
        server.get("/v1/runs", key=key, status=401)
    assert server.create(key="b" * 16).created["limits"]["memory"] == 128 * MiB
    more = '\n[identity]\nenabled = true\n[warm_pool]\nenabled = true\nprojects = ["nope"]'
    reload(config("b" * 16, "128MiB") + more, "the changes to `identity` need a restart")
    eventually(lambda: "the pool of nope/default: there is no project 'nope'" in server.log)


def test_only_the_consoles_page_has_a_policy_of_its_own(server):
    for target, status in {
        "/": 200,
        "/?code=1": 200,
        "/healthz?x=1": 400,
        "/console/main.js": 200,
        "/healthz": 200,
    }.items():
        policy = server.request("GET", target, status=status).headers["Content-Security-Policy"]
        is_page = target in ("/", "/?code=1")
        assert ("script-src 'self'" in policy, policy.endswith("; sandbox")) == (is_page, not is_page)


def test_stopping_ends_the_runs_and_a_restart_keeps_their_records(sandmoat):
    records = {}
    for number, reason in ((signal.SIGTERM, "host_stopped"), (signal.SIGKILL, "host_lost")):
        server = sandmoat.serve()
        run = server.create()
        turn = run.prompt("sleep 600")
        run.reaches("running")
        server.process.send_signal(number)
        server.process.wait(60)
        eventually(lambda run=run: not processes_of(run.sandbox))
        assert "no server is running" in sandmoat.fails("create")
        records[run] = (reason, turn)
    server = sandmoat.serve()
    for run, (reason, turn) in records.items():
        run.server = server
        assert run.reaches("deleted")["end_reason"] == reason
        assert run.get(turn)["status"] == "interrupted"
        assert cgroups_of(run.sandbox) == []


@pytest.mark.sqlite
def test_it_is_not_ready_once_a_later_release_has_taken_the_store(sandmoat, server):
    with sqlite3.connect(sandmoat.state / "sandmoat.db") as store:
        store.execute("UPDATE sandmoat_format SET format = 99, oldest_reader = 98, oldest_release = '7.0.0'")
    server.get("/readyz", status=503)
    assert "needs sandmoat 7.0.0 or later" in sandmoat.fails("run", "--", "true")


def test_the_commands_find_the_server_by_themselves(sandmoat, server):
    (sandmoat.folder / "data").write_text("1")
    run = sandmoat("create", "--in", "data", "--task", "a\033[2Jb", "--label", "k=v", "--memory", "256MiB").out.strip()
    assert sandmoat("exec", run, "--", "sh", "-c", "cat data - | tee out/r; exit 3", input=b"2", status=3).out == "12"
    assert "--timeout" in sandmoat("exec", run, "--timeout", "200ms", "--", "sleep", "600", status=124).err
    assert sandmoat("exec", run, "--detach", "--", "sleep", "600").out == "p3\n"
    assert sandmoat.json("update", run, "--memory", "1GiB")["limits"]["memory"] == 1024 * MiB
    assert re.search(rf"{run} +idle .* a\\x1B\[2Jb\n", sandmoat("ls", "--label", "k=v").out)
    assert re.search(r"limits +cpu=1, memory=1GiB, disk=128MiB", sandmoat("show", run).out)
    follower = sandmoat.start("events", run, "--follow", "--json")
    sandmoat("end", run, "--out", "results")
    assert (sandmoat.folder / "results/r").read_text() == "12"
    assert json.loads(follower.communicate(timeout=60)[0].splitlines()[-1])["data"]["state"] == "deleted"
    assert "a caller ended it" in sandmoat.fails("exec", run, "--", "true")


def test_run_against_a_server(sandmoat, server):
    (sandmoat.folder / "data").write_text("1")
    elsewhere = {"SANDMOAT_STATE_DIR": str(sandmoat.folder / "other"), "SANDMOAT_URL": server.url}
    assert "SANDMOAT_API_KEY" in sandmoat.fails("run", "--", "true", env=elsewhere)
    assert "does not know this key" in sandmoat.fails("ls", env=elsewhere | {"SANDMOAT_API_KEY": "wrong"})
    elsewhere["SANDMOAT_API_KEY"] = server.key
    assert "operator" in sandmoat.fails("run", "--accept", "no-cgroup", "--", "true", env=elsewhere)
    result = sandmoat.sh(
        "cat data - | tee out/r; exit 3", "--in", "data", "--out", "results", input=b"2", env=elsewhere, status=3
    )
    assert result.out == (sandmoat.folder / "results/r").read_text() == "12"
    assert [(r["created_by"], r["end_reason"]) for r in server.get("/v1/runs")["items"]] == [("admin", "requested")]
    assert not (sandmoat.folder / "other").exists()


def test_https_through_a_proxy_checks_the_certificate_and_its_name(sandmoat, server):
    key, certificate = sandmoat.folder / "key.pem", sandmoat.folder / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    forwarded = []

    def proxy(listener):
        for _ in range(3):
            try:
                with (
                    context.wrap_socket(listener.accept()[0], server_side=True) as client,
                    socket.create_connection(("127.0.0.1", server.port)) as upstream,
                ):
                    if request := client.recv(65536):
                        forwarded.append(request)
                        upstream.sendall(request)
                        client.sendall(upstream.makefile("rb").read())
            except OSError:
                continue

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=proxy, args=[listener], daemon=True).start()
        port = listener.getsockname()[1]
        untrusting = {"SANDMOAT_API_KEY": server.key}
        trusting = untrusting | {"SSL_CERT_FILE": str(certificate)}
        sandmoat.fails("ls", "--server", f"https://localhost:{port}", env=untrusting)
        sandmoat.fails("ls", "--server", f"https://127.0.0.1:{port}", env=trusting)
        assert forwarded == []
        assert sandmoat("ls", "--server", f"https://localhost:{port}", env=trusting).out.startswith("ID")


def test_a_slow_handshake_does_not_skip_the_check_of_the_name(sandmoat):
    key, certificate = sandmoat.folder / "key.pem", sandmoat.folder / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other.test -addext subjectAltName=DNS:other.test"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    env = {"SANDMOAT_API_KEY": "the-key", "SANDMOAT_CA_FILE": str(certificate)}
    received = b""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = sandmoat.start("ls", "--server", f"https://127.0.0.1:{listener.getsockname()[1]}", env=env)
        connection = listener.accept()[0]
    with suppress(subprocess.TimeoutExpired):
        client.wait(12)  # It allows a handshake 10 s.
    with connection, suppress(OSError), context.wrap_socket(connection, server_side=True) as secured:
        received = secured.recv(65536)
    assert (received, client.wait(60)) == (b"", 125)


def test_the_api_over_tls_and_a_new_certificate_on_sighup(sandmoat):
    def config(certificate, key):
        certificate, key = sandmoat.folder / certificate, sandmoat.folder / key
        return f'[server.tls]\ncertificate = "{certificate}.pem"\nkey = {{ file = "{key}.key" }}'

    def trusting(name):
        return {"env": {"SANDMOAT_CA_FILE": f"{sandmoat.folder}/{name}.pem"}}

    for name in ("old", "new"):
        make_api_certificate(sandmoat.folder / name)
    sandmoat.configure(config("old", "new"))
    assert "`server.tls` needs a certificate and its own key" in sandmoat.fails("config", "check")
    server = sandmoat.serve(config("old", "old"))
    data = os.urandom(3 * MiB)
    assert sandmoat("run", "--server", server.url, "--", "cat", input=data, **trusting("old")).bytes == data
    for options in ({}, trusting("new")):
        assert "certificate verify failed" in sandmoat.fails("ls", **options)
    assert "SANDMOAT_CA_FILE" in sandmoat.fails("ls", **trusting("missing"))

    sandmoat.configure(config("new", "new"))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config.reloaded" in server.log)
    with socket.create_connection(("127.0.0.1", server.port)):  # A client that never shakes hands stalls nobody.
        assert sandmoat("ls", **trusting("new")).out.startswith("ID")
