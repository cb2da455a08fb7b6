"""The blocking counterpart of `_async/io.py`."""

from collections.abc import Callable
from contextlib import closing
from threading import Lock
from time import sleep
from typing import Annotated, ParamSpec, TypeVar

from httpx import HTTPTransport as Transport

__all__ = ["Answer", "Lock", "Transport", "closing", "offload", "settle", "sleep", "to_the_end"]

P = ParamSpec("P")
T = TypeVar("T")
Answer = Annotated[T, "never awaitable"]


def settle(answer: T) -> T:
    return answer


def offload(work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
    return work(*arguments, **named)


def to_the_end(work: Callable[[], object]) -> None:
    work()
