# Generated from _async/snapshots.py by `scripts/lint --fix`.
import tempfile
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

from .. import _downloads
from .._errors import SkippedFilesWarning
from .._records import Snapshot
from .._requests import segment
from .api import Api
from .files import LocalPath, local_path


def given(**members: object) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}


def new_snapshot(answer: dict[str, Any]) -> Snapshot:
    """Warns of what could not be saved."""
    if skipped := {file["path"]: file["reason"] for file in answer["skipped"]["files"]}:
        warnings.warn(SkippedFilesWarning(skipped), stacklevel=3)
    return Snapshot.from_json(answer)


class Snapshots:
    """Each call takes a snapshot's id, or a name, which stands for the newest one of that name in `project`."""

    _api: Api

    def snapshots(self, *, name: str | None = None, project: str | None = None) -> Generator[Snapshot, None, None]:
        """Newest first."""
        for item in self._api.items("/v1/snapshots", given(name=name, project=project)):
            yield Snapshot.from_json(item)

    def snapshot(self, which: str, *, project: str | None = None) -> Snapshot:
        target = f"/v1/snapshots/{segment(which)}"
        return Snapshot.from_json(self._api.call("GET", target, params=given(project=project)))

    def _path_of(self, which: str, project: str | None) -> str:
        """By its id, since a name may move between two tries of a call."""
        return f"/v1/snapshots/{segment((self.snapshot(which, project=project)).id)}"

    def delete_snapshot(self, which: str, *, project: str | None = None) -> None:
        self._api.call("DELETE", self._path_of(which, project))

    def export_snapshot(self, which: str, file: LocalPath, *, project: str | None = None) -> None:
        """Writes a tar file, which replaces `file` only once it is whole."""
        target, place = self._path_of(which, project), local_path(file)
        with tempfile.TemporaryDirectory(dir=place.parent, prefix=".sandmoat-") as folder:
            draft = Path(folder, "snapshot.tar")
            with draft.open("w+b") as tar:
                self._api.save(f"{target}/archive", tar, None, _downloads.is_whole)
            draft.replace(place)

    def import_snapshot(
        self,
        file: LocalPath,
        *,
        name: str | None = None,
        expires_in: float | str | None = None,
        project: str | None = None,
    ) -> Snapshot:
        """If the answer is lost on its way, the server may be left with two copies."""
        params = given(name=name, expires_in=expires_in, project=project)
        with local_path(file).open("rb") as tar:
            return new_snapshot(self._api.call("POST", "/v1/snapshots", content=tar, params=params, waits=True))
