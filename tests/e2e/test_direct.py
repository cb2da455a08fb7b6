"""Programs that know of no proxy: they look a name up and connect."""

import json
import os
import shutil
import subprocess

import pytest
from outside import SECRET, credential, curl, decisions
from support import IS_ROOT, ON_NODE, Server, eventually
from test_tools import JAVA

NO_PROXY = "unset HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy; "
GO = """package main
import ("io"; "log"; "net/http"; "os")
func main() {
    answer, err := http.Get(os.Args[1])
    if err != nil || answer.StatusCode != 200 { log.Fatal(err) }
    io.Copy(os.Stdout, answer.Body)
}
"""
MUSL = r"""
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char** argv) {
  struct addrinfo* found;
  if (getaddrinfo(argv[1], "80", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0) return 1;
  int server = socket(found->ai_family, SOCK_STREAM, 0);
  if (connect(server, found->ai_addr, found->ai_addrlen) != 0) return 2;
  dprintf(server, "GET / HTTP/1.0\r\n\r\n");
  for (char byte; read(server, &byte, 1) == 1;) putchar(byte);
}
"""
PYTHON = """import http.client, sys
scheme, _, host, _ = sys.argv[1].split("/")
connection = (http.client.HTTPSConnection if scheme == "https:" else http.client.HTTPConnection)(host)
connection.request("GET", "/")
answer = connection.getresponse()
assert answer.status == 200, answer.read()
print(end=answer.read().decode())
"""
NODE = """const url = process.argv[2], client = require(url.split(":")[0]);
client.get(url, (answer) => answer.statusCode == 200 ? answer.pipe(process.stdout) : process.exit(1));
"""
# Starts a program as on a kernel without nftables: socket(AF_NETLINK, any, NETLINK_NETFILTER) is refused.
WITHOUT_NFTABLES = """import ctypes, os, sys
lib = ctypes.CDLL("libseccomp.so.2")
class Equals(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("operation", ctypes.c_int), ("values", ctypes.c_uint64 * 2)]
lib.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(lib.seccomp_init(0x7FFF0000))
conditions = (Equals * 2)(Equals(0, 4, (16, 0)), Equals(2, 4, (12, 0)))
assert lib.seccomp_rule_add_array(rules, 0x50000 | 93, lib.seccomp_syscall_resolve_name(b"socket"), 2, conditions) == 0
assert lib.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="session")
def static_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    (folder / "get.go").write_text(GO)
    (folder / "musl.c").write_text(MUSL)
    cache = f"/var/tmp/sandmoat-go-cache-{os.getuid()}"
    env = {"PATH": "/usr/bin", "GOCACHE": cache, "GOPATH": cache, "CGO_ENABLED": "0", "GOPROXY": "off"}
    go = shutil.which("go", path=os.environ["PATH"] + ":/usr/local/go/bin")
    for command in ([go, "build", "-o", "get", "get.go"], ["musl-gcc", "-static", "-o", "musl", "musl.c"]):
        subprocess.run(command, cwd=folder, env=env, check=True)
    return folder


def install(run, path):
    run.request("PUT", f"/files/{path.name}", path.read_bytes())
    run.sh(f"chmod +x {path.name}")


def python(run, code):
    result = run.post("/exec", {"argv": ["python3", "-c", code]})
    assert result["exit_code"] == 0, result
    return result["stdout"].split()


def serve_with_listeners(outside):
    """A server whose sandboxes get a listener for each port, as Pods do."""
    outside.configure()
    if ON_NODE:
        return outside.sandmoat.serve()
    flags = [] if IS_ROOT else ["--accept", "shared-uid"]  # A seccomp filter keeps newuidmap from its privilege.
    return Server(outside.sandmoat, flags, prefix=["/usr/bin/python3", "-c", WITHOUT_NFTABLES])


def reaches_one_host_and_not_another(outside, identity, intercepted, prepare):
    server = outside.serve(credential("a.test"), identity=identity)
    grants = {"credentials": ["token"], "allow": ["b.test"]} if intercepted else {"allow": ["a.test", "b.test"]}
    run = server.create(**grants, limits={"cpu": 2})
    for command in prepare(run):
        for url in ("https://a.test/", "http://b.test/"):
            assert run.sh(f"{NO_PROXY}{command} {url}").startswith("hello"), (command, url)
        refused = run.exec(f"{NO_PROXY}{command} https://xa.test/", timeout="30s")
        assert (refused["exit_code"] != 0, refused["timed_out"], refused["stdout"]) == (True, False, ""), command
        assert [host.split(":")[0] for host in refused["refused"]] == ["xa.test"], command
    seen = {request.headers["Authorization"] for request in outside.requests if request.tls}
    assert seen == {f"Bearer {SECRET}" if intercepted else None}
    assert {one["reason"] for one in decisions(run, "denied")} == {"not_allowed"}
    assert not [line for line in outside.log if "xa.test" in line], "a name that is not allowed was looked up"


MODES = pytest.mark.parametrize(
    ("identity", "intercepted"), [(False, False), (True, True)], ids=["key-tunnelled", "attested-intercepted"]
)


@MODES
def test_curl_python_and_static_go_need_no_proxy_settings(outside, static_programs, identity, intercepted):
    def prepare(run):
        install(run, static_programs / "get")
        run.request("PUT", "/files/get.py", PYTHON)
        return ["curl -fsS", "python3 get.py", "./get"]

    reaches_one_host_and_not_another(outside, identity, intercepted, prepare)


@MODES
def test_node_and_java_need_no_proxy_settings(outside, identity, intercepted):
    def prepare(run):
        run.request("PUT", "/files/get.js", NODE)
        run.request("PUT", "/files/Get.java", JAVA)
        run.sh("javac Get.java")
        return ["node get.js", "java Get"]

    reaches_one_host_and_not_another(outside, identity, intercepted, prepare)


def test_musl_takes_the_empty_answer_for_ipv6(outside, static_programs):
    run = outside.serve().create(allow=["a.test"])
    install(run, static_programs / "musl")
    assert run.sh("./musl a.test").endswith("hello")


def test_a_lookup_sends_nothing_outside_whatever_the_name(outside):
    run = outside.serve().create(allow=["*.a.test"])
    before = outside.log
    run.exec("for name in secret.b.test secret.a.test B.A.Test. plain; do getent ahosts $name; done")
    assert outside.log == before
    addresses = python(run, "import socket as s; print(*map(s.gethostbyname, ['b.a.test', 'B.A.Test.', 'c.a.test']))")
    assert addresses[0] == addresses[1] != addresses[2]
    assert python(run, "import socket; print(socket.gethostbyname('app.localhost'))") == ["127.0.0.1"]


def test_a_refusal_gives_the_same_hint_with_and_without_the_proxy(outside):
    outside.configure()
    hints = [outside.sandmoat.sh(f"{unset}curl -s https://b.test/", status=None).err for unset in ("", NO_PROXY)]
    assert hints == ["sandmoat: the gateway refused b.test; to admit it, add --allow b.test\n"] * 2


def test_each_command_names_the_hosts_that_were_refused_while_it_ran(outside):
    run = outside.serve().create()
    assert run.exec("curl -s https://a.test http://b.test:8443 https://a.test")["refused"] == [
        "a.test:443",
        "b.test:8443",
    ]
    assert "refused" not in run.exec("sleep 0.01")
    assert run.get(run.spawn("curl -s http://xa.test") + "?wait=true")["refused"] == ["xa.test:80"]
    assert "the gateway refused b.test:80;" in outside.sandmoat("exec", run.id, "--", "curl", "-s", "http://b.test").err


def test_any_port_is_judged_and_plain_http_reads_its_refusal(outside):
    outside.configure()
    script = NO_PROXY + "curl -s http://a.test:8443/; curl -s telnet://b.test:5432"
    result = outside.sandmoat.sh(script, "--allow", "a.test", status=None)
    assert json.loads(result.out)["code"] == "not_allowed"
    assert result.err.endswith("add --allow a.test:8443 --allow tcp://b.test:5432\n")


def test_a_refused_upload_reads_its_refusal(outside):
    run = outside.serve().create(allow=["a.test"])
    outside.resolve("a.test", "10.1.2.3")
    code = """import http.client
