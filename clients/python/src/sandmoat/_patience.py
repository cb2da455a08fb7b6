import random
import time

import httpx

from ._errors import ApiError, Unreachable


class Patience:
    """Decides whether a call that failed is tried again, and when."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: float | None = None

    def progress(self) -> None:
        self._since = None

    def pause_after(self, error: httpx.TransportError | ApiError) -> float:
        """Raises the error if it would only come again, or the time is up."""
        now = time.monotonic()
        self._since = now if self._since is None else self._since
        waited = now - self._since
        if isinstance(error, ApiError):
            if error.code != "unavailable" or error.run or waited >= self._seconds:
                raise error
        elif waited >= self._seconds or isinstance(error, httpx.LocalProtocolError) or "CERTIFICATE" in str(error):
            raise Unreachable(f"cannot reach the server: {str(error) or type(error).__name__}") from error
        return min(0.05 + waited, 2) * random.uniform(0.5, 1)
