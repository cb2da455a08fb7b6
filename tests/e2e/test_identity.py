"""Identity and the warm pool, on and off, in real sandboxes."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import IS_ROOT, ON_NODE, MiB, cgroups_of, eventually, guest_of, proc, processes_of

ASK = """
import os, sys, urllib.error, urllib.request
request = urllib.request.Request(os.environ.get("URL") or os.environ["SANDMOAT_GATEWAY"] + "/run")
request.add_header("Authorization", "Bearer " + os.environ.get("SHOW", "nothing"))
try:
    print(urllib.request.urlopen(request).read().decode())
except urllib.error.HTTPError as error:
    print(error.read().decode())
"""


every_mode = pytest.mark.parametrize(("identity", "pool"), [(False, False), (False, True), (True, False), (True, True)])
on_demand_and_pooled = pytest.mark.parametrize("pool", [False, True])


def switches(identity, pool, size=1, identity_keys=""):
    return f"""
[identity]
enabled = {json.dumps(identity)}
{identity_keys}
[warm_pool]
enabled = {json.dumps(pool)}
size = {size}
"""


def full(server):
    return eventually(lambda: all(pool["ready"] == pool["size"] for pool in server.get("/v1/pools")["items"]))


def serve(sandmoat, *arguments, more="", **options):
    server = sandmoat.serve(switches(*arguments, **options) + more)
    full(server)
    return server


def pooled(server):
    """The sandboxes that have entered the pool and not been discarded from it, oldest first."""
    states = {e["data"]["sandbox"]: e["data"]["state"] for e in server.get("/v1/events?type=pool.state")["items"]}
    return [name for name, state in states.items() if state == "pooled"]


def ask(run, **env):
    return json.loads(run.post("/exec", {"argv": ["python3", "-c", ASK], "env": env})["stdout"])


def sidecar_of(sandbox):
    return next(pid for pid in processes_of(sandbox) if re.match(r"[^\0]*guest\0(pod-)?sidecar", proc(pid, "cmdline")))


def query(sandmoat, sql, *values):
    with sqlite3.connect(sandmoat.state / "sandmoat.db") as store:
        return store.execute(sql, values).fetchall()


def revoke_keys_in_the_store(sandmoat):
    """The trigger revokes them again whenever a run's host saves its usage, and with that its own copy of the hash."""
    revoke = "UPDATE runs SET document = json_set(document, '$.key_hash', '')"
    query(sandmoat, f"CREATE TRIGGER revoked AFTER UPDATE ON runs BEGIN {revoke}; END")
    query(sandmoat, revoke)


@every_mode
def test_a_sandbox_learns_who_it_is(sandmoat, identity, pool):
    server = serve(sandmoat, identity, pool)
    # A Pod cannot be resized at once, so there other limits would be served on demand.
    run = server.create(task="t", agent="a", env={"LATE": "bound"}, limits={} if ON_NODE else {"cpu": 0.5})
    assert run.created["source"] == ("pool" if pool else "on_demand")
    assert run.states() == ["bound" if pool else "on_demand", *(["identity_live"] if identity else []), "ready"]
    who = ask(run)
    assert (who["id"], who["project"], who["task"], who["agent"]) == (run.id, "default", "t", "a")
    assert (who["sandbox"], who["identity"]) == (run.created["sandbox"], "attested" if identity else "key")
    assert run.get(run.prompt("echo $LATE ${SANDMOAT_RUN_KEY:+key}") + "?wait=true")["text"] == (
        "bound\n" if identity else "bound key\n"
    )
    assert ask(run, URL=run.sh("printf $SANDMOAT_GATEWAY") + "/other")["status"] == 404

    run.request("DELETE")
    run.reaches("deleted")
    assert query(sandmoat, "SELECT state FROM epochs") == ([("revoked",)] if identity else [])
    full(server)
    names = pooled(server)
    server.process.terminate()
    assert server.process.wait(60) == 0
    assert [name for name in [run.sandbox, *names] if cgroups_of(name)] == []


@every_mode
def test_an_embedded_run_has_an_identity_and_keeps_no_pool(sandmoat, identity, pool):
    sandmoat.configure(switches(identity, pool))
    assert json.loads(sandmoat.python(ASK).out)["identity"] == ("attested" if identity else "key")
    assert "pool" not in sandmoat("events").out


