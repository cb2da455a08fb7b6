"""The API's server as a speaker of HTTP, and its limits on connections."""

import http.client
import json
import os
import resource
import select
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
from outside import make_api_certificate
from support import MiB, Server, eventually, proc
from test_drive import Drive, url

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
MAX_STALLED = 1024


@pytest.fixture
def connect():
    """Opens connections that last until the test ends."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with ExitStack() as stack:

        def connect(server, source="127.0.0.1"):
            return stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60, (source, 0)))

        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def head(server, line, *headers):
    return "\r\n".join([line, "Host: a", f"Authorization: Bearer {server.key}", *headers, "", ""]).encode()


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def is_closed(connection):
    connection.settimeout(0)
    try:
        return connection.recv(1) == b""
    except BlockingIOError:
        return False
    except ConnectionResetError:
        return True
    finally:
        connection.settimeout(60)


def count_closed(connections):
    """Reads nothing, so that the server's writes stay blocked."""
    poller = select.poll()
    for connection in connections:
        poller.register(connection, select.POLLRDHUP)
    return len(poller.poll(0))


def serve_tls(sandmoat):
    files = make_api_certificate(sandmoat.folder / "api")
    server = sandmoat.serve(f'[server.tls]\ncertificate = "{files}.pem"\nkey = {{ file = "{files}.key" }}')
    return server, ssl.create_default_context(cafile=f"{files}.pem")


def descriptors(server):
    return [int(name) for name in os.listdir(f"/proc/{server.process.pid}/fd")]


def test_many_idle_connections_take_no_thread_and_the_server_answers(server, connect):
    idle = [connect(server) for _ in range(1100)]
    assert server.create().sh("echo ok") == "ok\n"
    # On a slow machine the oldest may have timed out by now, so only the newest is asked.
    assert len(os.listdir(f"/proc/{server.process.pid}/task")) < 100
    idle.append(connect(server))
    idle[-1].sendall(HEALTH)
    assert response_on(idle[-1]).status == 200


def test_at_the_limit_the_oldest_idle_connections_go_and_a_request_under_way_stays(sandmoat, connect):
    server = Server(sandmoat, [], prefix=["prlimit", "--nofile=1024"])
    run = server.create()
    upload = connect(server)
    upload.sendall(head(server, f"PUT {run.path}/files/f HTTP/1.1", "Content-Length: 4", "Expect: 100-continue"))
    assert upload.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    idle = []
    for _ in range(1200):
        idle.append(connect(server))
        idle[-1].sendall(HEALTH)
        assert response_on(idle[-1]).read()
    assert is_closed(idle[0]) and not is_closed(idle[-1])
    upload.sendall(b"kept")
    assert response_on(upload).status < 300
    assert run.sh("cat f") == "kept" and server.create().sh("echo ok") == "ok\n"


def test_a_server_that_runs_out_of_descriptors_goes_on_answering(server, connect):
    first = connect(server)
    first.sendall(HEALTH)
    assert response_on(first).read()
    # It has worked its own limit out by now, so this one is met first.
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (max(descriptors(server)) + 30, limits[1]))
    for _ in range(200):
        connect(server)
    last = connect(server)
    last.sendall(HEALTH)
    assert response_on(last).status == 200 and is_closed(first)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (b"Content-Length: +3\r\n", "one Content-Length"),
        (b"Transfer-Encoding: gzip\r\n", "one Content-Length"),
        (b"Transfer-Encoding: gzip, chunked\r\n", "one Content-Length"),
        (b"Name : value\r\n", "not valid HTTP"),
        (b"A: b\r\n" * 101, "more than 100"),
        ((b"A: " + b"b" * 4000 + b"\r\n") * 17, "64KiB"),
    ],
    ids=["signed length", "unknown encoding", "two encodings", "space in a name", "many", "large"],
)
def test_a_head_that_cannot_be_read_gets_a_problem_document(server, connect, headers, cause):
    connection = connect(server)
    connection.sendall(b"GET /healthz HTTP/1.1\r\n" + headers + b"\r\n")
    response = response_on(connection)
    assert (response.status, response.headers["content-type"]) == (400, "application/problem+json")
    problem = json.load(response)
    assert problem["code"] == "invalid_request" and cause in problem["detail"]
    assert connection.recv(1) == b""


def test_pipelined_requests_are_answered_in_order_and_head_gets_no_body(server, run, connect):
    connection = connect(server)
    target = f"{run.path}/files/f"
    connection.sendall(
        head(server, f"PUT {target} HTTP/1.1", "Transfer-Encoding: chunked")
        + b"3;a=b\r\none\r\n3\r\ntwo\r\n0\r\nTrailer: dropped\r\n\r\n"
        + head(server, f"HEAD {target} HTTP/1.1")
        + head(server, f"GET {target} HTTP/1.1", "Connection: close")
    )
    _, put, headed, got = connection.makefile("rb").read().split(b"HTTP/1.1 ")
    assert put.startswith(b"20") and b"Content-Length: 6\r\n" in headed and headed.endswith(b"\r\n\r\n")
    assert got.endswith(b"\r\n\r\nonetwo")


