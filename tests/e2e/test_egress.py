"""Who may reach what: allow-lists, addresses, rules, changes and the record of it all."""

import json
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from outside import LONG_NAME, PUBLIC, credential, curl, decisions, raw
from support import eventually

either_identity = pytest.mark.parametrize("identity", [False, True])
NARROW = {"host": "a.test", "methods": ["GET"], "paths": ["/public/**"]}


@either_identity
@pytest.mark.parametrize("pool", [False, True])
def test_with_no_list_nothing_is_looked_up_or_dialled(outside, identity, pool):
    server = outside.serve(f"[warm_pool]\nenabled = {json.dumps(pool)}\nsize = 2", identity=identity)
    eventually(lambda: all(pool["ready"] == 2 for pool in server.get("/v1/pools")["items"]))
    for body in ({}, {"allow": []}):
        run = server.create(**body)
        assert run.created["source"] == ("pool" if pool else "on_demand")
        status, answer = curl(run, "http://a.test/")
        problem = json.loads(answer)
        assert (status, problem["code"], problem["host"]) == (403, "not_allowed", "a.test")
        assert raw(run, "CONNECT a.test:443 HTTP/1.1\r\n\r\n").startswith(
            "HTTP/1.1 403 a.test:443 is not on this run's allow-list"
        )
        assert [(one["host"], one["port"], one["reason"]) for one in decisions(run, "denied")] == [
            ("a.test", 80, "not_allowed"),
            ("a.test", 443, "not_allowed"),
        ]
    assert outside.log == []
    assert curl(server.create(allow=["a.test"]), "https://a.test/") == (200, "hello")


def test_a_wildcard_covers_the_names_below_it_and_no_others(outside):
    run = outside.serve().create(allow=["*.A.test.", "b.test:8443"])
    for host in ("xa.test", "XA.TEST.", "a.test", "b.a.test:8443", "b.test", "b.a.test.b.test", PUBLIC):
        assert curl(run, f"http://{host}/")[0] == curl(run, f"https://{host}/")[0] == 403, host
    for host in (
        "[b.a.test]",
        "b.test\0.a.test",
        "b.test%00.a.test",
        "b.test#.a.test",
        "b.test@b.a.test",
        ".a.test",
        "b.a.test..",
        "0x7f.1",
    ):
        assert raw(run, f"CONNECT {host}:443 HTTP/1.1\r\n\r\n").startswith("HTTP/1.1 400"), host
        assert raw(run, f"GET http://{host}/ HTTP/1.1\r\nHost: b.a.test\r\n\r\n").startswith("HTTP/1.1 400"), host
    assert outside.log == []
    for url in ("http://b.a.test", "https://B.A.Test", "http://b.a.test.", "https://b.a.test.", "https://b.test:8443"):
        assert curl(run, url) == (200, "hello"), url
    assert set(outside.log) == {
        "lookup b.a.test",
        "lookup b.test",
        *(f"dial {PUBLIC} {port}" for port in (80, 443, 8443)),
    }


@pytest.mark.parametrize(
    "entry", ["*.com", "*.github.io", "*", "*.co.uk:443", "*.compute.amazonaws.com", "https://a.test"]
)
def test_an_entry_that_is_too_wide_is_refused_wherever_it_is_given(sandmoat, server, run, entry):
    assert repr(entry) in server.post("/v1/runs", {"allow": [entry]}, status=400)["detail"]
    assert repr(entry) in run.request("PATCH", body={"allow": [{"host": entry}]}, status=400).json["detail"]
    assert repr(entry) in sandmoat.fails("run", "--allow", entry, "--", "true")
    sandmoat.configure(f'[templates.default]\nallow = ["{entry}"]')
    assert repr(entry) in sandmoat.fails("config", "check")


