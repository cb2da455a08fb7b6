"""`tcp://` entries, with real clients and servers."""

import contextlib
import socket
import socketserver
import struct
import subprocess
import threading
import time

import pytest
from outside import credential, decisions, raw
from postgres import PASSWORD
from support import BUILD, eventually
from test_direct import python


@pytest.fixture
def stand_in(outside):
    """Has a function take the connections to a port of every outside host."""
    servers = []

    def start(port, handle):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda peer, *_: handle(peer))
        server.daemon_threads = True
        server.handle_error = lambda *_: None  # Tests break connections on purpose.
        server.shutdown_request = server.close_request
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        outside.stand_in(port, server.server_address[1])
        servers.append(server)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def greet_and_echo(peer):
    peer.sendall(b"ready\n")
    while piece := peer.recv(65536):
        peer.sendall(piece)


def is_cut_within_two_seconds(run, is_connected):
    eventually(is_connected)
    run.request("DELETE")
    eventually(lambda: not is_connected(), 2)


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_any_bytes_pass_and_the_server_may_speak_first(outside, stand_in, identity):
    stand_in(7000, greet_and_echo)
    run = outside.serve(identity=identity).create(allow=["tcp://A.test:7000"])
    assert run.created["allow"] == [{"host": "tcp://a.test:7000"}]
    code = """import os, socket, threading
server = socket.create_connection(("a.test", 7000), 30)
answers, sent = server.makefile("rb"), os.urandom(20_000_000)
print(answers.readline().decode())
threading.Thread(target=lambda: (server.sendall(sent), server.shutdown(socket.SHUT_WR))).start()
print(answers.read() == sent)
"""
    assert python(run, code) == ["ready", "True"]
    assert decisions(run, "allowed") == [{"host": "a.test", "port": 7000, "method": "CONNECT", "count": 1}]


def test_connections_end_as_they_would_without_a_gateway(outside, stand_in):
    def answer_late(peer):
        peer.recv(1)
        time.sleep(3)
        peer.sendall(b"late")

    def crash(peer):
        peer.recv(1)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    for port, handle in {7000: greet_and_echo, 7001: answer_late, 7002: crash}.items():
        stand_in(port, handle)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        outside.stand_in(7003, dead.getsockname()[1])
        run = outside.serve().create(allow=[f"tcp://a.test:{port}" for port in range(7000, 7004)])
        code = """import socket
def talk(port, act):
    try:
        with socket.create_connection(("a.test", port), 30) as server:
            act(server)
            return server.recv(5).decode() or "closed"
    except ConnectionResetError:
        return "reset"
print(*{talk(7000, lambda server: None) for _ in range(1000)})
print(talk(7001, lambda server: server.shutdown(socket.SHUT_WR)), talk(7002, lambda server: server.send(b"x")))
print(talk(7003, lambda server: None))
"""
        assert python(run, code) == ["ready", "late", "reset", "reset"]


def test_a_client_that_only_writes_learns_that_its_server_has_gone(outside, stand_in):
    stand_in(7000, lambda peer: None)
    run = outside.serve().create(allow=["tcp://a.test:7000"])
    code = """import socket, time
server = socket.create_connection(("a.test", 7000))
try:
    for _ in range(2000):
        server.send(b"line"), time.sleep(0.01)
except (BrokenPipeError, ConnectionResetError):
    print("told")
"""
    assert python(run, code) == ["told"]


def test_a_silent_connection_outlasts_the_idle_timeout_and_not_its_entry(outside, stand_in):
    stand_in(7000, greet_and_echo)
    run = outside.serve('[plugin.egress-proxy]\nidle_timeout = "1s"').create(allow=["tcp://a.test:7000"])
    process = run.spawn("""exec python3 -uc 'import socket, time
server = socket.create_connection(("a.test", 7000))
server.recv(6), time.sleep(2), server.send(b"alive"), print(server.recv(5).decode()), server.recv(1)'""")
    eventually(lambda: run.get(process)["stdout_bytes"])
    run.request("PATCH", body={"allow": ["a.test:7000"]})
    run.get(process + "?wait=true")
    assert run.request("GET", process + "/stdout").body == b"alive\n"
    assert b"ConnectionResetError" in run.request("GET", process + "/stderr").body


@pytest.mark.parametrize("opening", ["\0\0\0\x08\x04", "*1\r\n", "SSH-2.0-x\r\n", "GET key\r\n", ""])
def test_another_protocol_is_refused_at_once_with_the_entry_that_it_needs(outside, stand_in, opening):
    received = []
    stand_in(7000, lambda peer: received.append(peer.recv(100)) if opening else greet_and_echo(peer))
    run = outside.serve().create(allow=["a.test:7000"])
    code = f"""import socket
server = socket.create_connection(("a.test", 7000), 20)
try:
    server.send({opening.encode()!r}), print(server.recv(100))
except ConnectionResetError:
    print("reset")
"""
    assert python(run, code) == ["reset"]
    [refusal] = eventually(lambda: decisions(run, "denied"))
    assert (refusal["reason"], refusal["detail"].split()[-1]) == ("invalid_request", "tcp://a.test:7000")
    assert decisions(run, "allowed") == [] and not any(received)


def test_the_command_line_names_that_entry(outside, stand_in):
    stand_in(7000, greet_and_echo)
    outside.configure()
    result = outside.sandmoat.sh("curl -s --noproxy '*' telnet://a.test:7000", "--allow", "a.test:7000", status=None)
    assert result.err.endswith("it needs the entry tcp://a.test:7000\n")


