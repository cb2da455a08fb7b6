# Generated from _async/client.py by `scripts/lint --fix`.
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self, Unpack

from .._records import Event, RunInfo
from .._requests import RunOptions, new_run
from .api import Api, clean_up
from .run import Run
from .snapshots import Snapshots


class Sandmoat(Snapshots):
    """A server: the one named, or that in SANDMOAT_URL, or the one on this user's state folder.

    A call that gets no answer, or `unavailable`, is tried again for `retry_for` seconds. Threads and forked processes
    can share a client.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, ca_file: str | None = None, retry_for: float = 60
    ) -> None:
        self._api = Api(url, key, ca_file, retry_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Also kills the command of each `stream` that is still open."""
        self._api.close()

    @contextmanager
    def run(self, **options: Unpack[RunOptions]) -> Generator[Run, None, None]:
        """A new run for a `with` block, which ends it as `Run` says."""
        with self.create(**options) as run:
            yield run

    def create(self, /, *, idempotency_key: str | None = None, **options: Unpack[RunOptions]) -> Run:
        """A new run that is ready. It lives until `end` or its deadline."""
        run = self.attach(self._api.create("/v1/runs", new_run(options), idempotency_key))
        if options.get("from_"):
            try:
                for warning in (run.info()).warnings:
                    warnings.warn(warning, RuntimeWarning, stacklevel=2)
            except BaseException as error:
                clean_up(partial(run.end, save=""), error, f"The run {run.id} could not be ended")
                raise
        return run

    def attach(self, id: str) -> Run:
        """A run that exists. This makes no call."""
        return Run(self._api, id)

    def runs(
        self,
        *states: str,
        project: str | None = None,
        labels: dict[str, str] | None = None,
        failed: bool = False,
        since: datetime | timedelta | None = None,
    ) -> Generator[RunInfo, None, None]:
        """Newest first. A `timedelta` means that long ago."""
        if isinstance(since, timedelta):
            since = datetime.now(UTC) - since
        elif since is not None and not isinstance(since, datetime):
            raise TypeError(f"since must be a datetime or a timedelta, not {since!r}")
        wanted = {
            "state": states,
            "project": project,
            "label": [f"{k}={v}" for k, v in (labels or {}).items()],
            "failed": failed,
            "since": since and since.astimezone().isoformat(),
        }
        for item in self._api.items("/v1/runs", {name: value for name, value in wanted.items() if value}):
            yield RunInfo.from_json(item)

    def events(
        self,
        *types: str,
        project: str | None = None,
        host: str | None = None,
        since: datetime | None = None,
        after: int = 0,
        follow: bool = False,
    ) -> Generator[Event, None, None]:
        """The audit trail across runs."""
        wanted = {"type": types, "project": project, "host": host, "since": since and since.astimezone().isoformat()}
        return self._api.events(None, wanted, after, follow)

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Any other call that takes and gives JSON, such as `request("GET", "/v1/pools")`."""
        if not path.startswith("/") or path.startswith("//"):
            raise ValueError("the path must start with one slash, so that the key goes to this server alone")
        if {".", ".."} & set(path.partition("?")[0].split("/")):
            raise ValueError("the path must have no part that is `.` or `..`, which would lead to another route")
        return self._api.call(method.upper(), path, body)