@on_demand_and_pooled
def test_the_boundaries_hold_beside_a_sidecar(sandmoat, pool):
    server = serve(sandmoat, True, pool, more='[templates.default]\nmemory = "256MiB"\ndisk = "16MiB"\npids = 8')
    run = server.create(limits={"memory": "64MiB"})
    assert run.created["source"] == ("pool" if pool else "on_demand")
    assert run.exec("python3 -c \"b'x' * (100 << 20)\"")["exit_code"] == 137
    assert run.exec("for i in $(seq 20); do sleep 9 & echo; done")["stdout"] == "\n" * 7
    run.request("DELETE", "/processes")
    assert ask(run)["id"] == run.id
    uids = [re.search(r"Uid:\s+(\d+)", proc(find(run.sandbox), "status"))[1] for find in (guest_of, sidecar_of)]
    assert int(uids[1]) == int(uids[0]) + 1
    assert proc(sidecar_of(run.sandbox), "uid_map").split()[0] == "1001"


SEARCH = r"""
import os, re
# A key has a body. Lists of file types, such as ImageMagick's in /etc, have its first line alone.
pem = rb"PRIVATE KEY[ A-Z]*-----(\s|\\n)*[A-Za-z0-9+/]{40}"
secret = re.compile(rb"sm[abckr]_[\w-]{40}|(run|pool)-\w{12}\.[0-9a-f]{64}|eyJ[\w-]+\.eyJ|" + pem)
others = [pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != os.getpid()]
paths = ["/proc/self/environ"] + [f"/proc/{pid}/{name}" for pid in others for name in ("environ", "cmdline")]
unread = ("/proc", "/sys", "/usr", "/.sandmoat", "/etc/alternatives")
for folder, folders, files in os.walk("/"):
    folders[:] = [name for name in folders if os.path.join(folder, name) not in unread]
    paths += [path for name in files if os.path.isfile(path := os.path.join(folder, name)) and not os.path.islink(path)]
for path in paths:
    try:
        if secret.search(open(path, "rb").read()):
            print(path)
    except OSError:
        pass
"""


@every_mode
def test_the_agent_finds_no_token_but_its_own_key(sandmoat, identity, pool):
    run = serve(sandmoat, identity, pool).create()
    found = run.post("/exec", {"argv": ["python3", "-"], "stdin": SEARCH})
    assert (found["exit_code"], found["stdout"].split()) == (0, [] if identity else ["/proc/self/environ"])
    assert "sidecar" not in run.sh("cat /proc/[0-9]*/cmdline /proc/mounts | tr -d ' '")
    stored = b"".join(path.read_bytes() for path in sandmoat.state.glob("sandmoat.db*")) + run.server.log.encode()
    assert not re.search(rb"sm[bcr]_[\w-]{40}|PRIVATE KEY", stored)
    if identity and IS_ROOT:  # The search would have known them.
        files = Path(f"/proc/{sidecar_of(run.sandbox)}/root", "identity" if ON_NODE else "")
        run.request("PUT", "/files/planted", (files / "token").read_bytes())
        assert run.post("/exec", {"argv": ["python3", "-"], "stdin": SEARCH})["stdout"] == "/workspace/planted\n"
        run.request("PUT", "/files/planted", (sandmoat.state / "ca/control.pem").read_bytes())
        assert run.post("/exec", {"argv": ["python3", "-"], "stdin": SEARCH})["stdout"] == "/workspace/planted\n"


TALK = r"""
import socket, ssl, sys
context = ssl.create_default_context()
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
name = socket.gethostname()
for request in [
    f"POST /attest HTTP/1.1\r\nSandmoat-Sandbox: {name}\r\nSandmoat-Bootstrap: smb_guess\r\n"
    f"Authorization: Bearer {name}.\r\n\r\n",
    "POST /attest HTTP/1.1\r\n\r\n",
    "POST /renew HTTP/1.1\r\n\r\n",
    "POST /renew HTTP/1.1\r\nAuthorization: Bearer smc_guess\r\n\r\n",
    "GET /run HTTP/1.1\r\n\r\n",
    "POST /attest HTTP/1.1\r\nX: " + "x" * 100000 + "\r\n\r\n",
    "nonsense\r\n\r\n",
]:
    try:
        with context.wrap_socket(socket.create_connection(sys.argv[1].split(":"))) as connection:
            connection.sendall(request.encode())
            print(connection.makefile().read()[9:12] or "closed")
    except OSError:
        print("closed")
"""


