from collections.abc import AsyncGenerator

from .._records import ProcessInfo
from .._requests import as_bytes
from .api import PIECE, AsyncApi


class AsyncProcess:
    """A command in the background. It outlives this object and its connections."""

    def __init__(self, api: AsyncApi, run_path: str, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"{run_path}/processes/{id}"

    def stdout(self, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """Its output as it comes, until it exits."""
        return self._api.output(f"{self._path}/stdout", offset)

    def stderr(self, offset: int = 0) -> AsyncGenerator[bytes, None]:
        return self._api.output(f"{self._path}/stderr", offset)

    async def write(self, data: bytes | str) -> None:
        data = as_bytes(data)
        for start in range(0, len(data), PIECE):
            await self._api.call("POST", f"{self._path}/stdin", content=data[start : start + PIECE])

    async def close_stdin(self) -> None:
        await self._api.call("DELETE", f"{self._path}/stdin")

    async def signal(self, signal: int | str) -> None:
        await self._api.call("POST", f"{self._path}/signal", {"signal": signal})

    async def info(self) -> ProcessInfo:
        return ProcessInfo.from_json(await self._api.call("GET", self._path))

    async def wait(self) -> ProcessInfo:
        return ProcessInfo.from_json(await self._api.call("GET", self._path, params={"wait": True}))

    async def kill(self) -> None:
        """Also frees its output."""
        await self._api.call("DELETE", self._path)
