# Generated from _async/api.py by `scripts/lint --fix`.
"""Calls and streams that outlast a broken connection."""

import json
import os
import uuid
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import httpx

from .._connection import find_server, settings
from .._errors import ApiError, SandmoatError, error_in, is_temporary, leaves_results_behind, report
from .._records import Event
from .._requests import as_json
from .._retries import FAILURES, Failure, Interrupted, Retries
from .io import Answer, Transport, closing, offload, settle, sleep, to_the_end

PIECE = 256 * 1024
# The server keeps this much of a process's output for us, until our next request shows that it has arrived.
OUTPUT_WINDOW = 1024 * 1024
# The server writes to a quiet stream every 15 s.
EVENT_TIMEOUT = httpx.Timeout(45, connect=10)


def pieces_of(file: IO[bytes]) -> Generator[bytes, None, None]:
    file.seek(0)
    while piece := file.read(PIECE):
        yield piece


def json_in(response: httpx.Response) -> Any:
    if response.status_code == httpx.codes.NO_CONTENT or response.request.method == "HEAD":
        return None
    with suppress(ValueError):  # That error holds the whole answer, which may have a new key in it.
        return response.json()
    # Where only the connection's end marks the end of an answer, a cut is no error. It can even fall in the headers.
    if not response.content or response.headers.get("content-type", "").startswith("application/json"):
        raise Interrupted("the answer was cut short")
    raise SandmoatError("the answer is not JSON; is this a sandmoat server?")


def clean_up(work: Callable[[], Answer[object]], error: BaseException | None, problem: str) -> None:
    """Does the work even if it is cancelled. If it fails, that does not replace the `error` that is on its way up."""

    def attempt() -> None:
        try:
            settle(work())
        except SandmoatError as failure:
            if error is None:
                raise
            report(error, f"{problem}: {failure}")

    to_the_end(attempt)


@dataclass
class Session:
    """What one process of this machine has open. A forked child starts with none of it."""

    http: httpx.Client
    pid: int = field(default_factory=os.getpid)
    held: set[str] = field(default_factory=set)