@on_demand_and_pooled
def test_the_agent_gains_nothing_from_the_sidecar_or_the_broker(sandmoat, pool):
    run = serve(sandmoat, True, pool).create()
    before = query(sandmoat, "SELECT * FROM epochs")
    answers = run.post("/exec", {"argv": ["python3", "-c", TALK, sandmoat.broker]})["stdout"]
    assert answers.split() == ["403"] * 5 + ["closed"] * 2
    assert query(sandmoat, "SELECT * FROM epochs") == before
    # The sidecar listens on nothing: these are the gateway, the broker and the guest, or in a Pod the guest alone.
    rows = [line.split() for line in run.sh("tail -qn +2 /proc/net/tcp /proc/net/tcp6").splitlines()]
    assert sorted(int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A") == (
        [7820] if ON_NODE else [15001, 15002, 15003]
    )
    resolver = "3500007F:0035"  # The guest's, on port 53 of 127.0.0.53.
    assert [line.split()[1] for line in run.sh("tail -n +2 /proc/net/udp").splitlines()] == [resolver]
    assert run.sh("grep -c ' [@/]' /proc/net/unix || true") == "0\n"
    run.exec("kill -9 -1")
    assert ask(run)["id"] == run.id


@pytest.mark.parametrize("identity", [False, True])
def test_a_sandbox_cannot_pass_for_another(sandmoat, identity):
    server = serve(sandmoat, identity, False)
    first, second = server.create(), server.create()
    key = first.sh("printf %s $SANDMOAT_RUN_KEY") or "none"
    past_the_relay = f"http://{sandmoat.gateway}/run"
    if identity:
        assert ask(second, SHOW=key)["id"] == second.id
        # Locally any loopback address can be had, and counts for nothing. In a Pod no other can be had.
        source = first.created["sandbox"]["address"] if ON_NODE else "127.0.0.9"
        spoofed = second.exec(f"curl -sS --interface {source} {past_the_relay}")
        assert "bind failed" in spoofed["stderr"] if ON_NODE else second.id in spoofed["stdout"]
    else:
        assert ask(first, URL=past_the_relay, no_proxy="*", SHOW=key)["id"] == first.id
        assert ask(first, URL=past_the_relay, no_proxy="*")["status"] == 403
        assert ask(second, URL=past_the_relay, no_proxy="*", SHOW=key)["status"] == 403
        server.get("/v1/runs", key=key, status=401)


HOLD = r"""
import http.client, os
connection = http.client.HTTPConnection(os.environ["SANDMOAT_GATEWAY"].removeprefix("http://"))
connection.request("GET", "/run")
print(connection.getresponse().read() and "open", flush=True)
connection.sock.settimeout(30)  # Less than the gateway's own limit on idleness.
print("closed" if connection.sock.recv(1) == b"" else "data")
connection.close()
connection.request("GET", "/run")
print(connection.getresponse().status)
"""


@pytest.mark.parametrize("identity", [False, True])
def test_a_revocation_by_another_host_closes_open_connections(sandmoat, identity):
    run = serve(sandmoat, identity, False, identity_keys='cache = "300ms"').create()
    process = "/processes/" + run.post("/processes", {"argv": ["python3", "-c", HOLD]})["id"]
    eventually(lambda: run.get(process)["stdout_bytes"])
    time.sleep(1)
    assert run.get(process)["running"], "it outlives several cache entries"
    if identity:
        query(sandmoat, "UPDATE epochs SET state = 'revoked'")
    else:
        revoke_keys_in_the_store(sandmoat)
    assert run.request("GET", process + "/stdout?follow=true").body == b"open\nclosed\n403\n"


@on_demand_and_pooled
def test_the_sidecar_renews_its_lease_and_the_run_ends_when_it_stops(sandmoat, pool):
    run = serve(sandmoat, True, pool, identity_keys='lease = "3s"').create()
    [(first,)] = query(sandmoat, "SELECT expires_at FROM epochs")
    eventually(lambda: time.time() * 1000 > first + 200)
    assert ask(run)["id"] == run.id
    os.kill(sidecar_of(run.sandbox), signal.SIGSTOP)
    assert run.reaches("deleted")["end_reason"] == "identity_lapsed"


def test_a_sandbox_whose_sidecar_dies_is_revoked(sandmoat):
    run = serve(sandmoat, True, False).create()
    os.kill(sidecar_of(run.sandbox), signal.SIGKILL)
    assert run.reaches("deleted")["end_reason"] == "sandbox_lost"
    assert query(sandmoat, "SELECT state FROM epochs") == [("revoked",)]


def test_a_configured_ca_is_used_and_the_hosts_own_are_kept(sandmoat):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ours -keyout ca.key -out ca.pem"
    subprocess.run(make.split(), cwd=sandmoat.folder, check=True, capture_output=True)
    sandmoat.configure(
        switches(True, False)
        + f'[ca.control]\ncertificate = "{sandmoat.folder}/ca.pem"\nkey = {{ file = "{sandmoat.folder}/ca.key" }}'
    )
    assert (
        "issuer=CN=ours" in sandmoat.sh(f"openssl s_client -nameopt RFC2253 -connect {sandmoat.broker} </dev/null").out
    )
    own = sandmoat.state / "ca/interception.pem"
    assert list(own.parent.iterdir()) == [own] and own.stat().st_mode & 0o077 == 0
    made = own.read_text()
    sandmoat.sh("true")
    assert own.read_text() == made
    (sandmoat.folder / "ca.key").write_text(made)
    assert "`ca.control` has a key that is not its certificate's" in sandmoat.fails("config", "check")


