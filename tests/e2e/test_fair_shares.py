"""What one caller does to the server's threads, memory and store stays within its project's share.

`scripts/bench streams` measures how much slower the others get.
"""

import json
import os
import resource
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from support import MiB, Server, eventually, guest_of, peak_memory, proc


@pytest.fixture
def opened():
    """Closes what a test adds to it."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    with ExitStack() as stack:
        yield stack
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def key_of_new_project(server, name):
    server.post("/v1/projects", {"id": name, "ceiling": {"templates": ["default"]}})
    return server.post(f"/v1/projects/{name}/keys", {})["key"]


def send(opened, server, key, target, method="GET", headers="Accept: text/event-stream\r\n"):
    connection = opened.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
    connection.sendall(
        f"{method} {target} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {key}\r\n{headers}\r\n".encode()
    )
    return connection


def read_until(connection, mark):
    seen = b""
    while mark not in seen:
        assert (piece := connection.recv(65536)), seen
        seen += piece
    return seen


def status_of(connection):
    return int(read_until(connection, b"\r\n\r\n").split()[1])


def threads_of(server):
    return len(os.listdir(f"/proc/{server.process.pid}/task"))


def bytes_read_by(server):
    return int(proc(server.process.pid, "io").split()[1])


def test_open_streams_and_waiting_calls_take_no_threads_and_leave_others_alone(sandmoat, opened):
    server = sandmoat.serve()
    red, blue = (key_of_new_project(server, name) for name in ("red", "blue"))
    run = server.create(red)
    process, turn = run.spawn("read line; echo $line"), run.prompt("while [ ! -e go ]; do sleep 0.1; done")
    followers = [send(opened, server, red, "/v1/events?type=files.written") for _ in range(1000)]
    readers = [send(opened, server, red, f"{run.path}{process}/stdout?follow=true") for _ in range(50)]
    assert {status_of(connection) for connection in followers + readers} == {200}
    waiters = [send(opened, server, red, f"{run.path}{route}?wait=true") for route in (process, turn) * 50]
    upload = send(opened, server, red, f"{run.path}/files/slow", "PUT", "Content-Length: 2\r\n")

    assert server.create(blue).sh("echo ok") == "ok\n"
    assert threads_of(server) <= 100

    upload.sendall(b"ab")
    assert status_of(upload) == 204
    run.request("POST", process + "/stdin", b"marker\n")
    run.request("PUT", "/files/go", b"")
    for connection in followers:
        read_until(connection, b'"path":"go"')
    for connection in readers:
        read_until(connection, b"marker")
    assert {status_of(connection) for connection in waiters} == {200}


def test_a_project_that_has_its_share_of_streams_is_refused_and_another_is_not(sandmoat, opened):
    server = Server(sandmoat, (), prefix=["prlimit", "--nofile=512"])
    red, blue = (key_of_new_project(server, name) for name in ("red", "blue"))
    streams = []
    while status_of(last := send(opened, server, red, "/v1/events")) == 200:
        streams.append(last)
    assert len(streams) == 512 * 3 // 4 * 3 // 4
    assert "its share" in server.request("GET", "/v1/events", key=red, status=429).json["detail"]
    assert server.create(blue).sh("echo ok") == "ok\n"
    streams[0].close()
    eventually(lambda: status_of(send(opened, server, red, "/v1/events")) == 200)


def store_events(sandmoat, project, count, data):
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", timeout=30)) as store, store:
        store.execute(
            "WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < ?)"
            " INSERT INTO events (time, type, project, run, turn, actor, origin, host, data)"
            " SELECT 4000000000000, 'notice', ?, '', '', 'agent', 'sandbox', '', ? FROM counter",
            [count, project, json.dumps(data)],
        )


@pytest.mark.parametrize("query", ["project=quiet", "host=quiet.test", "project=default&type=key.created"])
def test_a_follower_with_no_news_does_not_read_the_store_again(sandmoat, opened, query):
    server = sandmoat.serve()
    store_events(sandmoat, "default", 50_000, {"text": "x" * 200})
    run = server.create()
    assert status_of(send(opened, server, server.key, "/v1/events?" + query)) == 200
    before = bytes_read_by(server)
    for _ in range(20):
        run.sh("true")
    # The stored events take 12 MiB, and it may read them once.
    assert bytes_read_by(server) - before < 30 * MiB


def test_a_page_of_large_events_is_bounded_in_bytes_and_none_is_missed(sandmoat):
    server = sandmoat.serve()
    store_events(sandmoat, "default", 100, {"text": "x" * MiB})
    before, sizes, cursor = peak_memory(server.process.pid), [], "0"
    while cursor:
        with server.open("GET", f"/v1/events?type=notice&limit=200&cursor={cursor}") as response:
            page = json.load(response)
        sizes.append(len(page["items"]))
        cursor = page["next"]
    assert sum(sizes) == 100 and max(sizes) <= 8
    assert peak_memory(server.process.pid) <= before + 128 * MiB


def exec_unchecked(run, script, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    with run.server.open("POST", run.path + "/exec", {"argv": ["sh", "-c", script]}, headers) as response:
        return response.status, response.read()


@pytest.mark.parametrize("keyed", [False, True])
def test_output_that_grows_as_json_is_not_held_as_json(sandmoat, keyed):
    server = sandmoat.serve()
    run = server.create()
    before = peak_memory(server.process.pid)

    def length_of_output(number):
        _, body = exec_unchecked(run, "head -c 9000000 /dev/zero", f"key-{number}" if keyed else None)
        return len(json.loads(body)["stdout"])

    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(length_of_output, range(6))) == {8 * MiB}
    assert peak_memory(server.process.pid) <= before + 200 * MiB


def test_a_large_answer_keeps_its_characters_whole_and_is_repeated_exactly(sandmoat):
    run = sandmoat.serve().create()
    script = "echo once >>count; printf x; yes '語😀\"' | head -n 100000; printf '\\350\\252'"
    _, first = exec_unchecked(run, script, "key")
    assert json.loads(first)["stdout"] == "x" + '語😀"\n' * 100_000 + "\ufffd"
    assert exec_unchecked(run, script, "key") == (200, first) and run.sh("cat count") == "once\n"


def test_stored_answers_are_bounded_for_each_project_and_no_command_runs_twice(sandmoat):
    server = sandmoat.serve()
    run, other = server.create(), server.create(key_of_new_project(server, "blue"))
    kept = exec_unchecked(other, "date +%N", "first")
    script = "echo once >>count; head -c 8M /dev/urandom | base64 -w0 | tee /dev/stderr"
    for number in range(6):
        status, last = exec_unchecked(run, script, f"key-{number}")
        assert status == 200
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db")) as store:
        pages, free, size = store.execute(
            "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
    assert (pages - free) * size < 72 * MiB
    status, refusal = exec_unchecked(run, script, "key-0")
    assert status == 409 and b"was carried out" in refusal
    assert exec_unchecked(run, script, "key-5") == (200, last) and run.sh("wc -l <count") == "6\n"
    assert exec_unchecked(other, "date +%N", "first") == kept


def test_a_call_that_waits_is_refused_as_soon_as_its_key_is_revoked(sandmoat, opened):
    server = sandmoat.serve()
    red = key_of_new_project(server, "red")
    run = server.create(red)
    waiter = send(opened, server, red, f"{run.path}{run.spawn('sleep 600')}?wait=true")
    follower = send(opened, server, red, "/v1/events?type=none")
    assert status_of(follower) == 200
    server.request("DELETE", "/v1/projects/red/keys/" + server.get("/v1/projects/red/keys")["items"][0]["id"])
    assert status_of(waiter) == 401
    assert b"0\r\n\r\n" not in b"".join(iter(lambda: follower.recv(65536), b""))


def test_a_project_cannot_fill_the_server_with_bodies_that_it_never_sends(sandmoat, opened):
    server = Server(sandmoat, (), prefix=["prlimit", "--nofile=512"])
    red, blue = (key_of_new_project(server, name) for name in ("red", "blue"))
    run = server.create(red)
    for _ in range(500):
        send(opened, server, red, run.path + "/prompts", "POST", "Content-Length: 10\r\n")
    server.request("GET", "/v1/runs", key=red, status=429)
    assert server.create(blue).sh("echo ok") == "ok\n"
    run.request("DELETE", key=red)


def test_calls_to_a_frozen_sandbox_hold_up_no_other_run_of_its_project(sandmoat, opened):
    server = sandmoat.serve('runs.guest_timeout = "10m"')
    frozen, healthy = server.create(), server.create()
    os.kill(guest_of(frozen.sandbox), signal.SIGSTOP)
    for _ in range(60):
        send(opened, server, server.key, frozen.path + "/processes")
        send(opened, server, server.key, frozen.path + "/processes/p1/stdin", "DELETE")
        send(opened, server, server.key, frozen.path + "/processes/p1", "DELETE")
    assert healthy.sh("echo ok") == "ok\n" and healthy.get("/processes")["items"] == []
    assert frozen.request("DELETE").json["end_reason"] == "requested"


def test_large_answers_that_nobody_reads_are_bounded(sandmoat, opened):
    server = sandmoat.serve('server.connection_timeout = "1h"')
    run = server.create()
    turn = run.prompt("#" + "\x01" * (MiB - 1))
    run.get(turn + "?wait=true")
    statuses = [status_of(send(opened, server, server.key, run.path + turn)) for _ in range(40)]
    assert set(statuses) == {200, 429} and statuses.count(200) * 6 <= 200
