"""The real servers behind the services: SeaweedFS for S3, and the reference MCP server."""

import json
import secrets
import socket
import subprocess

from outside import SECRET
from support import BUILD, eventually

EVERYTHING = BUILD / "tests/mcp/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
# It would listen on every address.
ON_LOOPBACK = """
const { Server } = require("node:net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) { return listen.call(this, port, "127.0.0.1", ...rest); };
"""
# It also needs this, which Debian 12's Node 18 lacks.
WEB_CRYPTO = 'globalThis.crypto ??= require("crypto").webcrypto;'


def free_ports(address, count):
    sockets = [socket.create_server((address, 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


class Peer:
    def start(self, folder, command, ready, **env):
        self.log = folder / "log"
        with self.log.open("w") as log:
            env |= {"PATH": "/usr/bin:/bin", "HOME": str(folder)}
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)

        def answers():
            assert self.process.poll() is None, self.log.read_text()
            return ready()

        eventually(answers, 120)

    def close(self):
        self.process.kill()
        self.process.wait()


class S3(Peer):
    def __init__(self, folder, address):
        keys = [{"accessKey": "tester", "secretKey": SECRET}]
        identity = {"name": "tester", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(address, len(names)), strict=True))
        self.url = f"http://{address}:{ports['s3.port']}"
        command = [BUILD / "seaweedfs/bin/weed", "server", "-s3", "-s3.config=s3.json", f"-dir={folder}"]
        command += [f"-ip={address}", f"-ip.bind={address}", "-master.peers=none", "-master.telemetry=false"]
        command += ["-s3.port.iceberg=0", "-volume.max=100", "-master.volumeSizeLimitMB=1024"]
        command += [f"-filer.localSocket={folder}/filer.sock", f"-s3.localSocket={folder}/s3.sock"]
        self.folder = folder
        self.start(folder, command + [f"-{name}={port}" for name, port in ports.items()], self.takes_a_file)

    def takes_a_file(self):
        return self.rclone("copy", "s3.json", "s3:drives/probe", check=False).returncode == 0

    def rclone(self, *arguments, check=True):
        """Goes to the bucket behind sandmoat's back."""
        remote = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": self.url, "ACCESS_KEY_ID": "tester"}
        env = {f"RCLONE_CONFIG_S3_{name}": value for name, value in (remote | {"SECRET_ACCESS_KEY": SECRET}).items()}
        command = ["/usr/bin/rclone", "--config=/dev/null", "--retries=1", "--low-level-retries=1", *arguments]
        return subprocess.run(command, env=env, cwd=self.folder, capture_output=True, text=True, check=check)

    def new_settings(self):
        return {
            "bucket": "drives",
            "endpoint": self.url,
            "prefix": f"under/{secrets.token_hex(4)}",
            "access_key": {"env": "S3_ID"},
            "secret_key": {"env": "S3_KEY"},
        }

    env = {"S3_ID": "tester", "S3_KEY": SECRET}


class Everything(Peer):
    def __init__(self, folder):
        [port] = free_ports("127.0.0.1", 1)
        self.url = f"http://127.0.0.1:{port}/mcp"
        (folder / "loopback.cjs").write_text(ON_LOOPBACK + WEB_CRYPTO)
        command = ["node", "--require=./loopback.cjs", EVERYTHING, "streamableHttp"]
        self.start(folder, command, lambda: "listening" in self.log.read_text(), PORT=str(port), LEAKED=SECRET)


class Redis:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = str(probe.getsockname()[1])
        self.folder = folder
        self.start()

    def start(self):
        command = ["redis-server", "--port", self.port, "--bind", "127.0.0.1", "--save", ""]
        # Debian's redis-server is this same program under another name, in a package that starts a service.
        program = "/usr/bin/redis-check-rdb"
        self.process = subprocess.Popen(command, executable=program, cwd=self.folder, env={}, stdout=subprocess.DEVNULL)
        eventually(lambda: self.ask("ping") == "PONG\n")

    def ask(self, *words):
        return subprocess.run(["redis-cli", "-p", self.port, *words], env={}, capture_output=True, text=True).stdout

    def close(self):
        self.process.terminate()
        self.process.wait()
