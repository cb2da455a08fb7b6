# Generated from _async/process.py by `scripts/lint --fix`.
from collections.abc import Generator

from .._records import ProcessInfo
from .._requests import as_bytes
from .api import PIECE, Api


class Process:
    """A command in the background. It outlives this object and its connections."""

    def __init__(self, api: Api, run_path: str, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"{run_path}/processes/{id}"

    def stdout(self, offset: int = 0) -> Generator[bytes, None, None]:
        """Its output as it comes, until it exits."""
        return self._api.output(f"{self._path}/stdout", offset)

    def stderr(self, offset: int = 0) -> Generator[bytes, None, None]:
        return self._api.output(f"{self._path}/stderr", offset)

    def write(self, data: bytes | str) -> None:
        data = as_bytes(data)
        for start in range(0, len(data), PIECE):
            self._api.call("POST", f"{self._path}/stdin", content=data[start : start + PIECE])

    def close_stdin(self) -> None:
        self._api.call("DELETE", f"{self._path}/stdin")

    def signal(self, signal: int | str) -> None:
        self._api.call("POST", f"{self._path}/signal", {"signal": signal})

    def info(self) -> ProcessInfo:
        return ProcessInfo.from_json(self._api.call("GET", self._path))

    def wait(self) -> ProcessInfo:
        return ProcessInfo.from_json(self._api.call("GET", self._path, params={"wait": True}))

    def kill(self) -> None:
        """Also frees its output."""
        self._api.call("DELETE", self._path)