connection = http.client.HTTPConnection("a.test")
connection.request("PUT", "/", bytes(20_000_000))
print(connection.getresponse().headers["Sandmoat-Error"])
"""
    assert python(run, code) == ["private_address"]


def test_a_guard_against_request_forgery_takes_the_address_for_a_public_one(outside):
    run = outside.serve().create(allow=["a.test"])
    code = "import ipaddress, socket; print(ipaddress.ip_address(socket.gethostbyname('a.test')).is_global)"
    assert python(run, code) == ["True"]


SHORT_CONNECTIONS = """
import socket, struct, time
def connect():
    with socket.socket() as client:
        client.setsockopt(socket.IPPROTO_IP, 51, struct.pack("HH", 40000, 40001))  # IP_LOCAL_PORT_RANGE
        client.connect(("a.test", 80))
        client.sendall(b"GET / HTTP/1.1\\r\\nHost: a.test\\r\\n\\r\\n")
        answer = b""
        while not answer.endswith(b"hello"):
            answer += client.recv(1000)
        print(answer.split()[1].decode())
for _ in range(3):
    connect()
    time.sleep(1.1)
"""


@pytest.mark.skipif(tuple(map(int, os.uname().release.split(".")[:2])) < (6, 3), reason="it needs Linux 6.3")
def test_closed_connections_do_not_use_up_the_ports(outside):
    run = outside.serve().create(allow=["a.test"])
    assert python(run, SHORT_CONNECTIONS) == ["200"] * 3


def test_an_address_that_no_name_has_leads_nowhere(outside):
    run = outside.serve().create(allow=["a.test"])
    assert run.exec(NO_PROXY + "curl -sS -H 'Host: a.test' http://28.9.9.9/")["exit_code"] in (7, 55, 56)
    assert (outside.requests, decisions(run, "allowed")) == ([], [])


def test_the_name_that_was_looked_up_is_the_one_that_is_judged(outside):
    run = outside.serve().create(allow=["a.test"])
    for url in ("https://b.test/", "http://b.test/"):
        run.exec(f"{NO_PROXY}curl -s --connect-to b.test::a.test: {url}")
    assert [one["reason"] for one in decisions(run, "denied")] == ["host_mismatch"] * 2
    assert outside.requests == []


OWN_SERVER = "echo own >index.html; exec python3 -m http.server 80 --bind "


def test_an_own_server_shares_its_port_with_an_allowed_host(outside):
    run = outside.serve().create(allow=["a.test"])
    assert run.sh(NO_PROXY + "curl -fsS http://a.test/") == "hello"
    run.spawn(OWN_SERVER + "0.0.0.0")
    eventually(lambda: curl(run, "http://localhost/") == (200, "own\n"))
    assert run.sh(NO_PROXY + "curl -fsS http://a.test/") == "hello"


def test_with_a_listener_for_each_port_an_own_server_never_gets_a_hosts_connections(outside):
    server = serve_with_listeners(outside)
    server_first, lookup_first = server.create(allow=["a.test"]), server.create(allow=["a.test"])

    server_first.spawn(OWN_SERVER + "0.0.0.0")
    eventually(lambda: curl(server_first, "http://localhost/")[0] == 200)
    assert server_first.exec(NO_PROXY + "curl -s http://a.test/")["exit_code"] == 6
    assert "bind that server to 127.0.0.1" in decisions(server_first, "denied")[0]["detail"]
    assert curl(server_first, "http://a.test/") == (200, "hello")

    assert lookup_first.sh(NO_PROXY + "curl -fsS https://a.test/") == "hello"
    assert "Address already in use" in lookup_first.exec(OWN_SERVER + "0.0.0.0")["stderr"]
    lookup_first.spawn(OWN_SERVER + "127.0.0.1")
    eventually(lambda: curl(lookup_first, "http://localhost/") == (200, "own\n"))
    assert lookup_first.sh(NO_PROXY + "curl -fsS http://a.test/") == "hello"


def test_with_a_listener_for_each_port_a_lookup_follows_the_allow_list(outside):
    run = serve_with_listeners(outside).create()
    fetch = NO_PROXY + "curl -fsS https://a.test:8443/"
    assert run.exec(fetch)["refused"] == ["a.test"]
    run.request("PATCH", body={"allow": ["a.test:8443"]})
    assert eventually(lambda: run.exec(fetch)["stdout"]) == "hello"
    run.request("PATCH", body={"allow": []})
    eventually(lambda: run.exec(fetch)["exit_code"] == 6)


def test_a_server_is_reached_by_the_sandboxs_own_name(run):
    run.spawn(OWN_SERVER + "0.0.0.0")
    eventually(lambda: curl(run, "http://$(uname -n)/") == (200, "own\n"))
    assert curl(run, f"http://{run.get()['sandbox']['address']}/") == (200, "own\n")


def test_a_flood_of_names_is_forgotten_but_one_in_use_is_not(outside):
    run = outside.serve().create(allow=["a.test"], limits={"memory": "64MiB"})
    code = """import socket
kept = socket.gethostbyname("a.test")
for i in range(20_000):
    socket.gethostbyname(f"{i}." + "a" * 60 + "." + "b" * 60 + "." + "c" * 60 + ".test")
    assert i % 1000 or socket.gethostbyname("a.test") == kept
"""
    python(run, code)
    assert run.get()["usage"]["memory_peak"] < 32 << 20
    assert run.sh(NO_PROXY + "curl -fsS https://a.test/") == "hello"


def test_the_first_commit_has_an_author_and_a_repositorys_own_wins(run):
    commit = "git commit -qm one --allow-empty; git log -1 --format=%ae"
    assert run.sh(f"git init -q; {commit}") == "agent@sandmoat.invalid\n"
    assert run.sh(f"git config user.email me@a.test; {commit}") == "me@a.test\n"
