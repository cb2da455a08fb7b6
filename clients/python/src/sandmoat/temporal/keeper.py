"""The child workflow that keeps a task's run.

Temporal runs no code in a workflow that has timed out or was terminated, but it does cancel that workflow's children.
So a child makes the run, and ends it when it is cancelled.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from .activities import Activities
from .messages import compact

T = TypeVar("T")

NEWS_SIGNAL = "sandmoat.run"
MAX_WAIT_FOR_ROOM = 23 * 3600
RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30))
# Idempotency keys last for 24 hours, so no activity that acts may be tried for longer.
ACTING: dict[str, Any] = {
    "schedule_to_close_timeout": timedelta(hours=23),
    "heartbeat_timeout": timedelta(seconds=10),
    "retry_policy": RETRIES,
}
REPEATABLE: dict[str, Any] = ACTING | {"schedule_to_close_timeout": timedelta(hours=49)}
# The workflow waits for room itself. Only then does it know that no run exists, and that it may stop at once.
CREATING: dict[str, Any] = ACTING | {"retry_policy": replace(RETRIES, non_retryable_error_types=["over_quota"])}


async def despite_cancellation(work: Awaitable[T]) -> T:
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(task)
    return task.result()


# Temporal's sandbox would import httpx anew for each run. This module does no I/O and reads no clock.
@workflow.defn(name="sandmoat.run", sandboxed=False)
class RunWorkflow:
    """The child of a `TaskWorkflow`. It tells its parent of the run, or of why there is none yet."""

    @workflow.run
    async def run(self, options: dict[str, Any], waited: float) -> None:
        while True:
            creation = workflow.start_activity_method(Activities.create, compact(options), **CREATING)
            try:
                await self._tell_parent(await asyncio.shield(creation), None)
                await workflow.wait_condition(lambda: False)
            except ActivityError as error:
                cause = error.cause
                is_full = isinstance(cause, ApplicationError) and cause.type == "over_quota" and not cause.non_retryable
                if not is_full or waited >= MAX_WAIT_FOR_ROOM:
                    raise
                await self._tell_parent(None, str(cause))
            except asyncio.CancelledError:
                return await despite_cancellation(self._end(creation))
            await asyncio.sleep(pause := min(1 + waited / 2, 30))
            waited += pause
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[compact(options), waited])

    async def _tell_parent(self, run: str | None, waiting: str | None) -> None:
        """A parent that has closed takes no signal. That counts as the cancellation which is on its way."""
        parent = workflow.info().parent
        if parent is None:
            raise asyncio.CancelledError
        handle = workflow.get_external_workflow_handle(parent.workflow_id, run_id=parent.run_id)
        try:
            # Temporal's SDK drops a cancellation that comes while it waits for a signal's delivery.
            await asyncio.shield(handle.signal(NEWS_SIGNAL, args=[run, waiting]))
        except ApplicationError:
            raise asyncio.CancelledError from None

    async def _end(self, creation: Awaitable[str]) -> None:
        try:
            run = await creation
        except ActivityError:
            return  # The server cleans up after a create that fails.
        await workflow.execute_activity_method(Activities.end, run, **REPEATABLE)