def test_a_name_is_looked_up_once_and_only_the_checked_address_is_dialled(outside):
    run = outside.serve().create(allow=["a.test", "b.test"])
    outside.resolve("a.test", PUBLIC, "127.0.0.1")
    assert curl(run, "https://a.test/") == (200, "hello")
    assert outside.log == ["lookup a.test", f"dial {PUBLIC} 443"]
    assert curl(run, "https://a.test/")[0] == 403
    outside.resolve("b.test", f"10.0.0.1 ::1 {PUBLIC} 127.0.0.1")
    assert curl(run, "http://b.test/") == (200, "hello")
    assert outside.log[2:] == ["lookup a.test", "lookup b.test", f"dial {PUBLIC} 80"]


def test_a_private_address_is_never_dialled(outside):
    addresses = [
        "127.0.0.1",
        "10.0.0.1",
        "169.254.169.254",
        "0.0.0.0",
        "::1",
        "fd00:ec2::254",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ]
    literals = [f"[{address}]" if ":" in address else address for address in addresses]
    run = outside.serve().create(allow=["*.a.test", *literals])
    for number, (address, literal) in enumerate(zip(addresses, literals, strict=True)):
        outside.resolve(f"{number}.a.test", address)
        for host in (f"{number}.a.test", literal):
            assert "Sandmoat-Error: private_address" in raw(run, f"CONNECT {host}:443 HTTP/1.1\r\n\r\n"), address
    assert json.loads(curl(run, "http://0.a.test/")[1])["code"] == "private_address"
    assert [line for line in outside.log if not line.startswith("lookup")] == []
    assert decisions(run, "allowed") == []


