import io
import os
import warnings
from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import IO, Any, Self, Unpack

from .._errors import ApiError, CommandFailed, leaves_results_behind, report
from .._output import BothEnds
from .._records import Aftermath, Approval, CommandInfo, Event, ExecResult, RunInfo, Snapshot, Turn
from .._requests import Command, CommandOptions, Credential, Limits, Rule, as_bytes, launch, segment
from .api import PIECE, AsyncApi, clean_up
from .files import AsyncFiles
from .io import Answer, closing, offload, settle, together
from .process import AsyncProcess
from .snapshots import given, new_snapshot

# The most input that is sent within the request of an `exec`. As Base64, it leaves room there for the arguments.
INLINE_STDIN = 5 * 1024 * 1024


async def feed(process: AsyncProcess, stdin: IO[bytes]) -> None:
    try:
        while piece := await offload(stdin.read, PIECE):
            await process.write(piece)
        await process.close_stdin()
    except ApiError as error:
        if error.code != "conflict":  # Otherwise the command has closed its input, which is its right.
            raise


async def collect(output: AsyncGenerator[bytes, None], into: BothEnds) -> None:
    async with closing(output) as pieces:
        async for piece in pieces:
            into.add(piece)


def warn_of_troubles(command: Aftermath) -> None:
    if troubles := command.troubles():
        warnings.warn(f"the command {' and '.join(troubles)}", RuntimeWarning, stacklevel=3)


