"""A real Vault, in its development mode, on loopback."""

import json
import signal
import urllib.error
import urllib.request

from peers import Peer, free_ports
from support import BUILD

ROOT_TOKEN = "root-token-for-tests"


class Vault(Peer):
    def __init__(self, folder):
        [port] = free_ports("127.0.0.1", 1)
        self.url = f"http://127.0.0.1:{port}"
        command = [
            BUILD / "vault/bin/vault",
            "server",
            "-dev",
            "-dev-no-store-token",
            f"-dev-root-token-id={ROOT_TOKEN}",
        ]
        self.start(
            folder, [*command, f"-dev-listen-address=127.0.0.1:{port}"], lambda: "Root Token" in self.log.read_text()
        )
        self.call("sys/policy/reader", {"policy": 'path "secret/data/*" { capabilities = ["read"] }'})

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/v1/{path}", data, {"X-Vault-Token": ROOT_TOKEN}, method=method)
        with urllib.request.urlopen(request, timeout=30) as answer:
            return json.loads(answer.read() or "null")

    def put(self, name, **fields):
        self.call(f"secret/data/{name}", {"data": fields})

    def token(self, **options):
        return self.call("auth/token/create", {"policies": ["reader"]} | options)["auth"]["client_token"]

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
