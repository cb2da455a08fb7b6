import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from .activities import Activities
from .messages import Answer, Exec, Executed, Prompt, Status, Task, parse

MAX_PROMPTS = 200
MAX_SCRIPTS = 10
MAX_LINGER = 48 * 3600
# Idempotency keys last for 24 hours, so no activity that acts may be tried for longer.
ACTING: dict[str, Any] = {
    "schedule_to_close_timeout": timedelta(hours=23),
    "heartbeat_timeout": timedelta(seconds=10),
    "retry_policy": RetryPolicy(maximum_interval=timedelta(seconds=30)),
}
REPEATABLE: dict[str, Any] = ACTING | {"schedule_to_close_timeout": timedelta(hours=49)}


# Temporal's sandbox would import httpx anew for each run. This module does no I/O and reads no clock.
@workflow.defn(name="sandmoat.task", sandboxed=False)
class TaskWorkflow:
    """One task in one run, which is ended however the workflow ends, short of its termination."""

    def __init__(self) -> None:
        self._status = Status()
        self._prompts: list[str] = []
        self._taken = 1
        self._finishing = False
        self._closed = False

    @workflow.run
    async def run(self, task: Any) -> Status:
        """Takes a `Task`."""
        try:
            task = parse(Task, task)
            if max(len(task.before), len(task.after)) > MAX_SCRIPTS or not 0 <= task.linger <= MAX_LINGER:
                raise ValueError(f"a task may have {MAX_SCRIPTS} scripts before and after, and linger for 48 hours")
        except ValueError as error:
            raise ApplicationError(str(error), type="invalid_request", non_retryable=True) from None
        creation = workflow.start_activity_method(Activities.create, task.run, **ACTING)
        try:
            self._status.run = await asyncio.shield(creation)
            await self._work(self._status.run, task)
        except (Exception, asyncio.CancelledError):
            await self._tear_down(creation)
            raise
        await self._tear_down(creation)
        return self._status

    async def _tear_down(self, creation: asyncio.Task[str]) -> None:
        """Not in a `finally`, which also runs when a worker drops the workflow from its cache."""

        async def end() -> None:
            with suppress(ActivityError):  # The server cleans up after a create that fails.
                await creation
            if not creation.exception():
                await workflow.execute_activity_method(Activities.end, creation.result(), **REPEATABLE)
            await workflow.wait_condition(workflow.all_handlers_finished)

        self._closed = True
        ending = asyncio.create_task(end())
        while not ending.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(ending)

    async def _work(self, run: str, task: Task) -> None:
        for script in task.before:
            if (done := await self._shell(run, script)).exit_code != 0:
                message = f"a script of `before` exited with status {done.exit_code}"
                raise ApplicationError(message, done, type="command_failed", non_retryable=True)
        self._prompts.insert(0, task.prompt)
        while self._prompts:
            await self._turn(Prompt(run, self._prompts.pop(0)))
            if task.linger:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: bool(self._prompts) or self._finishing, timeout=task.linger)
        self._finishing = True
        for script in task.after:
            self._status.after.append(await self._shell(run, script))

    async def _shell(self, run: str, script: str) -> Executed:
        return await workflow.execute_activity_method(Activities.exec, Exec(run, ["sh", "-c", script]), **ACTING)

    async def _turn(self, prompt: Prompt) -> None:
        status = self._status
        status.last = await workflow.execute_activity_method(Activities.prompt, prompt, **ACTING)
        while status.last.status == "running":
            status.last = await workflow.execute_activity_method(Activities.follow, status.last, **REPEATABLE)
        status.turns.append(status.last.status)

    def _note(self, problem: str) -> None:
        self._status.problems = [*self._status.problems[-19:], problem[:500]]

    @workflow.signal
    def prompt(self, text: Any = None) -> None:
        """Queues a further prompt."""
        if (
            not isinstance(text, str)
            or not text.strip()
            or "\0" in text
            or len(text.encode(errors="replace")) > 1 << 20
        ):
            self._note("a prompt must be text of up to 1 MiB, and not empty")
        elif self._finishing or self._closed or self._taken == MAX_PROMPTS:
            self._note(f"a prompt came after the task's end, or its {MAX_PROMPTS}th")
        else:
            self._taken += 1
            self._prompts.append(text)

    @workflow.signal
    async def answer(self, answer: Any = None) -> None:
        """Takes an `Answer` to an approval that `status` shows."""
        try:
            if self._status.run is None or self._closed:
                raise ValueError("an answer came while no run was at work")
            arguments = [self._status.run, parse(Answer, answer)]
            await workflow.execute_activity_method(Activities.answer, args=arguments, **ACTING)
        except ValueError as error:
            self._note(str(error))
        except ActivityError as error:
            self._note(str(error.cause))

    @workflow.signal
    def finish(self) -> None:
        """Takes no further prompt, and ends once those that are queued are done."""
        self._finishing = True

    @workflow.query
    def status(self) -> Status:
        return self._status