class AsyncRun(AsyncFiles):
    """One run. As a context manager, it ends the run however the block is left, with one exception. After an error
    that another try could get past, such as a full local disk, the run and its results stay until its deadline.

    A call with the `idempotency_key` of an earlier one repeats that one's answer and does nothing, for 24 hours.
    """

    def __init__(self, api: AsyncApi, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"/v1/runs/{segment(id)}"
        self._entered_by = os.getpid()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def __aenter__(self) -> Self:
        self._entered_by = os.getpid()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._entered_by != os.getpid():
            return  # A forked child is leaving its copy of the block, and its parent is still inside.
        if error and leaves_results_behind(error):
            report(
                error, f"The run {self.id} was not ended, so `client.attach` can get its results until its deadline."
            )
        else:
            await clean_up(self.end, error, f"The run {self.id} could not be ended")

    async def info(self) -> RunInfo:
        return RunInfo.from_json(await self._api.call("GET", self._path))

    async def update(
        self,
        *,
        allow: Sequence[str | Rule] | None = None,
        credentials: Sequence[str | Credential] | None = None,
        limits: Limits | None = None,
    ) -> RunInfo:
        """`allow` and `credentials` replace the run's own lists. A deadline counts from now."""
        wanted = {"allow": allow, "credentials": credentials, "limits": limits}
        change = {name: value for name, value in wanted.items() if value is not None}
        return RunInfo.from_json(await self._api.call("PATCH", self._path, change))

    async def end(self, *, save: str | None = None) -> Snapshot | None:
        """Waits for the snapshot that the run saves, if any, and raises `ApiError` if that fails.

        `save` replaces the name that the run was given, or has a failed save tried again. Empty text saves nothing.
        """
        ended = await self._api.call("DELETE", self._path, params=given(save=save))
        if not (ended and ended.get("save")):
            return None
        return new_snapshot(await self._api.call("GET", f"{self._path}/snapshot", waits=True))

    async def snapshot(
        self, name: str | None = None, *, expires_in: float | str | None = None, idempotency_key: str | None = None
    ) -> Snapshot:
        """Saves /workspace and the home folder. The run's processes are paused meanwhile."""
        body = given(name=name, expires_in=expires_in)
        return new_snapshot(
            await self._api.call("POST", f"{self._path}/snapshots", body, key=idempotency_key, waits=True)
        )

    async def commands(self, process: str | None = None) -> AsyncGenerator[CommandInfo, None]:
        """Its commands with their kept output, oldest first, also after its end."""
        async for item in self._api.items(f"{self._path}/commands", given(output="text", process=process)):
            yield CommandInfo.from_json(item)

    async def delete_results(self) -> None:
        """Deletes the output and the artifacts that were kept when the run ended."""
        await self._api.call("DELETE", f"{self._path}/results", waits=True)

    async def exec(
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
                result = await self._exec_inline(body, data, idempotency_key)
            else:
                result = await self._exec_streamed(body, io.BytesIO(data), idempotency_key)
        else:
            result = await self._exec_streamed(body, stdin, idempotency_key)
        if check and result.exit_code != 0:
            raise CommandFailed(result.exit_code, result.timed_out, result.stderr, result.troubles())
        if check:
            warn_of_troubles(result)
        return result

    async def _exec_inline(self, body: dict[str, Any], stdin: bytes, key: str | None) -> ExecResult:
        body = body | {"encoding": "base64", "stdin": b64encode(stdin).decode()}
        got = await self._api.call("POST", f"{self._path}/exec", body, key=key, waits=True)
        return ExecResult.from_json(got | {f"{name}_bytes": b64decode(got[name]) for name in ("stdout", "stderr")})

    async def _exec_streamed(self, body: dict[str, Any], stdin: IO[bytes], key: str | None) -> ExecResult:
        """If this is interrupted, the command is killed, or it would wait for the rest of its input for ever."""
        process, out, err = await self._start(body | {"foreground": True}, key), BothEnds(), BothEnds()
        async with self._api.holding(f"{self._path}/processes/{process.id}"):
            await together(
                partial(feed, process, stdin),
                partial(collect, process.stdout(), out),
                partial(collect, process.stderr(), err),
            )
            status = await process.wait()
        output = {"stdout_bytes": bytes(out), "stderr_bytes": bytes(err), "truncated": out.truncated or err.truncated}
        return ExecResult.from_json(asdict(status) | output)

    async def stream(
        self, command: Command, *, check: bool = True, **options: Unpack[CommandOptions]
    ) -> AsyncGenerator[bytes, None]:
        """Gives stdout and stderr together, as they come. Closing it early kills the command."""
        process = await self._start(launch(command, options) | {"merge_stderr": True, "foreground": True})
        async with self._api.holding(f"{self._path}/processes/{process.id}"):
            await process.close_stdin()
            async with closing(process.stdout()) as pieces:
                async for piece in pieces:
                    yield piece
            status = await process.wait()
        if check and status.exit_code:
            raise CommandFailed(status.exit_code, status.timed_out, troubles=status.troubles())
        warn_of_troubles(status)

    async def spawn(
        self,
        command: Command,
        *,
        merge_stderr: bool = False,
        keep_output: bool = False,
        **options: Unpack[CommandOptions],
    ) -> AsyncProcess:
        """Starts a command in the background. Old unread output is dropped, unless `keep_output` makes it wait."""
        more = {"merge_stderr": merge_stderr, "overflow": "wait" if keep_output else "drop"}
        return await self._start(launch(command, options) | more)

    async def _start(self, body: dict[str, Any], key: str | None = None) -> AsyncProcess:
        return AsyncProcess(self._api, self._path, await self._api.create(f"{self._path}/processes", body, key))

    async def submit(self, text: str, *, idempotency_key: str | None = None) -> Turn:
        """Queues a prompt, and returns at once."""
        return Turn.from_json(
            await self._api.call("POST", f"{self._path}/prompts", {"text": text}, key=idempotency_key)
        )

    async def turn(self, id: str, *, wait: bool = False) -> Turn:
        target = f"{self._path}/turns/{segment(id)}"
        while True:
            turn = Turn.from_json(await self._api.call("GET", target, params={"wait": wait}, waits=wait))
            # A server that is stopping answers a wait early.
            if not wait or turn.status not in ("queued", "running"):
                return turn

    async def prompt(
        self,
        text: str,
        *,
        approve: Callable[[Approval], Answer[bool]] | None = None,
        on_event: Callable[[Event], Answer[object]] | None = None,
        idempotency_key: str | None = None,
    ) -> Turn:
        """Runs a turn to its end. A tool call that asks runs only if `approve` returns True, or another allows it."""
        turn = await self.submit(text, idempotency_key=idempotency_key)
        if approve or on_event:
            async with closing(self.events(turn=turn.id, follow=True)) as events:
                async for event in events:
                    if on_event:
                        await settle(on_event(event))
                    if approve and event.type == "approval.requested":
                        await self._decide(event, approve)
                    if event.type == "turn.completed":
                        break
        return await self.turn(turn.id, wait=True)

    async def _decide(self, request: Event, approve: Callable[[Approval], Answer[bool]]) -> None:
        approval: Approval | None = Approval.from_json(request.data)
        if request.data.get("masked"):  # Only the list has the call as it will run.
            approval = next((one for one in await self.approvals() if one.approval == request.data["approval"]), None)
        if approval is None:
            return
        answer = self.approve if await settle(approve(approval)) is True else self.deny
        try:
            await answer(approval.approval)
        except ApiError as error:
            if error.status != 409:  # It has timed out, somebody else has answered, or the run has ended.
                raise

    async def interrupt(self) -> None:
        await self._api.call("POST", f"{self._path}/interrupt", {})

    async def approvals(self) -> list[Approval]:
        return [Approval.from_json(item) async for item in self._api.items(f"{self._path}/approvals", {})]

    async def approve(self, approval: str, *, idempotency_key: str | None = None) -> None:
        await self._answer(approval, {"decision": "allow"}, idempotency_key)

    async def deny(self, approval: str, message: str = "", *, idempotency_key: str | None = None) -> None:
        """The model is told the message."""
        await self._answer(approval, {"decision": "deny", "message": message}, idempotency_key)

    async def _answer(self, approval: str, body: dict[str, str], key: str | None) -> None:
        await self._api.call("POST", f"{self._path}/approvals/{segment(approval)}", body, key=key)

    def events(
        self, *types: str, turn: str | None = None, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Those with a `seq` above `after`. With `follow` it goes on until the run is deleted."""
        return self._api.events(self._path, {"type": types, "turn": turn}, after, follow)
