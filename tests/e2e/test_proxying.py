"""What passes through the gateway: framing, streams, secrets, limits and an upstream proxy."""

import base64
import contextlib
import hashlib
import os
import re
import socket
import threading
import time

import pytest
from outside import PUBLIC, SECRET, credential, curl, decisions, raw
from support import MiB, eventually, peak_memory

# With the credential, b.test is intercepted.
WAYS = ["http://a.test", "https://a.test", "https://b.test"]
every_way = pytest.mark.parametrize("origin", WAYS, ids=["plain", "tunnelled", "intercepted"])


def start(outside, more="", **options):
    return outside.serve(credential("b.test") + more, **options).create(allow=["a.test"], credentials=["token"])


def test_ambiguous_framing_is_refused_and_nothing_is_sent(outside):
    run = start(outside)
    for fault in [
        "Content-Length: 1\r\nContent-Length: 2\r\n",
        "Content-Length: 5\r\nContent-Length: 5\r\n",
        "Content-Length: 5, 5\r\n",
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n",
        "Transfer-Encoding: chunked, gzip\r\nContent-Length: 5\r\n",
        "Transfer-Encoding: gzip, chunked\r\n",
        "Transfer_Encoding: chunked\r\n",
        "Host: b.test\r\n",
        "A: b\r\n Content-Length: 5\r\n",
        "A: b\nContent-Length: 5\r\n",
        "Transfer-Encoding: chunked\r\n\r\n-1",
    ]:
        answer = raw(
            run, f"POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\n{fault}\r\n0\r\n\r\nGET /run HTTP/1.1\r\n\r\n"
        )
        assert (answer[:12], answer.count("\nHTTP/1.1 ")) == ("HTTP/1.1 400", 0), fault
    assert (outside.log, outside.requests) == ([], [])


def test_the_server_gets_framing_of_the_gateways_own(outside):
    first = "POST http://a.test/1 HTTP/1.1\r\nHost: A.test:80\r\nConnection: X-Hop, Transfer-Encoding\r\nX-Hop: 1\r\n"
    first += "X-Kept: 1\r\nProxy-Authorization: Basic eA==\r\nTransfer-Encoding: Chunked\r\n\r\n"
    first += "2;ext=1\r\nab\r\n1\r\nc\r\n0\r\nX-Trailer: 1\r\n\r\n"
    answer = raw(
        start(outside),
        first + "HEAD http://a.test/2 HTTP/1.1\r\nHost: a.test\r\n\r\nGET http://a.test?3 HTTP/1.0\r\n\r\n",
    )
    assert (answer.count("HTTP/1.1 200"), answer.count("Content-Length: 5"), answer.count("hello")) == (3, 3, 2)
    assert [request.target for request in outside.requests] == ["/1", "/2", "/?3"]
    assert dict(outside.requests[0].headers) == {"Host": "a.test", "X-Kept": "1", "Transfer-Encoding": "chunked"}
    assert outside.requests[0].body == b"abc"


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\nto the end", "200 0"),
        (b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 204 None\r\n\r\n", "204 0"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", "200 18"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n", "200 18"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "502 0"),
        (b"HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n", "502 0"),
        (b"", "502 0"),
    ],
)
def test_an_odd_answer_arrives_whole_or_is_seen_to_be_broken(outside, answer, outcome):
    def route(handler, request):
        handler.wfile.write(answer)
        handler.close_connection = True

    outside.routes["/"] = route
    run = start(outside)
    for origin in ("http://a.test", "https://b.test"):
        seen = run.exec(f"curl -s -o /dev/null -w '%{{http_code}} %{{exitcode}}' {origin}")["stdout"]
        # A newer curl reports a TLS stream that was cut as a failed read, before it counts the body's bytes.
        assert seen == outcome or (origin, seen, outcome) == ("https://b.test", "200 56", "200 18")