class Api:
    def __init__(self, url: str | None, key: str | None, ca_file: str | None, retry_for: float) -> None:
        self._url, self._key = find_server(url, key)
        self._key_was_given = bool(key)
        self._settings = settings(self._url, ca_file)
        self._retry_for = retry_for
        self._latest_session = self._new_session()

    def _new_session(self) -> Session:
        client, transport = self._settings
        return Session(httpx.Client(**client, transport=Transport(**transport)))

    @property
    def _session(self) -> Session:
        # Two processes that read from one connection would get each other's answers.
        if self._latest_session.pid != os.getpid():
            self._latest_session = self._new_session()
        return self._latest_session

    def close(self) -> None:
        session = self._session
        try:
            for path in list(session.held):
                to_the_end(partial(self._release, path))
        finally:
            session.http.close()

    @contextmanager
    def _open(
        self, method: str, target: str, retries: Retries, headers: dict[str, str] | None = None, **options: Any
    ) -> Generator[httpx.Response, None, None]:
        """One try."""
        headers = {"Authorization": f"Bearer {self._key}", **(headers or {})}
        with self._session.http.stream(method, target, headers=headers, **options) as response:
            if response.status_code >= 300:
                response.read()
                raise error_in(response, retries.count > 0)
            yield response

    def _receive(self, target: str, retries: Retries, **options: Any) -> Generator[bytes, None, None]:
        """One try of a GET, whose answer the caller takes piece by piece."""
        pid = os.getpid()
        with self._open("GET", target, retries, **options) as response:
            for piece in response.iter_bytes():
                yield piece
                if os.getpid() != pid:
                    raise Interrupted("the connection belongs to the parent of this process")

    def _recover(self, retries: Retries, error: Failure, waits: bool = False) -> None:
        """Returns when it is time for the next try, or raises. A call that `waits` may rightly be quiet for hours."""
        if isinstance(error, ApiError) and error.code == "unauthorized" and self._find_new_key():
            return
        if retries.was_cut_late(error):
            # A load balancer ends a quiet call in the same way whether the server is at work or dead, so ask it.
            self._require_server()
            if waits:
                retries.reset()
            else:
                retries.excuse_try()
        sleep(retries.pause_after(error))

    def _require_server(self) -> None:
        retries = Retries(self._retry_for)
        while True:
            try:
                with self._open("GET", "/v1/pools?limit=1", retries) as response:
                    response.read()
                return
            except FAILURES as error:
                if isinstance(error, ApiError) and not is_temporary(error):
                    return  # A refusal is an answer too. The call itself will meet it, if it applies there.
                sleep(retries.pause_after(error))

    def _find_new_key(self) -> bool:
        """The admin key in the state folder can be replaced while a client lives."""
        old = self._key
        if not self._key_was_given:
            with suppress(SandmoatError):  # With no key to be found, the server's refusal stands.
                self._key = find_server(self._url, None)[1]
        return self._key != old

    def call(
        self,
        method: str,
        target: str,
        body: object = None,
        *,
        key: str | None = None,
        content: bytes | IO[bytes] | None = None,
        params: dict[str, Any] | None = None,
        waits: bool = False,
    ) -> Any:
        """Every try of a POST has the same idempotency key, so the server acts on it once.

        A call with `content` has no such key, and must be harmless to repeat.
        """
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise ValueError("an idempotency key must be printable ASCII, with no space at either end")
        headers = {"Idempotency-Key": key or str(uuid.uuid4())} if method == "POST" and content is None else {}
        if body is not None:
            content, headers["Content-Type"] = as_json(body), "application/json"
        retries, outage = Retries(self._retry_for), None
        while True:
            sent = content if content is None or isinstance(content, bytes) else pieces_of(content)
            try:
                with self._open(method, target, retries, headers, content=sent, params=params) as response:
                    response.read()
                return json_in(response)
            except FAILURES as error:
                code = error.code if isinstance(error, ApiError) and not error.from_proxy else None
                if code == "not_found" and method == "DELETE" and retries.count:
                    return None
                # A server that failed in the middle of a call will not repeat it. That failure is the real cause.
                if code == "conflict" and outage and "Idempotency-Key" in headers:
                    error.add_note(f"The try before it failed: {outage}")
                outage = error if code == "unavailable" else outage
                self._recover(retries, error, waits)

    def create(self, target: str, body: object, key: str | None = None) -> str:
        """Makes a run or a process, and returns its id. If the caller is interrupted, the new thing is deleted."""
        ask = partial(self.call, "POST", target, body, key=key or str(uuid.uuid4()), waits=True)

        def undo() -> None:
            try:
                self._delete(f"{target}/{(ask())['id']}")
            except ApiError as error:
                if is_temporary(error) or error.code == "unauthorized":  # After any other refusal nothing was made.
                    raise

        try:
            return str((ask())["id"])
        except Exception:
            raise
        except BaseException as interrupt:
            # The server goes on with it, and only the same request can learn the id. Who chose the key can ask.
            if not key:
                clean_up(undo, interrupt, f"What POST {target} made could not be deleted")
            raise

    @contextmanager
    def holding(self, process: str) -> Generator[None, None, None]:
        """Deletes the process when the block is left. Closing the client does so too, since Python finishes an
        abandoned asynchronous generator only some time later."""
        self._session.held.add(process)
        try:
            yield
        except BaseException as error:
            if leaves_results_behind(error):
                self._session.held.discard(process)
                report(error, f"The command {process} was not killed, and the server still has its unread output.")
            else:
                clean_up(partial(self._release, process), error, f"The command {process} could not be killed")
            raise
        to_the_end(partial(self._release, process))

    def _release(self, process: str) -> None:
        held = self._session.held
        if process in held:
            try:
                self._delete(process)
            finally:
                held.discard(process)

    def _delete(self, target: str) -> None:
        try:
            self.call("DELETE", target)
        except ApiError as error:
            if error.code not in ("not_found", "run_ended"):
                raise

    def save(
        self, target: str, into: IO[bytes], limit: int | None, is_whole: Callable[[IO[bytes]], bool] | None = None
    ) -> None:
        retries = Retries(self._retry_for)
        while True:
            into.seek(0)
            into.truncate()
            try:
                with closing(self._receive(target, retries)) as pieces:
                    for piece in pieces:
                        if limit is not None and into.tell() + len(piece) > limit:
                            raise SandmoatError(f"it is larger than `max_bytes`, which is {limit}")
                        into.write(piece)
                if is_whole and not offload(is_whole, into):
                    raise Interrupted("the answer was cut short")
                return
            except FAILURES as error:
                self._recover(retries, error)

    def items(self, target: str, params: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
        while True:
            page = self.call("GET", target, params=params)
            yield from page["items"]
            if page["next"] is None:
                return
            params = params | {"cursor": page["next"]}

    def output(self, process: str, channel: str, offset: int) -> Generator[bytes, None, None]:
        retries = Retries(self._retry_for)
        while True:
            params = {"follow": True, "offset": offset, "limit": OUTPUT_WINDOW}
            try:
                with closing(self._receive(f"{process}/{channel}", retries, params=params)) as pieces:
                    for piece in pieces:
                        retries.reset()
                        offset += len(piece)
                        yield piece
            except FAILURES as error:
                self._recover(retries, error, waits=True)
                continue
            if offset == params["offset"]:
                # An empty answer marks the end, but a proxy can make a cut look the same.
                status = self.call("GET", process)
                if not status["running"] and status[f"{channel}_bytes"] <= offset:
                    return
                self._recover(retries, Interrupted("the output was cut short"), waits=True)

    def events(self, run: str | None, params: dict[str, Any], after: int, follow: bool) -> Generator[Event, None, None]:
        """The events of the run with this path, or else of all runs."""
        target = f"{run or '/v1'}/events"
        params = {name: value for name, value in params.items() if value}
        retries = Retries(self._retry_for)
        while follow:
            headers = {"Accept": "text/event-stream", "Last-Event-ID": str(after)}
            stream = self._receive(target, retries, params=params, headers=headers, timeout=EVENT_TIMEOUT)
            try:
                with closing(stream) as pieces:
                    # httpx's own lines also end at U+2028 and its like, which a sandbox can print.
                    rest = b""
                    for piece in pieces:
                        retries.reset()
                        *lines, rest = (rest + piece).split(b"\n")
                        for data in (line[6:] for line in lines if line.startswith(b"data: ")):
                            event = Event.from_json(json.loads(data))
                            after = event.seq
                            yield event
            except FAILURES as error:
                self._recover(retries, error, waits=True)
                continue
            # A proxy can make a cut look like the end. So the run must be deleted, and then a list gives what is left.
            if run and (self.call("GET", run))["state"] == "deleted":
                break
            self._recover(retries, Interrupted("the events were cut short"), waits=True)
        for item in self.items(target, params | {"cursor": after, "limit": 1000}):
            yield Event.from_json(item)
