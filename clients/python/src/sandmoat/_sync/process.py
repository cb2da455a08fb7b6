# Generated from _async/process.py by `scripts/lint --fix`.
import os
from collections.abc import Generator

from .._errors import SandmoatError
from .._records import ProcessInfo
from .._requests import as_bytes
from .api import PIECE, Api
from .io import Lock


class Process:
    """A command in the background. It outlives this object and its connections."""

    def __init__(self, api: Api, run_path: str, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"{run_path}/processes/{id}"
        self._started_by = os.getpid()
        self._writing = Lock()
        self._written = 0
        self._unconfirmed = b""

    def stdout(self, offset: int = 0) -> Generator[bytes, None, None]:
        """Its output as it comes, until it exits."""
        return self._api.output(self._path, "stdout", offset)

    def stderr(self, offset: int = 0) -> Generator[bytes, None, None]:
        return self._api.output(self._path, "stderr", offset)

    def write(self, data: bytes | str) -> None:
        """If it fails or is cancelled, only a first part of `data` arrives. A later write follows that part."""
        if self._started_by != os.getpid():
            raise SandmoatError("after a fork, only the process that started a command can write to it")
        data = as_bytes(data)
        with self._writing:
            self._send_unconfirmed()
            for start in range(0, len(data), PIECE):
                self._unconfirmed = data[start : start + PIECE]
                self._send_unconfirmed()

    def _send_unconfirmed(self) -> None:
        """The server skips the bytes that it already has, so a piece can be sent again until it is confirmed."""
        if piece := self._unconfirmed:
            position = {"offset": self._written}
            self._api.call("POST", f"{self._path}/stdin", content=piece, params=position, waits=True)
            self._written, self._unconfirmed = self._written + len(piece), b""

    def close_stdin(self) -> None:
        self._api.call("DELETE", f"{self._path}/stdin")

    def signal(self, signal: int | str) -> None:
        self._api.call("POST", f"{self._path}/signal", {"signal": signal})

    def info(self) -> ProcessInfo:
        return ProcessInfo.from_json(self._api.call("GET", self._path))

    def wait(self) -> ProcessInfo:
        return ProcessInfo.from_json(self._api.call("GET", self._path, params={"wait": True}, waits=True))

    def kill(self) -> None:
        """Also frees its output."""
        self._api.call("DELETE", self._path)
