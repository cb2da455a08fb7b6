"""k8s-runtime as a client of the real API server: its credentials, and a proxy between the two that meddles."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import kube
import pytest
from support import eventually

pytestmark = pytest.mark.k8s


def use(sandmoat, user, **cluster):
    """Points the host at a kubeconfig with this user."""
    config = sandmoat.account.kubeconfig(user, **cluster) | {"current-context": "wrong"}
    (sandmoat.folder / "kubeconfig").write_text(json.dumps(config))
    sandmoat.configure(f'[plugin.k8s-runtime]\nkubeconfig = "{sandmoat.folder}/kubeconfig"\ncontext = "ours"')


def new_token(account, name):
    """It stops working when the Secret `name` is deleted."""
    kube.create("secrets", account.name, {"metadata": {"name": name}})
    return account.token(boundObjectRef={"apiVersion": "v1", "kind": "Secret", "name": name})


@pytest.mark.parametrize("source", ["tokenFile", "exec"])
def test_a_token_is_replaced_when_it_stops_working(sandmoat, source):
    token, plugin = sandmoat.folder / "token", sandmoat.folder / "plugin"
    plugin.write_text(
        '#!/bin/sh\necho "$KUBERNETES_EXEC_INFO $A $1" >>"$0.calls"\n'
        'printf \'{"status": {"token": "%s"}}\' "$(cat "$(dirname "$0")/token")"'
    )
    plugin.chmod(0o755)
    command = {"command": "./plugin", "args": ["word"], "env": [{"name": "A", "value": "b"}], "apiVersion": "v"}
    use(sandmoat, {source: command if source == "exec" else "token"})
    token.write_text(new_token(sandmoat.account, sandmoat.namespace + "-1") + "\n")
    server = sandmoat.serve()
    run = server.create()

    token.write_text(new_token(sandmoat.account, sandmoat.namespace + "-2"))
    kube.delete("secrets", sandmoat.account.name, sandmoat.namespace + "-1")
    time.sleep(11)  # The API server remembers a good token for 10 seconds.
    run.request("DELETE")
    run.reaches("deleted")
    if source == "exec":
        told = '{"apiVersion":"v","kind":"ExecCredential","spec":{"interactive":false}} b word'
        assert (sandmoat.folder / "plugin.calls").read_text().splitlines() == [told] * 2


def test_an_exec_plugin_may_give_a_certificate_that_expires(sandmoat):
    plugin = sandmoat.folder / "plugin"
    use(sandmoat, {"exec": {"command": str(plugin)}}, **{"tls-server-name": "kubernetes"})
    ca = sandmoat.account.authority
    make = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={sandmoat.account.user}"
    more = f"-CA {ca} -CAkey {ca.with_suffix('.key')} -addext basicConstraints=CA:FALSE -keyout key -out certificate"
    subprocess.run([*make.split(), *more.split()], cwd=sandmoat.folder, check=True, capture_output=True)
    status = {
        "clientCertificateData": (sandmoat.folder / "certificate").read_text(),
        "clientKeyData": (sandmoat.folder / "key").read_text(),
    }
    (sandmoat.folder / "answer").write_text(
        json.dumps({"status": status | {"expirationTimestamp": "2001-01-01T00:00:00Z"}})
    )
    plugin.write_text(f"#!/bin/sh\necho >>{plugin}.calls; cat {sandmoat.folder}/answer")
    plugin.chmod(0o755)
    assert sandmoat.sh("sleep 1.1; echo ok").out == "ok\n"
    assert len((sandmoat.folder / "plugin.calls").read_text()) > 1
    plugin.write_text("#!/bin/sh\necho hunter2")
    message = sandmoat.fails("serve")
    assert ("printed no ExecCredential" in message, "hunter2" in message) == (True, False)


class Meddler(BaseHTTPRequestHandler):
    """Passes each request on, unless the server's `meddle` has answered it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(text := json.dumps(body)), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(text.encode())
        return True

    def pass_on(self):
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        headers |= {"Connection": "close", "Impersonate-User": self.server.user}
        connection = kube.connect()
        connection.request(self.command, self.path, self.body, headers)
        return connection.getresponse()

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((time.monotonic(), self.command, self.path))
        if self.server.meddle(self):
            return
        with self.pass_on() as response:
            if "watch=true" not in self.path:
                self.answer(response.status, json.load(response))
                return
            self.close_connection = True
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            for line in response:
                if self.server.cutting.is_set():
                    break
                self.wfile.write(line)

    do_POST = do_PATCH = do_DELETE = do_GET


@pytest.fixture
def proxy(sandmoat, certificates):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Meddler)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "good.pem", certificates / "good.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.seen, server.meddle, server.cutting = [], lambda request: False, threading.Event()
    server.user = sandmoat.account.user
    server.handle_error = lambda *connection: None
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    server.cluster = {
        "server": f"https://127.0.0.1:{server.server_port}",
        "certificate-authority-data": base64.b64encode((certificates / "ca.pem").read_bytes()).decode(),
        "tls-server-name": "a.test",
    }
    use(sandmoat, {}, **server.cluster)
    yield server
    sandmoat.close()
    server.shutdown()
    server.socket.close()


