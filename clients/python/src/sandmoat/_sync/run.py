# Generated from _async/run.py by `scripts/lint --fix`.
import io
import os
import warnings
from base64 import b64decode, b64encode
from collections.abc import Callable, Generator, Sequence
from dataclasses import asdict
from functools import partial
from typing import IO, Any, Self, Unpack

from .._errors import ApiError, CommandFailed, leaves_results_behind, report
from .._output import BothEnds
from .._records import Aftermath, Approval, CommandInfo, Event, ExecResult, RunInfo, Snapshot, Turn
from .._requests import Command, CommandOptions, Credential, Limits, Rule, as_bytes, launch, segment
from .api import PIECE, Api, clean_up
from .files import Files
from .io import Answer, closing, offload, settle, together
from .process import Process
from .snapshots import given, new_snapshot

# The most input that is sent within the request of an `exec`. As Base64, it leaves room there for the arguments.
INLINE_STDIN = 5 * 1024 * 1024


def feed(process: Process, stdin: IO[bytes]) -> None:
    try:
        while piece := offload(stdin.read, PIECE):
            process.write(piece)
        process.close_stdin()
    except ApiError as error:
        if error.code != "conflict":  # Otherwise the command has closed its input, which is its right.
            raise


def collect(output: Generator[bytes, None, None], into: BothEnds) -> None:
    with closing(output) as pieces:
        for piece in pieces:
            into.add(piece)


def warn_of_troubles(command: Aftermath) -> None:
    if troubles := command.troubles():
        warnings.warn(f"the command {' and '.join(troubles)}", RuntimeWarning, stacklevel=3)