def test_an_entry_has_the_same_checks_of_addresses(outside):
    outside.resolve("a.test", "10.1.2.3")
    run = outside.serve().create(allow=["tcp://a.test:7000"])
    assert raw(run, "CONNECT a.test:7000 HTTP/1.1\r\n\r\n").startswith("HTTP/1.1 403")
    assert raw(run, "CONNECT a.test:7001 HTTP/1.1\r\n\r\n").startswith("HTTP/1.1 403")
    assert [one["reason"] for one in decisions(run, "denied")] == ["private_address", "not_allowed"]
    assert not [line for line in outside.log if line.startswith("dial 10.")]


def test_an_entry_is_exact_and_is_no_way_round_a_rule_or_a_credential(outside):
    server = outside.serve(credential("b.test"))

    def refusal(**body):
        return server.post("/v1/runs", body, status=400)["detail"]

    for entry in ("tcp://a.test", "tcp://*.a.test:22", "tcp://a.test:22/x", "tcp://"):
        assert "one exact host and a port" in refusal(allow=[entry])
    assert "cannot have `methods`" in refusal(allow=[{"host": "tcp://a.test:80", "methods": ["GET"]}])
    assert "an entry with `methods`" in refusal(allow=["tcp://b.a.test:80", {"host": "*.a.test", "methods": ["GET"]}])
    assert "the credential 'token'" in refusal(allow=["tcp://b.test:443"], credentials=["token"])
    run = server.create(allow=["tcp://b.test:22"], credentials=["token"])
    assert "the credential" in run.request("PATCH", body={"allow": ["tcp://b.test:443"]}, status=400).json["detail"]
    outside.configure(credential("tcp://b.test:22"))
    assert "cannot have a tcp:// entry" in outside.sandmoat.fails("config", "check")


def test_only_a_tcp_entry_in_a_ceiling_admits_one(outside):
    server = outside.serve('[projects.red]\nceiling.allow = ["*.a.test:22", "tcp://b.test:22"]')
    wide = {"project": "red", "allow": ["tcp://b.a.test:22"]}
    assert "'tcp://b.a.test:22' is not within" in server.post("/v1/runs", wide, status=403)["detail"]
    run = server.create(project="red", allow=["b.a.test:22", "b.test:22", "tcp://b.test:22"])
    run.request("PATCH", body={"allow": wide["allow"]}, status=403)


@pytest.mark.postgres
def test_psql(outside, postgres):
    database = postgres.new_database()
    outside.stand_in(5432, postgres.port)
    env = {"PGHOST": "a.test", "PGUSER": "sandmoat", "PGPASSWORD": PASSWORD, "PGDATABASE": database}
    run = outside.serve().create(allow=["tcp://a.test:5432"], env=env | {"PGAPPNAME": "inside"})
    assert run.sh("psql -Atc 'SELECT 6 * 7'") == "42\n"
    run.spawn("sleep 600 | psql")
    sessions = "SELECT pid FROM pg_stat_activity WHERE application_name = 'inside' AND query = ''"
    is_cut_within_two_seconds(run, lambda: postgres.query(database, sessions).strip())


def test_redis_cli(outside, redis):
    outside.stand_in(6379, redis.port)
    run = outside.serve().create(allow=["tcp://a.test:6379"])
    assert run.sh("redis-cli -h a.test set answer 42") == "OK\n"
    assert redis.ask("get", "answer") == "42\n"
    run.spawn("redis-cli -h a.test subscribe news")
    is_cut_within_two_seconds(run, lambda: "news" in redis.ask("pubsub", "channels"))


def test_git_over_ssh(outside, sandmoat, stand_in):
    folder = sandmoat.folder / "ssh"
    folder.mkdir()
    for name in ("server", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    subprocess.run(["git", "init", "-q", "--bare", "--initial-branch=main", folder / "repo.git"], check=True)
    (folder / "passwd").write_text(f"git:*:1000:1000::{folder}:/bin/sh\n")
    settings = f"HostKey {folder}/server\nAuthorizedKeysFile {folder}/client.pub\nStrictModes no\n"
    for stage in ("Session", "Auth"):  # From version 9.8, sshd is several programs.
        if (program := BUILD / f"sshd/usr/lib/openssh/sshd-{stage.lower()}").exists():
            settings += f"Sshd{stage}Path {program}\n"
    (folder / "settings").write_text(settings)
    sessions = []

    def serve(peer):
        as_git = f"bwrap --unshare-user --uid 1000 --gid 1000 --dev-bind / / --ro-bind {folder}/passwd /etc/passwd"
        sshd = [BUILD / "sshd/usr/sbin/sshd", "-i", "-e", "-f", folder / "settings"]
        sessions.append(subprocess.Popen([*as_git.split(), *sshd], stdin=peer, stdout=peer, env={"PATH": "/usr/bin"}))
        with contextlib.suppress(subprocess.TimeoutExpired):
            sessions[-1].wait(60)

    stand_in(22, serve)
    run = outside.serve().create(allow=["tcp://a.test:22"])
    run.request("PUT", "/files/key", (folder / "client").read_bytes())
    run.sh(f"""set -e; mkdir -m 700 ~/.ssh; install -m 600 key ~/.ssh/id_ed25519
        echo 'a.test {(folder / "server.pub").read_text()}' >~/.ssh/known_hosts
        git clone -q git@a.test:repo.git; cd repo; git commit -qm pushed --allow-empty; git push -q origin HEAD:main""")
    assert subprocess.check_output(["git", "-C", folder / "repo.git", "log", "--format=%s"]) == b"pushed\n"
    process = run.spawn("ssh git@a.test 'echo in; cat'")
    eventually(lambda: run.get(process)["stdout_bytes"])
    is_cut_within_two_seconds(run, lambda: sessions[-1].poll() is None)
