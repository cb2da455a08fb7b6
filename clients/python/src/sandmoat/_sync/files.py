# Generated from _async/files.py by `scripts/lint --fix`.
import io
import os
import tempfile
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .. import _downloads, _uploads
from .._errors import IncompleteCopy, SkippedFilesWarning
from .._records import FileInfo
from .._requests import as_bytes, workspace_path
from .._uploads import Globs
from .api import Api
from .io import offload

IN_MEMORY = 256 * 1024 * 1024
LocalPath = str | os.PathLike[str]


def local_path(path: LocalPath) -> Path:
    if not os.fspath(path):
        raise ValueError("the local path is empty; the current folder is '.'")
    return Path(path)


class Files:
    """A run's files. Paths start at /workspace."""

    _api: Api
    _path: str

    def _file(self, path: str) -> str:
        if not (inside := workspace_path(path)):
            raise ValueError(f"{path!r} is the workspace itself")
        return f"{self._path}/files/{inside}"

    def write(self, path: str, data: bytes | str, *, executable: bool = False) -> None:
        self._api.call("PUT", self._file(path), content=as_bytes(data), params={"executable": executable})

    def read(self, path: str, *, max_bytes: int | None = IN_MEMORY) -> bytes:
        self._api.save(self._file(path), contents := io.BytesIO(), max_bytes)
        return contents.getvalue()

    def read_text(self, path: str) -> str:
        return (self.read(path)).decode(errors="replace")

    def ls(self, path: str = "") -> list[FileInfo]:
        target = f"{self._path}/files/{workspace_path(path)}".rstrip("/") + "/"
        return [FileInfo.from_json(item) for item in self._api.items(target, {})]

    def remove(self, path: str) -> None:
        self._api.call("DELETE", self._file(path))

    def upload(self, source: LocalPath, path: str | None = None, *, exclude: Globs = (), include: Globs = ()) -> None:
        """Copies a local file or folder to `path`, or if that ends in a slash, into it under its own name.

        Below a folder, untracked secret files and git's credentials stay behind, and a `SkippedFilesWarning` names
        them. `include` passes those that it matches, and `exclude` leaves more out.
        """
        local, name = local_path(source), path or ""
        if path is None or path.endswith("/"):
            name += Path(os.path.abspath(local)).name
        workspace_path(name)
        name = (name + "/").removeprefix("/workspace/").rstrip("/") or "."
        with tempfile.TemporaryFile() as tar:
            if skipped := offload(_uploads.pack, local, name, tar, exclude, include):
                warnings.warn(SkippedFilesWarning(skipped), stacklevel=2)
            self._api.call("PUT", f"{self._path}/archive/", content=tar)

    def download(self, path: str, folder: LocalPath) -> list[Path]:
        """Copies a file or folder into a local folder, under its own name. Returns the files written.

        A `SkippedFilesWarning` names the links and special files, which stay behind. If anything else cannot be copied,
        the rest is, and then `IncompleteCopy` is raised.
        """
        return (self._unpack(f"{self._path}/archive/{workspace_path(path)}", local_path(folder))).result()

    def artifacts(self, *, max_bytes: int | None = IN_MEMORY) -> dict[str, bytes]:
        """The files in /workspace/out, by their paths there. It warns and raises as `download` does."""
        with self._archive(f"{self._path}/artifacts", max_bytes) as tar:
            return (offload(_downloads.read, tar)).result()

    def save_artifacts(self, folder: LocalPath) -> list[Path]:
        """Copies what is in /workspace/out into a local folder. It warns and raises as `download` does."""
        return (self._unpack(f"{self._path}/artifacts", local_path(folder))).result()

    def _unpack(self, target: str, folder: Path) -> _downloads.Copy[list[Path]]:
        with self._archive(target, None) as tar:
            return offload(_downloads.unpack, tar, folder)

    @contextmanager
    def _archive(self, target: str, max_bytes: int | None) -> Generator[IO[bytes], None, None]:
        try:
            with tempfile.TemporaryFile() as tar:
                self._api.save(f"{target}?all=true", tar, max_bytes, _downloads.is_whole)
                yield tar
        except OSError as error:
            raise IncompleteCopy({".": str(error)}, [], retryable=True) from error
