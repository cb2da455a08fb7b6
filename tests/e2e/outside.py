"""What lies beyond the gateway: loopback servers, which a fake resolver and network show as the internet."""

import json
import queue
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import BUILD, FIXTURES

PUBLIC = "11.22.33.44"  # The fake network turns it into loopback. It is never dialled.
NAMES = ["a.test", "b.test", "b.a.test", "xa.test"]
# Names that programs have built in. They too are resolved by the fake network alone.
REAL_NAMES = [
    "api.anthropic.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
    "pypi.org",
    "files.pythonhosted.org",
]
LONG_NAME = "l" * 63 + ".a.test"
SECRET = "s3cret-7f3a9c1e5b"
CLIENTS = BUILD / "tests/python-clients"

# Sends stdin to the gateway, waiting for a whole head wherever it has "<wait>", and prints all that comes back.
RAW = r"""
import os, socket, sys
host, port = os.environ["SANDMOAT_GATEWAY"].removeprefix("http://").split(":")
gateway = socket.create_connection((host, int(port)), 30)
answers = gateway.makefile("rb")
*earlier, last = sys.stdin.buffer.read().split(b"<wait>")
for part in earlier:
    gateway.sendall(part)
    while sys.stdout.buffer.write(answers.readline()) > 2:
        pass
gateway.sendall(last)
sys.stdout.buffer.write(answers.read())
"""


def raw(run, text):
    """It fails unless the gateway closes the connection."""
    result = run.post("/exec", {"argv": ["python3", "-c", RAW], "stdin": text})
    assert result["exit_code"] == 0, result
    return result["stdout"]


def curl(run, arguments):
    """The status, or that of the CONNECT if there is none, and the body."""
    result = run.exec(f"curl -sS -m 60 -w '\\n%{{http_code}} %{{http_connect}}' {arguments}")
    print(result["stderr"], end="")  # For a failure's report.
    body, statuses = result["stdout"].rsplit("\n", 1)
    status, connect = map(int, statuses.split())
    return status or connect, body


def decisions(run, verdict):
    return [event["data"] for event in run.events(f"egress.{verdict}")]


def make_certificates(folder):
    """ca.pem; good.pem, which it signed for every test host; and stranger.pem, which it did not sign."""
    names = ",".join(f"DNS:{name}" for name in [*NAMES, LONG_NAME, *REAL_NAMES]) + f",IP:{PUBLIC}"
    server = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key"]
    authority = ["-addext", "keyUsage=critical,keyCertSign"]  # Python demands it from version 3.13.
    for name, options in {"ca": authority, "good": server + signed, "stranger": server}.items():
        new = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*new.split(), *files, *options], cwd=folder, check=True, capture_output=True)


def make_api_certificate(stem):
    """A self-signed one for 127.0.0.1, in STEM.pem and STEM.key."""
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", f"{stem}.key", "-out", f"{stem}.pem"], check=True, capture_output=True)
    return stem


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    tls: bool
    connection: int

    @property
    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def log_message(self, *arguments):
        pass

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        assert self.rfile.readline() == b"\r\n"
        return b"".join(pieces)

    def serve(self):
        outside = self.server.outside
        route = next((route for start, route in outside.routes.items() if self.path.startswith(start)), None)
        body = b"" if getattr(route, "reads_the_body", False) else self.read_body()
        tls = isinstance(self.connection, ssl.SSLSocket)
        target = self.requestline.split()[1]
        outside.requests.append(
            request := Request(self.command, target, self.headers, body, tls, self.client_address[1])
        )
        route(self, request) if route else self.reply("hello")

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"content_type": "application/json", "content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, pieces):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece.encode()), piece.encode()))
        self.wfile.write(b"0\r\n\r\n")


class Origin(ThreadingHTTPServer):
    """Speaks TLS to whoever starts with it, and plain HTTP to the rest."""

    request_queue_size = 128

    def finish_request(self, connection, address):
        if connection.recv(1, socket.MSG_PEEK) == b"\x16":
            connection = self.outside.tls.wrap_socket(connection, server_side=True)
        with connection:
            Handler(connection, address, self)

    def handle_error(self, connection, address):
        pass  # Tests break connections on purpose.


class Outside:
    def __init__(self, sandmoat, certificates):
        self.sandmoat = sandmoat
        self.certificates = certificates
        self.requests = []
        self.routes = {}
        self.signals = queue.Queue()
        self.show_certificate("good")
        self.origin = Origin(("127.0.0.1", 0), Handler)
        self.origin.outside = self
        self.port = self.origin.server_port
        threading.Thread(target=self.origin.serve_forever, args=[0.01], daemon=True).start()

        self.folder = sandmoat.folder / "network"
        for name in [*NAMES, LONG_NAME]:
            self.resolve(name, PUBLIC)
        for port in (80, 443, 8443):
            self.stand_in(port, self.port)
        sandmoat.env |= {
            "LD_PRELOAD": str(FIXTURES / "fake-network.so"),
            "FAKE_NETWORK": str(self.folder),
            "TOKEN": SECRET,
        }
        sandmoat.env["ASAN_OPTIONS"] = "verify_asan_link_order=0:" + sandmoat.env.get("ASAN_OPTIONS", "")
        sandmoat("--version")
        assert (self.folder / "log").exists(), "without the fake network, no test may name an outside address"

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def resolve(self, name, *answers):
        self.write(f"names/{name}", "\n".join(answers))

    def stand_in(self, port, loopback_port):
        self.write(f"ports/{port}", str(loopback_port))

    def show_certificate(self, name):
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificates / f"{name}.pem", self.certificates / f"{name}.key")

    @property
    def log(self):
        """Every lookup and dial of the host's."""
        return (self.folder / "log").read_text().splitlines()

    def configure(self, more="", egress="", identity=False):
        ca = self.certificates / "ca.pem"
        self.sandmoat.configure(
            f'identity.enabled = {json.dumps(identity)}\n[egress]\nca_files = ["{ca}"]\n{egress}\n{more}'
        )

    def serve(self, *arguments, **options):
        self.configure(*arguments, **options)
        return self.sandmoat.serve()

    def close(self):
        self.origin.shutdown()
        self.origin.server_close()


def credential(*hosts, name="token", more='prefix = "Bearer "'):
    listed = ", ".join(host if host.startswith("{") else json.dumps(host) for host in hosts)
    return f'[credentials.{name}]\nhosts = [{listed}]\nvalue = {{ env = "TOKEN" }}\n{more}\n'
