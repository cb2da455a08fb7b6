import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from .. import ApiError, AsyncSandmoat, CommandOptions, RunInfo, Turn
from .messages import Answer, Ask, Exec, Executed, Progress, Prompt

# Temporal takes 2 MB in one payload, where a character can need 12 bytes.
MAX_TEXT = 32_000
MAX_OUTPUT = 4000
MAX_NAME = 256
MAX_APPROVALS = 16
# After `unauthorized`, a worker that has the new key can go on with the run, and end it.
TRANSIENT = ("unavailable", "internal", "limit_reached", "over_quota", "unauthorized", "unexpected_answer")
# The server ends an `over_quota` with this if the run alone is larger than the quota.
NEVER_FITS = "even with no other run"
DEADLINE = "the run has ended (deadline): it reached its deadline"


@asynccontextmanager
async def attempt() -> AsyncGenerator[str, None]:
    """Sends heartbeats, and gives the idempotency key, which is the same in each attempt of an activity."""

    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(1)

    info = activity.info()
    beating = asyncio.create_task(beat())
    try:
        yield f"temporal/{info.workflow_run_id}/{info.activity_id}"
    except ApiError as error:
        final = error.code not in TRANSIENT or error.run is not None or error.detail.endswith(NEVER_FITS)
        raise ApplicationError(error.detail, type=error.code, non_retryable=final) from None
    except ValueError as error:
        raise ApplicationError(str(error), type="invalid_request", non_retryable=True) from None
    finally:
        beating.cancel()


def ending_of(turn: Turn, run: RunInfo) -> str | None:
    """Why the run has ended, if it has."""
    # The server kills at the deadline first, and records the run's end afterwards.
    if run.end_reason == "deadline" or (turn.completed_at and turn.completed_at >= run.expires_at):
        return DEADLINE
    return run.end_reason and f"the run has ended ({run.end_reason}): {run.end_detail}"


class Activities:
    """Each may be retried, on any worker, and acts once. A refusal is an `ApplicationError` whose type is its code."""

    def __init__(self, client: AsyncSandmoat) -> None:
        self._client = client

    def all(self) -> list[Callable[..., Any]]:
        return [self.create, self.prompt, self.follow, self.answer, self.exec, self.end]

    @activity.defn(name="sandmoat.create")
    async def create(self, options: dict[str, Any]) -> str:
        async with attempt() as key:
            if "idempotency_key" in options:
                raise ValueError("`idempotency_key` is not a member of a run")
            return (await self._client.create(idempotency_key=key, **options)).id

    @activity.defn(name="sandmoat.prompt")
    async def prompt(self, prompt: Prompt) -> Progress:
        """Returns when the turn is over, or a tool call waits for approval. Then go on with `follow`."""
        async with attempt() as key:
            turn = await self._client.attach(prompt.run).submit(prompt.text, idempotency_key=key)
            return await self._advance(Progress(prompt.run, turn.id))

    @activity.defn(name="sandmoat.follow")
    async def follow(self, progress: Progress) -> Progress:
        """Returns when the turn is over, or its approvals have changed."""
        async with attempt():
            return await self._advance(progress)

    async def _advance(self, progress: Progress) -> Progress:
        run = self._client.attach(progress.run)
        types = ("approval.requested", "approval.resolved", "turn.completed")
        async with aclosing(run.events(*types, turn=progress.turn, after=progress.seq, follow=True)) as events:
            event = await anext(events, None)
        if event is None or event.type == "turn.completed":
            turn = await run.turn(progress.turn, wait=True)
            text = turn.text or ""
            cut = turn.truncated or len(text) > MAX_TEXT
            info = await run.info()
            ending = None if turn.status == "succeeded" else ending_of(turn, info)
            error = ending or (turn.error and turn.error[:MAX_OUTPUT])
            last = Progress(run.id, turn.id, turn.status, text[-MAX_TEXT:], error, cut)
            return replace(last, run_ended=ending is not None, limits_reached=info.usage["limits_reached"])
        waiting = [
            Ask(one.approval, one.tool[:MAX_NAME], one.input[:MAX_OUTPUT], len(one.input) > MAX_OUTPUT)
            for one in (await run.approvals())[:MAX_APPROVALS]
        ]
        return Progress(run.id, progress.turn, approvals=waiting, seq=event.seq)

    @activity.defn(name="sandmoat.answer")
    async def answer(self, run: str, answer: Answer) -> None:
        async with attempt() as key:
            if answer.allow:
                await self._client.attach(run).approve(answer.approval, idempotency_key=key)
            else:
                await self._client.attach(run).deny(answer.approval, answer.message, idempotency_key=key)

    @activity.defn(name="sandmoat.exec")
    async def exec(self, command: Exec) -> Executed:
        async with attempt() as key:
            options: CommandOptions = {} if command.timeout is None else {"timeout": command.timeout}
            done = await self._client.attach(command.run).exec(command.argv, idempotency_key=key, **options)
            out, err = done.stdout, done.stderr
            cut = done.truncated or max(len(out), len(err)) > MAX_OUTPUT
            out, err = out[-MAX_OUTPUT:], err[-MAX_OUTPUT:]
            return Executed(
                done.exit_code, out, err, done.timed_out, cut, done.limits_reached, done.unfinished, done.refused
            )

    @activity.defn(name="sandmoat.end")
    async def end(self, run: str) -> None:
        async with attempt():
            await self._client.attach(run).end()
