"""A sandmoat server for a benchmark, and a client of it on one kept connection."""

import http.client
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def wait_until(condition: Callable[[], object]) -> None:
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError("a server did not get ready")


class Server:
    def __init__(self, program: Path, folder: Path, config: str) -> None:
        folder.mkdir()
        (folder / "config.toml").write_text(config)
        flags: list[str | Path] = ["--config", folder / "config.toml", "--state-dir", folder, "--listen", "127.0.0.1:0"]
        self.process = subprocess.Popen([program, "serve", *flags], env={}, stderr=subprocess.DEVNULL)
        self.folder = folder

    def connect(self) -> None:
        url = self.folder / "server.url"
        wait_until(lambda: url.exists() and url.read_text().endswith("\n"))
        self.connection = http.client.HTTPConnection(url.read_text().strip().removeprefix("http://"))
        self.headers = {"Authorization": "Bearer " + (self.folder / "admin.key").read_text().strip()}

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self.connection.request(method, "/v1" + path, data, self.headers)
        response = self.connection.getresponse()
        answer = json.loads(response.read() or "null")
        if response.status >= 300:
            raise RuntimeError(answer)
        return answer

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
