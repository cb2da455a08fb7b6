from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from typing import Any, Self, Unpack

from .._errors import ApiError, CommandFailed, SandmoatError
from .._records import Approval, Event, ExecResult, RunInfo, Turn
from .._requests import Command, CommandOptions, Limits, Rule, as_bytes, launch, segment
from .api import AsyncApi
from .files import AsyncFiles
from .io import Answer, closing, settle, to_the_end
from .process import AsyncProcess


class AsyncRun(AsyncFiles):
    """One run. As a context manager, it ends the run however the block is left.

    A call with the `idempotency_key` of an earlier one repeats that one's answer and does nothing, for 24 hours.
    """

    def __init__(self, api: AsyncApi, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"/v1/runs/{segment(id)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await to_the_end(self.end)
        except SandmoatError as failure:
            if error is None:
                raise
            error.add_note(f"The run {self.id} could not be ended either: {failure}")

    async def info(self) -> RunInfo:
        return RunInfo.from_json(await self._api.call("GET", self._path))

    async def update(self, *, allow: Sequence[str | Rule] | None = None, limits: Limits | None = None) -> RunInfo:
        """`allow` replaces the run's own list. A deadline counts from now."""
        change = {name: value for name, value in (("allow", allow), ("limits", limits)) if value is not None}
        return RunInfo.from_json(await self._api.call("PATCH", self._path, change))

    async def end(self) -> None:
        await self._api.call("DELETE", self._path)

    async def exec(
        self,
        command: Command,
        *,
        stdin: bytes | str = b"",
        check: bool = False,
        idempotency_key: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> ExecResult:
        """Runs a command to its end. With `check`, a status other than 0 raises `CommandFailed`."""
        body = launch(command, options) | {"encoding": "base64", "stdin": b64encode(as_bytes(stdin)).decode()}
        got = await self._api.call("POST", f"{self._path}/exec", body, key=idempotency_key)
        out, err = b64decode(got["stdout"]), b64decode(got["stderr"])
        result = ExecResult(got["exit_code"], out, err, got["timed_out"], got["truncated"])
        if check and result.exit_code != 0:
            raise CommandFailed(result.exit_code, result.timed_out, result.stderr)
        return result

    async def stream(
        self, command: Command, *, check: bool = True, **options: Unpack[CommandOptions]
    ) -> AsyncGenerator[bytes, None]:
        """Gives stdout and stderr together, as they come. Closing it early kills the command."""
        process = await self._start(launch(command, options) | {"merge_stderr": True, "foreground": True})
        try:
            await process.close_stdin()
            async with closing(process.stdout()) as pieces:
                async for piece in pieces:
                    yield piece
            status = await process.wait()
        finally:
            with suppress(SandmoatError, RuntimeError):  # The run may have ended, and the client been closed.
                await process.kill()
        if check and status.exit_code:
            raise CommandFailed(status.exit_code, status.timed_out)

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

    async def _start(self, body: dict[str, Any]) -> AsyncProcess:
        return AsyncProcess(
            self._api, self._path, (await self._api.call("POST", f"{self._path}/processes", body))["id"]
        )

    async def submit(self, text: str, *, idempotency_key: str | None = None) -> Turn:
        """Queues a prompt, and returns at once."""
        return Turn.from_json(
            await self._api.call("POST", f"{self._path}/prompts", {"text": text}, key=idempotency_key)
        )

    async def turn(self, id: str, *, wait: bool = False) -> Turn:
        return Turn.from_json(await self._api.call("GET", f"{self._path}/turns/{segment(id)}", params={"wait": wait}))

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
                        await self._decide(Approval.from_json(event.data), approve)
                    if event.type == "turn.completed":
                        break
        return await self.turn(turn.id, wait=True)

    async def _decide(self, approval: Approval, approve: Callable[[Approval], Answer[bool]]) -> None:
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
        return self._api.events(f"{self._path}/events", {"type": types, "turn": turn}, after, follow)