def test_the_operator_permits_a_private_address_for_one_name_only(outside):
    hosts = 'hosts = { "a.test" = "127.0.0.1", "*.a.test" = "127.0.0.0/24" }'
    run = outside.serve(egress=hosts).create(
        allow=[f"{name}:{outside.port}" for name in ("a.test", "*.a.test", "b.test")]
    )
    for name, address in {"b.test": "127.0.0.1", "b.a.test": "127.0.0.1", "c.a.test": "127.0.1.1"}.items():
        outside.resolve(name, address)
    statuses = [
        curl(run, f"https://{name}:{outside.port}/")[0] for name in ("a.test", "b.a.test", "b.test", "c.a.test")
    ]
    assert statuses == [200, 200, 403, 403]
    dial = f"dial 127.0.0.1 {outside.port}"
    assert outside.log == [dial, "lookup b.a.test", dial, "lookup b.test", "lookup c.a.test"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_rule_narrows_a_host_to_methods_and_paths(outside, scheme):
    run = outside.serve().create(allow=[NARROW, {"host": "a.test", "methods": ["POST"], "paths": ["/repos/*/issues"]}])
    for path in [
        "/s",
        "/publicity",
        "/public/../s",
        "/public/%2e%2e/s",
        "/public/..;x/s",
        "/public/%252e%252e/s",
        "/public/..%2fs",
        "/public/..%5cs",
        "//public/x",
    ]:
        status, answer = curl(run, f"--path-as-is '{scheme}://a.test{path}'")
        assert (status, json.loads(answer)["code"]) == (403, "outside_rule"), path
    for options in ("-X POST", "-H 'X-HTTP-Method-Override: DELETE'", "-H 'X_Original_URL: /s'"):
        assert curl(run, f"{options} {scheme}://a.test/public/x")[0] == 403
    assert curl(run, f"-d x {scheme}://a.test/repos/a%2Fb/issues")[0] == 403
    assert outside.log == []
    assert curl(run, f"--path-as-is '{scheme}://a.test/public/%41%2Fb/..c?q=/../s'")[0] == 200
    assert curl(run, f"-d x {scheme}://a.test/repos/a/issues")[0] == 200
    assert [request.target for request in outside.requests] == ["/public/%41%2Fb/..c?q=/../s", "/repos/a/issues"]
    assert [one["path"] for one in decisions(run, "allowed")] == ["/public/%41%2Fb/..c", "/repos/a/issues"]


def test_tls_is_intercepted_only_where_it_must_be(outside):
    narrowed = [{"host": host, "methods": ["GET"]} for host in ("a.test", "b.test", LONG_NAME, PUBLIC)]
    run = outside.serve(credential("xa.test")).create(allow=["b.test", *narrowed], credentials=["token"])
    for host, intercepted in {"b.test": False, "a.test": True, "xa.test": True, LONG_NAME: True, PUBLIC: True}.items():
        assert ("issuer: CN=sandmoat interception CA" in run.sh(f"curl -fv https://{host}/ 2>&1")) == intercepted, host


@pytest.mark.parametrize(
    ("host", "certificate", "cause"), [("a.test", "stranger", "self-signed"), ("c.a.test", "good", "hostname mismatch")]
)
def test_a_servers_certificate_is_verified_whatever_the_client_does(outside, host, certificate, cause):
    outside.show_certificate(certificate)
    outside.resolve(host, PUBLIC)
    run = outside.serve(credential(host)).create(credentials=["token"])
    status, answer = curl(run, f"--insecure https://{host}/")
    assert (status, outside.requests) == (502, [])
    assert cause in answer


HELLO = """
import os, socket, ssl, sys
gateway = socket.create_connection(os.environ["SANDMOAT_GATEWAY"].removeprefix("http://").split(":"), 30)
gateway.sendall(b"CONNECT a.test:443 HTTP/1.1\\r\\n\\r\\n")
assert b" 200 " in gateway.recv(1000)
context, out = ssl._create_unverified_context(), ssl.MemoryBIO()
try:
    context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=sys.argv[1] or None).do_handshake()
except ssl.SSLWantReadError:
    hello = out.read()[5:]
# About 100 records, of which none holds the whole name. With a post-quantum key, a hello is three times as long.
cuts = sorted({*range(0, len(hello), len(hello) // 100 + 1), hello.find(b".test") + 1, len(hello)})
for start, end in zip(cuts, cuts[1:]):
    gateway.sendall(b"\\x16\\x03\\x01\\x00%c%s" % (end - start, hello[start:end]))
print("answered" if gateway.recv(1) else "closed")
"""


def test_a_tunnel_carries_the_server_name_that_was_allowed(outside):
    run = outside.serve().create(allow=["a.test"])
    for name, outcome in {"a.test": "answered\n", "b.test": "closed\n", "": "closed\n"}.items():
        assert run.post("/exec", {"argv": ["python3", "-c", HELLO, name]})["stdout"] == outcome
    assert "HTTP/1.1 400" in raw(run, "CONNECT a.test:443 HTTP/1.1\r\n\r\n<wait>SSH-2.0-x\r\n\r\n")
    assert [one["reason"] for one in decisions(run, "denied")] == ["host_mismatch", "host_mismatch", "invalid_request"]
    assert outside.requests == []


def test_a_ceiling_bounds_what_a_run_asks_for_and_a_template_adds_to_it(outside):
    narrow = '{ host = "a.test", methods = ["GET"], paths = ["/public/**"] }'
    ceiling = f'{{ allow = ["*.a.test", {narrow}], credentials = ["token"] }}'
    more = credential("xa.test") + credential("b.test", name="other") + '[models.default]\napi = "openai"\n'
    server = outside.serve(more + f'[templates.default]\nallow = ["b.test:8443"]\n[projects.red]\nceiling = {ceiling}')
    for wider in (["a.test"], ["b.a.test:22"], [NARROW | {"methods": ["PUT"]}], [NARROW | {"paths": ["/**"]}]):
        assert "`ceiling.allow`" in server.post("/v1/runs", {"project": "red", "allow": wider}, status=403)["detail"]
    for grant in ({"credentials": ["other"]}, {"credentials": ["unknown"]}, {"model": "default"}, {"max_tokens": 5}):
        assert "`ceiling." in server.post("/v1/runs", {"project": "red"} | grant, status=403)["detail"]
    assert "no credential 'unknown'" in server.post("/v1/runs", {"credentials": ["unknown"]}, status=400)["detail"]
    allow = [{"host": "*.b.a.test"}, NARROW | {"paths": ["/public/a/*"]}]
    run = server.create(project="red", allow=allow, credentials=["token"])
    assert [run.get()[name] for name in ("allow", "template_allow", "credentials")] == [
        allow,
        [{"host": "b.test:8443"}],
        [{"name": "token"}],
    ]
    run.request("PATCH", body={"allow": ["b.test"]}, status=403)
    assert [curl(run, f"https://{to}")[0] for to in ("b.test:8443", "a.test/public/a/x", "xa.test", "b.test")] == [
        200,
        200,
        200,
        403,
    ]
    assert json.loads(run.sh("curl -s $SANDMOAT_GATEWAY/run"))["allow"] == [{"host": "b.test:8443"}, *allow]


def endless(outside):
    def pieces():
        yield "data: open\n\n"
        for _ in range(1200):
            time.sleep(0.05)
            yield ":\n\n"

    outside.routes["/"] = lambda handler, request: handler.stream(pieces())


def follow(run, url):
    process = run.spawn(f"exec curl -sN {url}")
    eventually(lambda: run.get(process)["stdout_bytes"])
    return process


@either_identity
def test_a_change_closes_what_it_no_longer_permits_and_nothing_else(sandmoat, outside, identity):
    endless(outside)
    outside.configure(identity=identity)
    # With so long a cache, only the host's own word can be quick enough.
    path = sandmoat.home / ".config/sandmoat/sandmoat.toml"
    path.write_text('identity.cache = "10s"\n' + path.read_text())
    run = sandmoat.serve().create(allow=["b.test", "xa.test", "b.a.test", NARROW])
    gone = [
        follow(run, url) for url in ("https://b.test/", "http://b.test/", "https://xa.test/", "https://a.test/public/x")
    ]
    kept = [follow(run, url) for url in ("https://b.a.test/", "https://a.test/public/kept")]
    allow = ["b.a.test", NARROW | {"paths": ["/public/kept"]}, {"host": "xa.test", "methods": ["GET"]}]
    run.request("PATCH", body={"allow": allow})
    assert curl(run, "https://b.test/")[0] == 403
    for process in gone:
        assert run.get(process + "?wait=true")["exit_code"] in (18, 56), "curl sees that it was cut short"
    assert all(run.get(process)["running"] for process in kept)
    assert len(run.events("run.updated")[0]["data"]["allow"]) == 3

    sandmoat("update", run.id, "--allow", "")
    assert all(run.get(process + "?wait=true")["exit_code"] for process in kept)


def test_the_end_of_a_run_closes_its_connections_to_servers(outside):
    def wait_for_close(handler, request):
        handler.reply("")
        outside.signals.put(handler.rfile.read())

    # The client has gone, so nothing but the revocation closes what was kept for it in under 30 s.
    outside.routes["/"] = wait_for_close
    run = outside.serve().create(allow=[NARROW])
    assert curl(run, "https://a.test/public/x")[0] == 200
    assert outside.signals.empty()
    run.request("DELETE")
    assert outside.signals.get(timeout=20) == b""


def test_a_reload_changes_and_withdraws_a_living_runs_credential(outside):
    server = outside.serve(credential("a.test", "b.test"))
    run = server.create(allow=["b.test"], credentials=["token"])
    outside.configure(credential("a.test", "b.test", more='prefix = "New "'))
    server.process.send_signal(signal.SIGHUP)
    eventually(
        lambda: curl(run, "https://a.test/") and outside.requests[-1].headers["Authorization"].startswith("New ")
    )
    endless(outside)
    streams = [follow(run, f"https://{host}/") for host in ("a.test", "b.test")]
    outside.configure()
    server.process.send_signal(signal.SIGHUP)
    assert [run.get(stream + "?wait=true")["exit_code"] != 0 for stream in streams] == [True, True]
    assert curl(run, "https://a.test/")[0] == 403


def test_a_stream_outlives_a_locked_store_and_a_suspended_host(sandmoat, outside):
    endless(outside)
    server = outside.serve()
    run, other = server.create(allow=["a.test"]), server.create()
    stream = follow(run, "https://a.test/")
    other.spawn("while :; do curl -s http://b.test/; sleep 0.1; done >/dev/null")
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", timeout=30)) as store:
        store.execute("BEGIN IMMEDIATE")
        time.sleep(3)
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(2.5)
    server.process.send_signal(signal.SIGCONT)
    seen = run.get(stream)["stdout_bytes"]
    eventually(lambda: run.get(stream)["stdout_bytes"] > seen + 200)


def test_run_lists_the_refused_hosts_with_the_flags_that_admit_them(sandmoat, outside):
    outside.resolve("b.a.test", "10.0.0.1")
    outside.configure()
    script = (
        "for url in https://a.test http://a.test https://b.test:8443 https://b.a.test; do curl -sf $url; done; true"
    )
    result = sandmoat.sh(script, "--allow", "b.a.test")
    first, second = result.err.splitlines()
    assert (
        first
        == "sandmoat: the gateway refused a.test, b.test:8443; to admit them, add --allow a.test --allow b.test:8443"
    )
    assert "b.a.test has a private address" in second
    again = sandmoat.sh(script.replace("https://b.a.test", ""), *first.split("add ")[1].split())
    assert (again.out, again.err) == ("hello" * 3, "")


def test_a_flood_is_summarised_and_hides_no_other_host(outside):
    server = outside.serve()
    run = server.create(allow=["a.test"])
    run.sh("curl -s 'http://a.test/[1-300]' 'http://b.test/[1-700]' http://xa.test/ 'http://h[1-400].test/' >/dev/null")
    run.request("DELETE")
    eventually(lambda: sum(one["count"] for one in decisions(run, "denied")) == 1101)
    assert len(decisions(run, "denied")) <= 201
    for host, total in {"a.test": 300, "b.test": 700, "xa.test": 1}.items():
        assert (
            sum(event["data"]["count"] for event in server.get(f"/v1/events?host={host}&limit=1000")["items"]) == total
        )
    eventually(
        lambda: b'sandmoat_gateway_requests_total{result="not_allowed"} 1101' in server.request("GET", "/metrics").body
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[egress]\nhosts = { "a.test" = "b.test" }', "must be an address"),
        ('[egress]\nhosts = { a.test = "10.0.0.1" }', "must be an address in quotes"),
        ('[egress]\nhosts = { "a.test" = "10.0.0.0/33" }', "or a range"),
        ('[egress]\nca_files = ["sandmoat.toml"]', "certificates as PEM"),
        ('[egress]\nproxy = "http://user:hunter2@a.test"', "no user name or password"),
        ('[egress]\nno_proxy = ["a.test"]', "needs `egress.proxy`"),
        ('[credentials.a]\nvalue = { env = "HOME" }', "`credentials.a.hosts` is required"),
        ('[credentials.a]\nhosts = ["a.test"]\nvalue = "hunter2"', "is a secret"),
        ('[credentials.a]\nhosts = ["a.test"]\nvalue = { file = "sandmoat.toml" } # hunter2', "holds a line break"),
        (credential("a.test", more='header = "Content_Length"'), "can carry a secret"),
        ('[egress]\nhosts = { "a.test" = "10.0.0.1", "A.test." = "10.0.0.2" }', "a second time"),
        ('[egress]\nproxy = "http://a.test"', "must be http://HOST:PORT"),
        (credential("a.test", more='prefix = "a\\r\\nB: "'), "control character"),
        (credential('{ host = "a.test", methods = [] }'), "must not be empty"),
        (credential('{ host = "a.test", methods = ["get"] }'), "in capitals"),
        (credential('{ host = "a.test", paths = ["public"] }'), "such as /public/**"),
        ('[models.a]\nurl = "a.test/v1"', "must be a URL"),
        ('[models.a]\napi = "bedrock"', "openai, anthropic, gemini"),
        ("[plugin.egress-proxy]\nmax_connections = 0", "from 1 to 65536"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_setting_names_its_cause_and_shows_no_secret(sandmoat, text, cause):
    sandmoat.configure(text)
    message = sandmoat.fails("config", "check", env={"TOKEN": "hunter2"})
    assert cause in message
    assert "hunter2" not in message


def test_a_missing_secret_stops_only_the_run_that_asks_for_it(sandmoat):
    sandmoat.configure(credential("a.test"))
    sandmoat.sh("true")
    for arguments in (["run", "--credential", "token", "--", "true"], ["serve"]):
        assert "needs the variable 'TOKEN', which is not set" in sandmoat.fails(*arguments)
