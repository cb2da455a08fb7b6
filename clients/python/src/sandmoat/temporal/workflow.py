import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError, is_cancelled_exception

from .activities import DEADLINE, Activities
from .keeper import ACTING, NEWS_SIGNAL, REPEATABLE, RunWorkflow, despite_cancellation
from .messages import Answer, Exec, Executed, Prompt, Status, Task, compact, parse

MAX_PROMPTS = 200
MAX_SCRIPTS = 10
MAX_LINGER = 48 * 3600
MAX_PROMPT_BYTES = 1 << 20
MAX_SCRIPT_BYTES = (1 << 17) - 1
MAX_MESSAGE_BYTES = 4096


def check_text(what: str, text: Any, limit: int) -> None:
    """Refuses at once what the server or Temporal would refuse only once the run is at work."""
    if not isinstance(text, str) or "\0" in text or len(text.encode(errors="replace")) > limit:
        raise ValueError(f"{what} must be text of up to {limit} bytes")
    try:
        compact({"text": text})
    except ValueError as error:
        raise ValueError(f"{what} cannot be sent: {error}") from None


def check_prompt(text: Any) -> None:
    check_text("a prompt", text, MAX_PROMPT_BYTES)
    if not text.strip():
        raise ValueError("a prompt must not be empty")


def run_ended(message: str) -> ApplicationError:
    return ApplicationError(message, type="run_ended", non_retryable=True)


# Temporal's sandbox would import httpx anew for each run. This module does no I/O and reads no clock.
@workflow.defn(name="sandmoat.task", sandboxed=False)
class TaskWorkflow:
    """One task in one run, which is ended however the workflow ends. Register `RunWorkflow` beside it."""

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
            check_prompt(task.prompt)
            for script in task.before + task.after:
                check_text("a script", script, MAX_SCRIPT_BYTES)
            options = compact(task.run)
        except ValueError as error:
            raise ApplicationError(str(error), type="invalid_request", non_retryable=True) from None
        keeper = await workflow.start_child_workflow(
            RunWorkflow.run,
            args=[options, 0],
            id=f"sandmoat.run/{workflow.info().run_id}",
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        )
        try:
            await workflow.wait_condition(lambda: self._status.run is not None or keeper.done())
            if self._status.run is None:
                raise run_ended("the wait for a run was cancelled")  # If it failed, `_tear_down` raises the cause.
            await self._work(self._status.run, task)
        except (Exception, asyncio.CancelledError):
            await self._tear_down(keeper)
            raise
        await self._tear_down(keeper)
        return self._status

    async def _tear_down(self, keeper: asyncio.Task[None]) -> None:
        """Not in a `finally`, which also runs when a worker drops the workflow from its cache."""
        self._closed = True
        keeper.cancel()
        await despite_cancellation(workflow.wait_condition(lambda: keeper.done() and workflow.all_handlers_finished()))
        error = None if keeper.cancelled() else keeper.exception()
        if isinstance(error, ChildWorkflowError) and not is_cancelled_exception(error):
            raise error.cause or error

    async def _work(self, run: str, task: Task) -> None:
        for script in task.before:
            done = await self._shell(run, script)
            if done.timed_out:
                raise run_ended(DEADLINE)
            if done.exit_code != 0:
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
            self._status.after.append(done := await self._shell(run, script))
            if done.timed_out:
                raise run_ended(DEADLINE)

    async def _shell(self, run: str, script: str) -> Executed:
        """A script has no time limit but the run's deadline."""
        return await workflow.execute_activity_method(
            Activities.exec, compact(Exec(run, ["sh", "-c", script])), **ACTING
        )

    async def _turn(self, prompt: Prompt) -> None:
        status = self._status
        status.last = await workflow.execute_activity_method(Activities.prompt, compact(prompt), **ACTING)
        while status.last.status == "running":
            status.last = await workflow.execute_activity_method(Activities.follow, status.last, **REPEATABLE)
        status.turns.append(status.last.status)
        if status.last.run_ended:
            raise run_ended(status.last.error or "")

    def _note(self, problem: str) -> None:
        self._status.problems = [*self._status.problems[-19:], problem[:500]]

    @workflow.signal
    def prompt(self, text: Any = None) -> None:
        """Queues a further prompt."""
        try:
            check_prompt(text)
        except ValueError as error:
            self._note(str(error))
            return
        if self._finishing or self._closed or self._taken == MAX_PROMPTS:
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
            answer = parse(Answer, answer)
            check_text("an answer's `message`", answer.message, MAX_MESSAGE_BYTES)
            await workflow.execute_activity_method(
                Activities.answer, args=[self._status.run, compact(answer)], **ACTING
            )
        except ValueError as error:
            self._note(str(error))
        except ActivityError as error:
            self._note(str(error.cause))

    @workflow.signal
    def finish(self) -> None:
        """Takes no further prompt, and ends once those that are queued are done."""
        self._finishing = True

    @workflow.signal(name=NEWS_SIGNAL)
    def _hear_from_keeper(self, run: str | None, waiting: str | None) -> None:
        if self._status.run is None:
            self._status.run, self._status.waiting = run, waiting

    @workflow.query
    def status(self) -> Status:
        return self._status