def test_connections_to_a_server_are_kept_for_one_run_and_replaced_when_they_close(outside):
    run = start(outside)
    other = run.server.create(credentials=["token"])
    for each in (run, run, other):
        assert curl(each, "https://b.test/")[0] == 200
    first, second, third = (request.connection for request in outside.requests)
    assert first == second != third

    def close_once(handler, request):
        del outside.routes["/"]
        handler.close_connection = True

    for options, status in (("", 200), ("-d x", 502)):  # A POST may have taken effect, so it is not sent again.
        outside.routes["/"] = close_once
        assert curl(run, f"{options} https://b.test/")[0] == status


@every_way
def test_a_stream_is_never_held_back_and_survives_a_pause(outside, origin):
    def pieces():
        yield "data: first\n\n"
        outside.signals.get(timeout=30)
        time.sleep(2.5)  # Longer than an identity is cached for.
        yield "data: last"

    outside.routes["/events"] = lambda handler, request: handler.stream(pieces())
    outside.routes["/confirm"] = lambda handler, request: (outside.signals.put(True), handler.reply(""))
    script = f"curl -sN {origin}/events | {{ read -r line; curl -s {origin}/confirm; echo $line; cat; }}"
    assert start(outside).sh(script) == "data: first\n\ndata: last"


@every_way
def test_large_bodies_pass_both_ways_in_little_memory(outside, origin):
    data = os.urandom(48 * MiB)
    digest = hashlib.sha256(data).hexdigest()
    outside.routes["/down"] = lambda handler, request: handler.reply(data)
    outside.routes["/up"] = lambda handler, request: handler.reply(hashlib.sha256(request.body).hexdigest())
    run = start(outside, identity=True)
    curl(run, origin)
    before = peak_memory(run.server.process.pid)
    script = (
        f"curl -s {origin}/down | (sleep 0.3; tee f) | sha256sum; curl -sT f {origin}/up; curl -sT - {origin}/up <f"
    )
    assert run.sh(script) == f"{digest}  -\n{digest}{digest}"
    assert peak_memory(run.server.process.pid) - before < 16 * MiB


def refuse_unread(outside):
    """The server answers 413 at once, and neither reads the body nor closes until it is signalled."""

    def refuse(handler, request):
        handler.reply("too big", 413)
        outside.signals.get(timeout=30)
        handler.close_connection = True

    refuse.reads_the_body = True
    outside.routes["/"] = refuse


@pytest.mark.parametrize("origin", ["http://a.test", "https://b.test"])
def test_a_server_may_answer_before_it_has_the_whole_body(outside, origin):
    refuse_unread(outside)
    assert curl(start(outside), f"-H Expect: -T - {origin}/ </dev/zero") == (413, "too big")
    outside.signals.put(True)


SLOW_UPLOAD = """
import sys, time, urllib.request
def body():
    for _ in range(30):
        yield bytes(1 << 20)
        time.sleep(0.1)
try:
    urllib.request.urlopen(sys.argv[1], body())
except urllib.error.HTTPError as answer:
    print(answer.code, answer.read().decode())
"""


@pytest.mark.parametrize("origin", ["http://a.test", "https://b.test"], ids=["plain", "intercepted"])
def test_an_early_answer_reaches_a_client_that_reads_only_when_it_has_sent_everything(outside, origin):
    refuse_unread(outside)
    result = start(outside).post("/exec", {"argv": ["python3", "-c", SLOW_UPLOAD, origin]})
    assert (result["stdout"], result["stderr"]) == ("413 too big\n", "")
    outside.signals.put(True)


def test_a_credential_replaces_whatever_the_sandbox_sends(outside):
    more = credential('{ host = "a.test", paths = ["/api/**"] }', name="key", more='header = "X-Api-Key"')
    run = outside.serve(credential("b.test") + more).create(allow=["a.test"], credentials=["token", "key"])
    curl(run, "-H 'Authorization: mine' -H 'AUTHORIZATION: too' -H 'Connection: Authorization' https://b.test/")
    curl(run, "-H 'X_Api_Key: mine' https://a.test/api/x")
    curl(run, "--path-as-is https://a.test/api/../elsewhere")
    assert outside.requests[0].headers.get_all("Authorization") == [f"Bearer {SECRET}"]
    assert [item for item in outside.requests[1].headers.items() if "Key" in item[0]] == [("X-Api-Key", SECRET)]
    assert SECRET not in str(outside.requests[2].headers)
    assert [one.get("credentials") for one in decisions(run, "allowed")] == [["token"], ["key"], None]
    assert curl(run.server.create(allow=["b.test"]), "https://b.test/")[0] == 200
    assert "Authorization" not in outside.requests[3].headers, "that run was not granted it"