def test_a_server_with_another_name_or_ca_is_sent_nothing(sandmoat, proxy):
    hosts = []
    for wrong in ({"tls-server-name": "c.test"}, {"certificate-authority-data": ""}):
        use(sandmoat, {"token": "hunter2"}, **proxy.cluster | wrong)
        hosts.append(sandmoat.start("serve"))
        eventually(lambda: len(list(Path(f"/proc/{hosts[-1].pid}/task").iterdir())) > 4)  # It has read its file.
    for host in hosts:
        assert b"cannot reach Kubernetes" in host.communicate(timeout=100)[1]
    assert proxy.seen == []


def test_a_429_is_obeyed_and_a_lost_reply_leaks_nothing(sandmoat, proxy):
    def meddle(request):
        same = [entry for entry in proxy.seen if entry[1:] == (request.command, request.path)]
        if request.command == "GET" or len(same) > 2:
            return False
        if len(same) == 2:
            request.pass_on().read()
            request.close_connection = True
            return True
        busy = request.path.endswith("/pods")
        return request.answer(429, {}, Retry_After=2) if busy else request.answer(503, {})

    proxy.meddle = meddle
    server = sandmoat.serve()
    run = server.create()
    times = [when for when, method, path in proxy.seen if method == "POST" and path.endswith("/pods")]
    assert len(times) >= 3 and times[1] - times[0] >= 2
    assert len(kube.items("pods", sandmoat.namespace)) == 1
    run.request("DELETE")
    run.reaches("deleted")
    assert (
        kube.items("pods", sandmoat.namespace) == kube.items("configmaps", sandmoat.namespace, "sandmoat/sandbox") == []
    )


def test_a_refusal_is_logged_and_keeps_no_other_step_from_its_turn(sandmoat, proxy):
    server = sandmoat.serve()
    run = server.create()

    def refuse(*endings):
        proxy.meddle = lambda request: (
            request.path.split("?")[0].endswith(endings) and request.answer(403, {"message": "not for you"})
        )

    refuse("/configmaps", "/pods")
    proxy.cutting.set()
    kube.patch("pods", sandmoat.namespace, run.sandbox, {"metadata": {"labels": {"wake": "the-watch"}}})
    kube.delete("networkpolicies", sandmoat.namespace, "sandmoat")
    eventually(lambda: kube.get("networkpolicies", sandmoat.namespace, "sandmoat"))
    refuse("/configmaps", "/pods", "/networkpolicies/sandmoat")
    for words in (
        "watching the Pods of",
        "cannot look for what is left over in",
        "cannot restore the NetworkPolicy in",
    ):
        eventually(lambda w=words: f"{w} {sandmoat.namespace}: Kubernetes answered 403" in server.log, 60)
    assert run.sh("echo fine") == "fine\n"


@pytest.mark.parametrize("too_old", [False, True])
def test_a_watch_resumes_or_starts_anew_and_misses_no_loss(sandmoat, proxy, too_old):
    server = sandmoat.serve()
    lost, kept = server.create(), server.create()
    gone = threading.Event()

    def hold_up(request):
        if "watch=true" in request.path:
            gone.wait(60)
            proxy.cutting.clear()
            proxy.meddle = lambda request: False
            # A young cluster has forgotten no version yet. An older one says so in the stream.
            expired = {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}
            return too_old and request.answer(200, {"type": "ERROR", "object": expired})
        return False

    def lists():
        return sum(path.startswith(kube.path("pods", sandmoat.namespace) + "?limit") for _, _, path in proxy.seen)

    before = lists()
    proxy.meddle = hold_up
    proxy.cutting.set()
    kube.delete("pods", sandmoat.namespace, lost.sandbox)
    eventually(lambda: not kube.get("pods", sandmoat.namespace, lost.sandbox))
    gone.set()
    ended = lost.reaches("deleted")
    assert ended["end_reason"] == "sandbox_lost"
    eventually(lambda: lists() == before + too_old)
    assert (kept.sh("echo fine"), server.create().created["state"]) == ("fine\n", "ready")
    assert lists() == before + too_old


def test_what_nobody_owns_is_removed_from_every_page_of_a_list(sandmoat, proxy):
    sandmoat.sh("true")
    for index in range(260):
        metadata = {"name": f"left-{index}", "labels": {"sandmoat/sandbox": f"left-{index}"}}
        kube.create("configmaps", sandmoat.namespace, {"metadata": metadata})
    sandmoat("ls")
    assert kube.items("configmaps", sandmoat.namespace, "sandmoat/sandbox") == []
    assert any("continue=" in path for _, _, path in proxy.seen)