@pytest.mark.parametrize("identity", [False, True])
def test_twenty_claims_at_once_on_a_pool_of_three(sandmoat, identity):
    server = serve(sandmoat, identity, True, size=3)
    with ThreadPoolExecutor(20) as threads:
        runs = list(threads.map(lambda _: server.create(), range(20)))
    assert len({run.sh("uname -n") for run in runs}) == len({run.created["sandbox"]["address"] for run in runs}) == 20
    assert [run.created["source"] for run in runs].count("pool") >= 3
    assert [ask(run)["id"] for run in runs] == [run.id for run in runs]


@pytest.mark.parametrize("identity", [False, True])
def test_a_pooled_sandbox_that_died_or_hangs_costs_no_run(sandmoat, identity):
    server = serve(sandmoat, identity, True, more='[runs]\nguest_timeout = "2s"')
    [dead] = pooled(server)
    os.kill(guest_of(dead), signal.SIGKILL)
    eventually(lambda: not processes_of(dead))
    assert server.create().sandbox != dead
    eventually(lambda: not cgroups_of(dead))

    full(server)
    hung = pooled(server)[-1]
    os.kill((sidecar_of if identity else guest_of)(hung), signal.SIGSTOP)
    run = server.create()
    assert [event["data"]["check"] for event in run.events("claim.rejected")] == ["identity" if identity else "harness"]
    assert (run.created["source"], ask(run)["id"]) == ("on_demand", run.id)
    eventually(lambda: not cgroups_of(hung))


def test_a_changed_template_replaces_pooled_sandboxes_and_leaves_bound_ones(sandmoat):
    server = serve(sandmoat, True, True)
    bound = server.create()
    full(server)
    stale = pooled(server)[-1]
    sandmoat.configure(switches(True, True, size=2) + '[templates.default]\nenv = { A = "new" }\nmemory = "128MiB"')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config.reloaded" in server.log)
    full(server)
    assert re.search(r"default +default +2 +2", sandmoat("pool", "list").out)
    fresh = server.create()
    assert (fresh.created["source"], fresh.created["limits"]["memory"], fresh.sh("echo $A")) == (
        "pool",
        128 * MiB,
        "new\n",
    )
    eventually(lambda: not cgroups_of(stale))
    assert bound.sh("echo $A") == "\n"


def test_a_pool_that_cannot_fill_says_why(sandmoat):
    server = sandmoat.serve(switches(False, True) + '[plugin.local-runtime]\nbubblewrap = "/bin/false"')
    assert "did not start" in eventually(lambda: server.get("/v1/pools")["items"][0]["error"])


def test_after_a_crash_the_next_host_revokes_and_removes_everything(sandmoat):
    server = serve(sandmoat, True, True, size=2)
    run = server.create()
    full(server)
    names = pooled(server)
    server.process.kill()
    eventually(lambda: not any(map(processes_of, names)))
    assert sandmoat.json("show", run.id)["end_reason"] == "host_lost"
    assert [name for name in names if cgroups_of(name)] == []
    assert query(sandmoat, "SELECT state FROM epochs UNION ALL SELECT sandbox FROM reservations") == [("revoked",)]


def test_a_server_killed_at_any_moment_of_its_work_leaks_nothing(sandmoat):
    sandmoat.configure(switches(True, True, size=2))
    names = set()
    for milliseconds in range(0, 120, 8):
        server = sandmoat.serve()
        clients = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(3)]
        for client in clients:
            client.sendall(f"POST /v1/runs HTTP/1.1\r\nAuthorization: Bearer {server.key}\r\n\r\n".encode())
        eventually(lambda: any((sandmoat.state / "sandboxes").iterdir()))
        time.sleep(milliseconds / 1000)
        server.process.kill()
        server.process.wait()
        names |= {path.name for path in (sandmoat.state / "sandboxes").iterdir()}
    assert {run["state"] for run in sandmoat.json("ls")["items"]} == {"deleted"}
    assert names and [name for name in names if cgroups_of(name)] == []
    assert query(sandmoat, "SELECT run FROM epochs WHERE state <> 'revoked'") == []


def test_an_idle_run_ends_but_not_while_it_works(sandmoat):
    run = sandmoat.serve('[runs]\nidle_timeout = "2s"').create()
    assert run.sh("sleep 3; echo done") == "done\n"
    assert run.reaches("deleted")["end_reason"] == "idle"