class Run(Files):
    """One run. As a context manager, it ends the run however the block is left, with one exception. After an error
    that another try could get past, such as a full local disk, the run and its results stay until its deadline.

    A call with the `idempotency_key` of an earlier one repeats that one's answer and does nothing, for 24 hours.
    """

    def __init__(self, api: Api, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"/v1/runs/{segment(id)}"
        self._entered_by = os.getpid()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __enter__(self) -> Self:
        self._entered_by = os.getpid()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._entered_by != os.getpid():
            return  # A forked child is leaving its copy of the block, and its parent is still inside.
        if error and leaves_results_behind(error):
            report(
                error, f"The run {self.id} was not ended, so `client.attach` can get its results until its deadline."
            )
        else:
            clean_up(self.end, error, f"The run {self.id} could not be ended")

    def info(self) -> RunInfo:
        return RunInfo.from_json(self._api.call("GET", self._path))

    def update(
        self,
        *,
        allow: Sequence[str | Rule] | None = None,
        credentials: Sequence[str | Credential] | None = None,
        limits: Limits | None = None,
    ) -> RunInfo:
        """`allow` and `credentials` replace the run's own lists. A deadline counts from now."""
        wanted = {"allow": allow, "credentials": credentials, "limits": limits}
        change = {name: value for name, value in wanted.items() if value is not None}
        return RunInfo.from_json(self._api.call("PATCH", self._path, change))

    def end(self, *, save: str | None = None) -> Snapshot | None:
        """Waits for the snapshot that the run saves, if any, and raises `ApiError` if that fails.

        `save` replaces the name that the run was given, or has a failed save tried again. Empty text saves nothing.
        """
        ended = self._api.call("DELETE", self._path, params=given(save=save))
        if not (ended and ended.get("save")):
            return None
        return new_snapshot(self._api.call("GET", f"{self._path}/snapshot", waits=True))

    def snapshot(
        self, name: str | None = None, *, expires_in: float | str | None = None, idempotency_key: str | None = None
    ) -> Snapshot:
        """Saves /workspace and the home folder. The run's processes are paused meanwhile."""
        body = given(name=name, expires_in=expires_in)
        return new_snapshot(self._api.call("POST", f"{self._path}/snapshots", body, key=idempotency_key, waits=True))

    def commands(self, process: str | None = None) -> Generator[CommandInfo, None, None]:
        """Its commands with their kept output, oldest first, also after its end."""
        for item in self._api.items(f"{self._path}/commands", given(output="text", process=process)):
            yield CommandInfo.from_json(item)

    def delete_results(self) -> None:
        """Deletes the output and the artifacts that were kept when the run ended."""
        self._api.call("DELETE", f"{self._path}/results", waits=True)

    def exec(
        self,
        command: Command,
        *,
        stdin: bytes | str | IO[bytes] = b"",
        check: bool = False,
        idempotency_key: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> ExecResult:
        """Runs a command to its end. With `check`, a status other than 0 raises `CommandFailed`.

        A `stdin` that is an open file, or larger than 5 MiB, is streamed.
        """
        body = launch(command, options)
        if isinstance(stdin, str | bytes | bytearray | memoryview):
            data = as_bytes(stdin)
            if len(data) <= INLINE_STDIN:
                result = self._exec_inline(body, data, idempotency_key)
            else:
                result = self._exec_streamed(body, io.BytesIO(data), idempotency_key)
        else:
            result = self._exec_streamed(body, stdin, idempotency_key)
        if check and result.exit_code != 0:
            raise CommandFailed(result.exit_code, result.timed_out, result.stderr, result.troubles())
        if check:
            warn_of_troubles(result)
        return result

    def _exec_inline(self, body: dict[str, Any], stdin: bytes, key: str | None) -> ExecResult:
        body = body | {"encoding": "base64", "stdin": b64encode(stdin).decode()}
        got = self._api.call("POST", f"{self._path}/exec", body, key=key, waits=True)
        return ExecResult.from_json(got | {f"{name}_bytes": b64decode(got[name]) for name in ("stdout", "stderr")})

    def _exec_streamed(self, body: dict[str, Any], stdin: IO[bytes], key: str | None) -> ExecResult:
        """If this is interrupted, the command is killed, or it would wait for the rest of its input for ever."""
        process, out, err = self._start(body | {"foreground": True}, key), BothEnds(), BothEnds()
        with self._api.holding(f"{self._path}/processes/{process.id}"):
            together(
                partial(feed, process, stdin),
                partial(collect, process.stdout(), out),
                partial(collect, process.stderr(), err),
            )
            status = process.wait()
        output = {"stdout_bytes": bytes(out), "stderr_bytes": bytes(err), "truncated": out.truncated or err.truncated}
        return ExecResult.from_json(asdict(status) | output)

    def stream(
        self, command: Command, *, check: bool = True, **options: Unpack[CommandOptions]
    ) -> Generator[bytes, None, None]:
        """Gives stdout and stderr together, as they come. Closing it early kills the command."""
        process = self._start(launch(command, options) | {"merge_stderr": True, "foreground": True})
        with self._api.holding(f"{self._path}/processes/{process.id}"):
            process.close_stdin()
            with closing(process.stdout()) as pieces:
                yield from pieces
            status = process.wait()
        if check and status.exit_code:
            raise CommandFailed(status.exit_code, status.timed_out, troubles=status.troubles())
        warn_of_troubles(status)

    def spawn(
        self,
        command: Command,
        *,
        merge_stderr: bool = False,
        keep_output: bool = False,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command in the background. Old unread output is dropped, unless `keep_output` makes it wait."""
        more = {"merge_stderr": merge_stderr, "overflow": "wait" if keep_output else "drop"}
        return self._start(launch(command, options) | more)

    def _start(self, body: dict[str, Any], key: str | None = None) -> Process:
        return Process(self._api, self._path, self._api.create(f"{self._path}/processes", body, key))

    def submit(self, text: str, *, idempotency_key: str | None = None) -> Turn:
        """Queues a prompt, and returns at once."""
        return Turn.from_json(self._api.call("POST", f"{self._path}/prompts", {"text": text}, key=idempotency_key))

    def turn(self, id: str, *, wait: bool = False) -> Turn:
        target = f"{self._path}/turns/{segment(id)}"
        while True:
            turn = Turn.from_json(self._api.call("GET", target, params={"wait": wait}, waits=wait))
            # A server that is stopping answers a wait early.
            if not wait or turn.status not in ("queued", "running"):
                return turn

    def prompt(
        self,
        text: str,
        *,
        approve: Callable[[Approval], Answer[bool]] | None = None,
        on_event: Callable[[Event], Answer[object]] | None = None,
        idempotency_key: str | None = None,
    ) -> Turn:
        """Runs a turn to its end. A tool call that asks runs only if `approve` returns True, or another allows it."""
        turn = self.submit(text, idempotency_key=idempotency_key)
        if approve or on_event:
            with closing(self.events(turn=turn.id, follow=True)) as events:
                for event in events:
                    if on_event:
                        settle(on_event(event))
                    if approve and event.type == "approval.requested":
                        self._decide(event, approve)
                    if event.type == "turn.completed":
                        break
        return self.turn(turn.id, wait=True)

    def _decide(self, request: Event, approve: Callable[[Approval], Answer[bool]]) -> None:
        approval: Approval | None = Approval.from_json(request.data)
        if request.data.get("masked"):  # Only the list has the call as it will run.
            approval = next((one for one in self.approvals() if one.approval == request.data["approval"]), None)
        if approval is None:
            return
        answer = self.approve if settle(approve(approval)) is True else self.deny
        try:
            answer(approval.approval)
        except ApiError as error:
            if error.status != 409:  # It has timed out, somebody else has answered, or the run has ended.
                raise

    def interrupt(self) -> None:
        self._api.call("POST", f"{self._path}/interrupt", {})

    def approvals(self) -> list[Approval]:
        return [Approval.from_json(item) for item in self._api.items(f"{self._path}/approvals", {})]

    def approve(self, approval: str, *, idempotency_key: str | None = None) -> None:
        self._answer(approval, {"decision": "allow"}, idempotency_key)

    def deny(self, approval: str, message: str = "", *, idempotency_key: str | None = None) -> None:
        """The model is told the message."""
        self._answer(approval, {"decision": "deny", "message": message}, idempotency_key)

    def _answer(self, approval: str, body: dict[str, str], key: str | None) -> None:
        self._api.call("POST", f"{self._path}/approvals/{segment(approval)}", body, key=key)

    def events(
        self, *types: str, turn: str | None = None, after: int = 0, follow: bool = False
    ) -> Generator[Event, None, None]:
        """Those with a `seq` above `after`. With `follow` it goes on until the run is deleted."""
        return self._api.events(self._path, {"type": types, "turn": turn}, after, follow)
