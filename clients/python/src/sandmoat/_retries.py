"""Decides whether a call that failed is tried again, and when."""

import random
import ssl
import time

import httpx

from ._errors import ApiError, Unreachable, is_temporary


class Interrupted(Exception):
    """An answer stopped early, although the connection reported no error."""


Failure = httpx.TransportError | ssl.SSLError | Interrupted | ApiError
FAILURES = (httpx.TransportError, ssl.SSLError, Interrupted, ApiError)
# A try that lasted for this many seconds was cut while it was at work, and not turned away.
LONG_TRY = 0.5


class Retries:
    """The time that one call may still spend on failing."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._spent = 0.0
        self._try_began = time.monotonic()
        self.count = 0

    def reset(self) -> None:
        """The call has made progress, so it gets its whole time again."""
        self._spent = 0
        self._try_began = time.monotonic()

    def excuse_try(self) -> None:
        """The time that the last try took does not count."""
        self._try_began = time.monotonic()

    def was_cut_late(self, error: Failure) -> bool:
        """Whether something on the way ended a try that had been open for a while, as an idle timeout does."""
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return False
        if isinstance(error, ApiError) and not error.from_proxy:
            return False
        return self._seconds > 0 and time.monotonic() - self._try_began >= LONG_TRY

    def pause_after(self, error: Failure) -> float:
        """Raises the error if it would only come again, or the time is up."""
        now = time.monotonic()
        if self._spent > 0:  # The time runs from the first failure.
            self._spent += now - self._try_began
        left = self._seconds - self._spent
        pause = min(0.05 + self._spent / 2, 2) * random.uniform(0.5, 1)
        if isinstance(error, ApiError):
            if left <= 0 or not is_temporary(error):
                raise error
            pause = max(pause, error.retry_after or 0)
        elif left <= 0 or isinstance(error, httpx.LocalProtocolError) or "CERTIFICATE" in str(error):
            raise Unreachable(f"cannot reach the server: {str(error) or type(error).__name__}") from error
        pause = min(pause, left)
        self.count += 1
        self._spent += pause
        self._try_began = now + pause
        return pause
