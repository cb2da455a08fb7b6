import io
import os
import posixpath
import tempfile
import warnings
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

from .. import _downloads, _uploads
from .._errors import IncompleteCopy, SkippedFilesWarning
from .._records import FileInfo
from .._requests import HOME, as_bytes, path_in_url, sandbox_path
from .._uploads import Globs
from .api import AsyncApi
from .io import offload

IN_MEMORY = 256 * 1024 * 1024
LocalPath = str | os.PathLike[str]


def local_path(path: LocalPath) -> Path:
    if not os.fspath(path):
        raise ValueError("the local path is empty; the current folder is '.'")
    return Path(path)


class AsyncFiles:
    """A run's files. A path is absolute, or starts at /workspace. `~` is the home folder."""

    _api: AsyncApi
    _path: str

    def _file(self, path: str) -> str:
        if not (inside := path_in_url(path)):
            raise ValueError(f"{path!r} is the workspace itself")
        return f"{self._path}/files/{inside}"

    async def write(self, path: str, data: bytes | str, *, executable: bool = False) -> None:
        """Writes as `cat >path` does, but whole or not at all."""
        await self._api.call("PUT", self._file(path), content=as_bytes(data), params={"executable": executable})

    async def read(self, path: str, *, max_bytes: int | None = IN_MEMORY) -> bytes:
        await self._api.save(self._file(path), contents := io.BytesIO(), max_bytes)
        return contents.getvalue()

    async def read_text(self, path: str) -> str:
        return (await self.read(path)).decode(errors="replace")

    async def ls(self, path: str = "") -> list[FileInfo]:
        target = f"{self._path}/files/{path_in_url(path)}".rstrip("/") + "/"
        return [FileInfo.from_json(item) async for item in self._api.items(target, {})]

    async def remove(self, path: str) -> None:
        await self._api.call("DELETE", self._file(path))

    async def upload(
        self, source: LocalPath, path: str | None = None, *, exclude: Globs = (), include: Globs = ()
    ) -> None:
        """Copies a local file or folder to `path`, or if that ends in a slash, into it under its own name.

        Below a folder, untracked secret files and git's credentials stay behind, and a `SkippedFilesWarning` names
        them. `include` passes those that it matches, and `exclude` leaves more out.
        """
        local, name = local_path(source), path or ""
        name = sandbox_path(name)
        if path is None or path.endswith("/") or (name == HOME and not local.is_dir()):
            name = posixpath.join(name, Path(os.path.abspath(local)).name)
        root = "%2F" * name.startswith("/")
        with tempfile.TemporaryFile() as tar:
            if skipped := await offload(_uploads.pack, local, name, tar, exclude, include):
                warnings.warn(SkippedFilesWarning(skipped), stacklevel=2)
            await self._api.call("PUT", f"{self._path}/archive/{root}", content=tar, params={"follow": True})

    async def download(self, path: str, folder: LocalPath) -> list[Path]:
        """Copies a file or folder into a local folder, under its own name. Returns the files written.

        A `SkippedFilesWarning` names the special files and the links that lead out of the folder, which stay behind. If
        anything else cannot be copied, the rest is, and then `IncompleteCopy` is raised.
        """
        target = f"{self._path}/archive/{path_in_url(path)}?all=true&follow=true"
        return (await self._unpack(target, local_path(folder), posixpath.basename(sandbox_path(path)))).result()

    async def artifacts(self, *, max_bytes: int | None = IN_MEMORY) -> dict[str, bytes]:
        """The files in /workspace/out, by their paths there. It warns and raises as `download` does."""
        async with self._archive(f"{self._path}/artifacts?all=true", max_bytes) as tar:
            return (await offload(_downloads.read, tar)).result()

    async def save_artifacts(self, folder: LocalPath) -> list[Path]:
        """Copies what is in /workspace/out into a local folder. It warns and raises as `download` does."""
        return (await self._unpack(f"{self._path}/artifacts?all=true", local_path(folder), "")).result()

    async def _unpack(self, target: str, folder: Path, top: str) -> _downloads.Copy[list[Path]]:
        async with self._archive(target, None) as tar:
            return await offload(_downloads.unpack, tar, folder, top)

    @asynccontextmanager
    async def _archive(self, target: str, max_bytes: int | None) -> AsyncGenerator[IO[bytes], None]:
        try:
            with tempfile.TemporaryFile() as tar:
                await self._api.save(target, tar, max_bytes, _downloads.is_whole)
                yield tar
        except OSError as error:
            raise IncompleteCopy({".": str(error)}, [], retryable=True) from error
