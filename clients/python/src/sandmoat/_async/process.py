import os
from collections.abc import AsyncGenerator

from .._errors import SandmoatError
from .._records import ProcessInfo
from .._requests import as_bytes
from .api import PIECE, AsyncApi
from .io import Lock


class AsyncProcess:
    """A command in the background. It outlives this object and its connections."""

    def __init__(self, api: AsyncApi, run_path: str, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"{run_path}/processes/{id}"
        self._started_by = os.getpid()
        self._writing = Lock()
        self._written = 0
        self._unconfirmed = b""

    def stdout(self, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """Its output as it comes, until it exits."""
        return self._api.output(self._path, "stdout", offset)

    def stderr(self, offset: int = 0) -> AsyncGenerator[bytes, None]:
        return self._api.output(self._path, "stderr", offset)

    async def write(self, data: bytes | str) -> None:
        """If it fails or is cancelled, only a first part of `data` arrives. A later write follows that part."""
        if self._started_by != os.getpid():
            raise SandmoatError("after a fork, only the process that started a command can write to it")
        data = as_bytes(data)
        async with self._writing:
            await self._send_unconfirmed()
            for start in range(0, len(data), PIECE):
                self._unconfirmed = data[start : start + PIECE]
                await self._send_unconfirmed()

    async def _send_unconfirmed(self) -> None:
        """The server skips the bytes that it already has, so a piece can be sent again until it is confirmed."""
        if piece := self._unconfirmed:
            position = {"offset": self._written}
            await self._api.call("POST", f"{self._path}/stdin", content=piece, params=position, waits=True)
            self._written, self._unconfirmed = self._written + len(piece), b""

    async def close_stdin(self) -> None:
        await self._api.call("DELETE", f"{self._path}/stdin")

    async def signal(self, signal: int | str) -> None:
        await self._api.call("POST", f"{self._path}/signal", {"signal": signal})

    async def info(self) -> ProcessInfo:
        return ProcessInfo.from_json(await self._api.call("GET", self._path))

    async def wait(self) -> ProcessInfo:
        return ProcessInfo.from_json(await self._api.call("GET", self._path, params={"wait": True}, waits=True))

    async def kill(self) -> None:
        """Also frees its output."""
        await self._api.call("DELETE", self._path)
