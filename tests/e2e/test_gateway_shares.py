"""Busy runs, of one project or of several, leave room for the others in the gateway and the broker."""

import sqlite3
import time
from contextlib import closing, contextmanager

import pytest
from outside import curl
from support import eventually
from test_egress import endless, follow
from test_models import call as model_call
from test_models import serve as serve_models


def new_project(server, name, **ceiling):
    server.post("/v1/projects", {"id": name, "ceiling": ceiling}, status=201)
    return name


@contextmanager
def locked_store(sandmoat):
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", timeout=30)) as store:
        store.execute("BEGIN IMMEDIATE")
        yield


def start(run, code, *arguments):
    return "/processes/" + run.post("/processes", {"argv": ["python3", "-uc", code, *arguments]})["id"]


def lines_of(run, process, count):
    """The first lines of a process that is still running."""
    with run.server.open("GET", run.path + process + "/stdout?follow=true") as output:
        return [output.readline().decode().strip() for _ in range(count)]


@pytest.mark.parametrize("projects", [1, 9])
def test_a_download_goes_on_while_eight_runs_wait_for_a_locked_store(sandmoat, outside, projects):
    endless(outside)
    server = outside.serve()
    names = [new_project(server, f"p{number}", allow=["a.test"]) for number in range(projects)]
    run = server.create(project=names[-1], allow=["a.test"])
    stream = follow(run, "https://a.test/")
    for number in range(8):
        # Each refusal names a new host, so each needs a write of its own.
        server.create(project=names[number % projects]).spawn(
            "for n in 1 2 3; do curl -s --rate 2/s http://$n-[1-60].test/ >/dev/null & done; wait"
        )
    with locked_store(sandmoat):
        time.sleep(6)
    seen = run.get(stream)["stdout_bytes"]
    eventually(lambda: run.get(stream)["stdout_bytes"] > seen + 30)


# Opens connections that stay open, and prints how many were admitted and why the next was not.
HOLD_CONNECTIONS = """
import http.client, json, os, time
held = []
while len(held) < 100:
    connection = http.client.HTTPConnection(os.environ["SANDMOAT_GATEWAY"].removeprefix("http://"))
    connection.request("GET", "/run")
    answer = json.load(connection.getresponse())
    if "detail" in answer:
        break
    held.append(connection)
print(len(held))
print(answer.get("detail"))
time.sleep(600)
"""


def test_a_project_with_many_runs_leaves_connections_for_another(outside):
    server = outside.serve("[plugin.egress-proxy]\nshared_connections = 40")

    def admitted(project):
        run = server.create(project=project)
        count, cause = lines_of(run, start(run, HOLD_CONNECTIONS), 2)
        assert "`shared_connections`" in cause
        return int(count)

    busy, other = new_project(server, "busy"), new_project(server, "other")
    assert [admitted(busy) for _ in range(3)] == [16 + 30, 16, 16]
    assert admitted(other) == 16 + 7


# Announces a body of 32 MiB for a model, and sends none of it. The gateway asks for it once it has room.
ANNOUNCE_BODY = """
import os, socket, time
host, port = os.environ["SANDMOAT_GATEWAY"].removeprefix("http://").split(":")
connection = socket.create_connection((host, port))
connection.sendall(b"POST /models/default/chat/completions HTTP/1.1\\r\\nHost: g\\r\\nExpect: 100-continue\\r\\n"
                   b"Content-Length: 33554432\\r\\n\\r\\n")
print("sent")
print(connection.recv(12).decode())
time.sleep(600)
"""


def test_a_project_with_many_runs_leaves_room_for_the_model_calls_of_another(outside):
    server = serve_models(outside)

    def announce(project):
        run = server.create(project=project, model="default")
        return run, start(run, ANNOUNCE_BODY)

    busy = new_project(server, "busy", models=["default"])
    admitted = [announce(busy) for _ in range(12)]
    assert all(lines_of(*call, 2)[1] == "HTTP/1.1 100" for call in admitted)
    run, waiting = announce(busy)
    assert lines_of(run, waiting, 1) == ["sent"]
    assert lines_of(*announce(new_project(server, "other", models=["default"])), 2)[1] == "HTTP/1.1 100"
    assert curl(run, "$SANDMOAT_GATEWAY/run")[0] == 200
    assert run.get(waiting)["stdout_bytes"] == len("sent\n")
    admitted[0][0].request("DELETE")
    admitted[1][0].request("DELETE")
    assert lines_of(run, waiting, 2)[1] == "HTTP/1.1 100"


def test_stalled_large_uploads_do_not_hold_up_a_small_call_to_a_model(outside):
    server = serve_models(outside)
    for name, count in {"first": 12, "second": 3, "third": 1}.items():
        new_project(server, name, models=["default"])
        for _ in range(count):
            run = server.create(project=name, model="default")
            assert lines_of(run, start(run, ANNOUNCE_BODY), 2)[1] == "HTTP/1.1 100"
    run = server.create(model="default")
    for framing in ("", "-H 'Transfer-Encoding: chunked'"):
        assert curl(run, f"--max-time 20 {framing} {model_call()}")[0] == 200


def test_a_chunked_call_to_a_model_may_outgrow_the_room_for_small_ones(outside):
    run = serve_models(outside).create(model="default")
    run.sh("""printf '{"model": "mine", "user": "%03000000d"}' 0 >body""")
    target = "$SANDMOAT_GATEWAY/models/default/chat/completions"
    assert curl(run, f"-H 'Transfer-Encoding: chunked' -d @body {target}")[0] == 200


# Greets the broker again and again, and prints when each answer came.
GREET_BROKER = """
import http.client, ssl, sys, time
for _ in range(600):
    try:
        connection = http.client.HTTPSConnection(sys.argv[1], context=ssl._create_unverified_context())
        connection.request("POST", "/hello")
        connection.getresponse().read()
        print(time.time())
    except (OSError, http.client.HTTPException):
        pass
    time.sleep(0.3)
"""


def test_the_broker_answers_a_project_while_the_renewals_of_another_wait_for_a_locked_store(sandmoat):
    server = sandmoat.serve('identity = { enabled = true, lease = "12s" }')
    busy = new_project(server, "busy")
    for _ in range(18):
        server.create(project=busy)
    all_waiting = time.time() + 10.5  # A sidecar renews when 80% of its lease has passed.
    time.sleep(6)  # The other run starts late, so that its own lease outlasts the test.
    other = server.create(project=new_project(server, "other"))
    greeting = start(other, GREET_BROKER, sandmoat.broker)
    with server.open("GET", other.path + greeting + "/stdout?follow=true") as answers:
        answers.readline()
        with locked_store(sandmoat):
            while float(answers.readline()) < all_waiting:
                pass
            # Had a renewal given up on the store, its thread would have become free for the greeting.
            assert "the broker, to" not in server.log
