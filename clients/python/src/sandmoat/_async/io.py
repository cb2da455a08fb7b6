"""All that differs between the two clients. The rest of `_sync` is generated from this folder."""

import asyncio
import inspect
from asyncio import Lock, sleep
from asyncio import to_thread as offload
from collections.abc import Awaitable, Callable
from contextlib import aclosing as closing
from typing import TypeAlias, TypeVar

from httpx import AsyncHTTPTransport as Transport

__all__ = ["Answer", "Lock", "Transport", "closing", "offload", "settle", "sleep", "to_the_end", "together"]

T = TypeVar("T")
Answer: TypeAlias = T | Awaitable[T]


async def settle(answer: Answer[T]) -> T:
    return await answer if inspect.isawaitable(answer) else answer


async def together(*works: Callable[[], Awaitable[object]]) -> None:
    """Does them side by side. The first failure is raised, and cancels the others."""
    tasks = [asyncio.ensure_future(work()) for work in works]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def to_the_end(work: Callable[[], Awaitable[object]]) -> None:
    """Holds a cancellation back until the work is done."""
    task = asyncio.ensure_future(work())
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from task.exception()
    task.result()