def test_a_secret_goes_to_no_other_host(outside):
    server = outside.serve(credential("a.test", more='username = "me"'))
    run = server.create(allow=[{"host": "b.test", "methods": ["GET"]}], credentials=["token"])
    for arguments in (
        "-H 'Host: a.test' https://b.test/",
        "-H 'Host: a.test' http://b.test/",
        "-H 'Host: a.test' --proxytunnel http://b.test/",
        "--request-target https://a.test/ -H 'Host: a.test' https://b.test/",
        "-H 'Host: b.test' https://a.test/",
    ):
        status, answer = curl(run, arguments)
        assert (status, "host_mismatch" in answer) == (403, True), arguments
    assert run.exec("curl -s --connect-to a.test:443:b.test:443 https://a.test/")["exit_code"] == 35
    assert curl(run, "-X TRACE https://a.test/")[0] == 403
    assert outside.requests == []

    outside.routes["/away"] = lambda handler, request: handler.reply("", 302, location="https://b.test/", seen=SECRET)
    assert SECRET not in curl(run, "-i --location-trusted https://a.test/away")[1]
    # The gateway cannot see into this one, and so adds nothing to it.
    curl(server.create(allow=["b.test"], credentials=["token"]), "-H 'Host: a.test' https://b.test/")
    assert ["Authorization" in request.headers for request in outside.requests] == [True, False, False]


def test_a_secret_goes_over_plain_http_only_if_the_operator_says_so(outside):
    more = credential("a.test", "xa.test") + credential("b.test", name="plain", more="plain_http = true")
    run = outside.serve(more).create(allow=["xa.test"], credentials=["token", "plain"])
    for arguments in ("http://a.test/", "http://a.test:443/", "--proxytunnel http://a.test:443/"):
        assert '"code":"plain_http"' in curl(run, arguments)[1]
    assert [curl(run, f"http://{host}/")[0] for host in ("xa.test", "b.test")] == [200, 200]
    assert [request.headers["Authorization"] for request in outside.requests] == [None, SECRET]


CROWD = """
import os, socket, sys, time
address = os.environ["SANDMOAT_GATEWAY"].removeprefix("http://").split(":")
crowd = [socket.create_connection(address) for _ in range(int(sys.argv[1]))]
print("connected", flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize("identity", [False, True])
def test_one_sandbox_cannot_use_up_anothers_connections(outside, identity):
    run = start(outside, "[plugin.egress-proxy]\nmax_connections = 8", identity=identity)
    crowds = []
    for count in (8, 200):
        crowds.append("/processes/" + run.post("/processes", {"argv": ["python3", "-c", CROWD, str(count)]})["id"])
        eventually(lambda: run.get(crowds[-1])["stdout_bytes"])
        if count == 8:
            assert "8 connections open" in curl(run, "http://a.test/")[1]
        assert curl(run.server.create(allow=["a.test"]), "http://a.test/") == (200, "hello")
    run.request("DELETE", "/processes")
    eventually(lambda: curl(run, "http://a.test/") == (200, "hello"))


FLOOD = """
import os, socket, threading
address = os.environ["SANDMOAT_GATEWAY"].removeprefix("http://").split(":")
started = threading.Event()
def drain(one):
    while one.recv(1 << 20):
        pass
def fill(one):
    started.wait()
    while True:
        one.sendall(b"GET http://xa.test/ HTTP/1.1\\r\\nHost: xa.test\\r\\n\\r\\n" * 2000)