def test_http_1_0_gets_a_stream_without_chunks(server, run, connect):
    process = run.spawn("echo hello")
    connection = connect(server)
    connection.sendall(head(server, f"GET {run.path}{process}/stdout?follow=true HTTP/1.0"))
    assert connection.makefile("rb").read().endswith(b"\r\n\r\nhello\n")


def test_a_refusal_reaches_a_client_that_is_still_sending(server, connect):
    connection = connect(server)
    connection.sendall(b"PUT /v1/runs/a/files/f HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (100 * MiB) + bytes(8 * MiB))
    assert response_on(connection).status == 401


def test_a_quiet_stream_ends_when_its_client_goes(server, run, connect):
    def is_open_in_server(port):
        rows = [line.split() for line in proc(server.process.pid, "net/tcp").splitlines()[1:]]
        return any(row[1].endswith(f":{server.port:04X}") and row[2].endswith(f":{port:04X}") for row in rows)

    connection = connect(server)
    connection.sendall(head(server, f"GET {run.path}{run.spawn('sleep 600')}/stdout?follow=true HTTP/1.1"))
    assert connection.recv(12) == b"HTTP/1.1 200"
    port = connection.getsockname()[1]
    assert is_open_in_server(port)
    connection.close()
    eventually(lambda: not is_open_in_server(port))


def test_a_tls_connection_serves_several_requests_and_ends_with_a_closure_alert(sandmoat, connect):
    server, context = serve_tls(sandmoat)
    with context.wrap_socket(connect(server), server_hostname="127.0.0.1", suppress_ragged_eofs=False) as secured:
        secured.sendall(HEALTH * 50 + b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert secured.makefile("rb").read().count(b"HTTP/1.1 200") == 51


def test_idle_connections_leave_most_descriptors_for_work(sandmoat, connect):
    server = Server(sandmoat, [], prefix=["prlimit", "--nofile=1024"])
    idle = []
    for _ in range(600):
        idle.append(connect(server))
        idle[-1].sendall(HEALTH)
        assert response_on(idle[-1]).read()
    eventually(lambda: count_closed(idle[:-256]) == 600 - 256)
    assert count_closed(idle[-256:]) == 0
    assert server.create().sh("echo ok") == "ok\n"


def test_unread_answers_are_limited_and_displace_only_those_of_their_own_address(server, connect):
    def ask_without_reading(source):
        connection = connect(server, source)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        connection.sendall(b"GET /openapi.json HTTP/1.1\r\n\r\n" * 30)
        return connection

    patient = ask_without_reading("127.0.0.1")
    flood = [ask_without_reading("127.0.0.2") for _ in range(MAX_STALLED + 20)]
    eventually(lambda: count_closed(flood) >= 21, 55)  # Under ThreadSanitizer, so many answers take long.
    patient.sendall(b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert patient.makefile("rb").read().count(b"HTTP/1.1 200") == 31


def test_unfinished_handshakes_are_limited_and_displace_only_those_of_their_own_address(sandmoat, connect):
    server, context = serve_tls(sandmoat)
    patient = context.wrap_socket(connect(server), server_hostname="127.0.0.1", do_handshake_on_connect=False)
    with patient:
        # It sends its greeting. Should the answer be there at once, the handshake ends early, which does no harm.
        patient.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            patient.do_handshake()
        flood = [connect(server, "127.0.0.2") for _ in range(MAX_STALLED + 20)]
        for connection in flood:
            connection.sendall(b"\x16")
        eventually(lambda: count_closed(flood) >= 20)
        patient.settimeout(60)
        patient.do_handshake()
        patient.sendall(HEALTH)
        assert response_on(patient).status == 200


def test_head_of_a_drive_file_gives_its_length(sandmoat, connect):
    server = Drive(sandmoat, None).serve()
    server.request("PUT", url("note"), b"scarlet")
    connection = connect(server)
    connection.sendall(head(server, f"HEAD {url('note')} HTTP/1.1", "Connection: close"))
    answer = connection.makefile("rb").read()
    assert b"Content-Length: 7\r\n" in answer and answer.endswith(b"\r\n\r\n")


def test_a_stream_that_fails_reaches_an_http_1_0_client_as_a_reset(server, run, connect):
    key = server.post("/v1/projects/default/keys")
    target = f"{run.path}{run.spawn('sleep 600')}/stdout?follow=true"
    connection = connect(server)
    connection.sendall(f"GET {target} HTTP/1.0\r\nAuthorization: Bearer {key['key']}\r\n\r\n".encode())
    response = response_on(connection)
    assert response.status == 200
    server.request("DELETE", f"/v1/projects/default/keys/{key['id']}")
    with pytest.raises(ConnectionResetError):
        response.read()
