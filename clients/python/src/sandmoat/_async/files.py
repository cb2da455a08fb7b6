import io
import os
import tempfile
from pathlib import Path

from .. import _trees
from .._records import FileInfo
from .._requests import as_bytes, workspace_path
from .api import AsyncApi
from .io import offload

IN_MEMORY = 256 * 1024 * 1024
LocalPath = str | os.PathLike[str]


class AsyncFiles:
    """A run's files. Paths start at /workspace."""

    _api: AsyncApi
    _path: str

    def _file(self, path: str) -> str:
        if not (inside := workspace_path(path)):
            raise ValueError(f"{path!r} is the workspace itself")
        return f"{self._path}/files/{inside}"

    async def write(self, path: str, data: bytes | str, *, executable: bool = False) -> None:
        await self._api.call("PUT", self._file(path), content=as_bytes(data), params={"executable": executable})

    async def read(self, path: str, *, max_bytes: int | None = IN_MEMORY) -> bytes:
        await self._api.save(self._file(path), contents := io.BytesIO(), max_bytes)
        return contents.getvalue()

    async def read_text(self, path: str) -> str:
        return (await self.read(path)).decode(errors="replace")

    async def ls(self, path: str = "") -> list[FileInfo]:
        target = f"{self._path}/files/{workspace_path(path)}".rstrip("/") + "/"
        return [FileInfo.from_json(item) async for item in self._api.items(target, {})]

    async def remove(self, path: str) -> None:
        await self._api.call("DELETE", self._file(path))

    async def upload(self, source: LocalPath, path: str | None = None) -> None:
        """Copies a local file or folder to `path`, or if that ends in a slash, into it under its own name."""
        name = path or ""
        if path is None or path.endswith("/"):
            name += Path(os.path.abspath(source)).name
        workspace_path(name)
        with tempfile.TemporaryFile() as tar:
            await offload(_trees.pack, Path(source), (name + "/").removeprefix("/workspace/").rstrip("/") or ".", tar)
            await self._api.call("PUT", f"{self._path}/archive/", content=tar)

    async def download(self, path: str, folder: LocalPath) -> list[Path]:
        """Copies a file or folder into a local folder, under its own name. Returns the files written."""
        return await self._unpack(f"{self._path}/archive/{workspace_path(path)}", folder)

    async def artifacts(self, *, max_bytes: int | None = IN_MEMORY) -> dict[str, bytes]:
        """The files in /workspace/out, by their paths there."""
        with tempfile.TemporaryFile() as tar:
            await self._api.save(f"{self._path}/artifacts", tar, max_bytes)
            return await offload(_trees.read, tar)

    async def save_artifacts(self, folder: LocalPath) -> list[Path]:
        return await self._unpack(f"{self._path}/artifacts", folder)

    async def _unpack(self, target: str, folder: LocalPath) -> list[Path]:
        with tempfile.TemporaryFile() as tar:
            await self._api.save(target, tar, None)
            return await offload(_trees.unpack, tar, Path(folder))