for one in [socket.create_connection(address) for _ in range(100)]:
    for work in (drain, fill):
        threading.Thread(target=work, args=[one]).start()
print("flooding", flush=True)
started.set()
"""


def test_a_flood_of_requests_does_not_keep_a_thread_from_other_sandboxes(outside):
    flooder = start(outside, identity=True)
    # So many that some share its thread.
    neighbours = [flooder.server.create(allow=["a.test"]) for _ in range(4 * min(os.cpu_count(), 8))]

    def refused():
        counted = re.search(rb'result="not_allowed"} (\S+)', flooder.server.request("GET", "/metrics").body)
        return float(counted[1]) if counted else 0

    flood = "/processes/" + flooder.post("/processes", {"argv": ["python3", "-c", FLOOD]})["id"]
    eventually(lambda: flooder.get(flood)["stdout_bytes"] and refused())
    for run in neighbours:
        before = refused()
        assert curl(run, "'http://a.test/[1-5]'")[0] == 200
        assert refused() - before < 100_000, "a single turn of all its connections would be 200,000"
    assert flooder.get(flood)["running"]


def test_headers_and_idleness_are_limited(outside):
    outside.routes["/silent"] = lambda handler, request: outside.signals.put(handler.rfile.read())
    run = start(outside, '[plugin.egress-proxy]\nmax_header = "2KiB"\nidle_timeout = "1s"')
    assert [curl(run, f"-H 'A: {'a' * size}' http://a.test/")[0] for size in (1800, 2100, 60_000)] == [200, 413, 413]
    assert raw(run, "GET http://a.test/ HTTP/1.1\r\n") == ""
    for origin in WAYS:
        assert run.exec(f"curl -fs -m 30 {origin}/silent")["exit_code"] not in (0, 28)
        assert outside.signals.get(timeout=30) == b""


def test_a_client_that_gives_up_frees_its_connection_to_the_server(outside):
    outside.routes["/"] = lambda handler, request: outside.signals.put(handler.rfile.read())
    assert start(outside).exec("curl -s -m 0.5 http://a.test/")["exit_code"] == 28
    assert outside.signals.get(timeout=30) == b""


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("resolves", [False, True])
def test_a_corporate_proxy_carries_all_but_what_is_excepted(outside, resolves):
    def tunnel(handler, request):
        with socket.create_connection(("127.0.0.1", outside.port)) as server:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=[server, handler.connection], daemon=True).start()
            copy(handler.connection, server)
        handler.close_connection = True

    outside.routes |= dict.fromkeys([PUBLIC, "a.test:", "b.test:"], tunnel)
    outside.sandmoat.env["LOGIN"] = "me:pass word"
    egress = (
        f'proxy = "http://127.0.0.1:{outside.port}"\nproxy_credentials = {{ env = "LOGIN" }}\nno_proxy = ["xa.test"]\n'
    )
    server = outside.serve(credential("b.test"), egress=egress + f"proxy_resolves = {str(resolves).lower()}")
    run = server.create(allow=["a.test", "xa.test", "10.0.0.1"], credentials=["token"])
    assert [curl(run, origin) for origin in [*WAYS, "https://xa.test"]] == [(200, "hello")] * 4
    assert curl(run, "https://10.0.0.1")[0] == 403
    login = "Basic " + base64.b64encode(b"me:pass word").decode()
    asked = [request.target for request in outside.requests if request.headers["Proxy-Authorization"] == login]
    assert asked == (
        ["http://a.test/", "a.test:443", "b.test:443"] if resolves else [f"{PUBLIC}:{port}" for port in (80, 443, 443)]
    )
    assert ("lookup a.test" in outside.log) != resolves
    assert [request.tls for request in outside.requests if SECRET in str(request.headers)] == [True]
    assert outside.log.count(f"dial {PUBLIC} 443") == 1
    if resolves:  # Many proxies refuse a CONNECT to port 80.
        assert curl(run, "--noproxy '*' http://a.test/") == (200, "hello")
        assert outside.requests[-1].target == "http://a.test/"
