"""The blocking counterpart of `_async/io.py`."""

from collections.abc import Callable
from contextlib import closing
from queue import SimpleQueue
from threading import Lock, Thread
from time import sleep
from typing import Annotated, ParamSpec, TypeVar

from httpx import HTTPTransport as Transport

__all__ = ["Answer", "Lock", "Transport", "closing", "offload", "settle", "sleep", "to_the_end", "together"]

P = ParamSpec("P")
T = TypeVar("T")
Answer = Annotated[T, "never awaitable"]


def settle(answer: T) -> T:
    return answer


def offload(work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
    return work(*arguments, **named)


def together(*works: Callable[[], object]) -> None:
    """Does them side by side. The first failure is raised at once, and the caller must then make the others end."""
    endings: SimpleQueue[BaseException | None] = SimpleQueue()

    def do(work: Callable[[], object]) -> None:
        try:
            work()
            endings.put(None)
        except BaseException as error:
            endings.put(error)

    for work in works:
        Thread(target=do, args=[work], daemon=True).start()
    for _ in works:
        if (error := endings.get()) is not None:
            raise error


def to_the_end(work: Callable[[], object]) -> None:
    work()
