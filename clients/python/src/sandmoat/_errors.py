import logging
import time
from collections.abc import Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from itertools import islice
from pathlib import Path

import httpx

MAX_NAMED = 20


class SandmoatError(Exception):
    """The base of this package's errors."""


class Unreachable(SandmoatError):
    """The server gave no answer for as long as the client kept trying. The call may have taken effect."""


class ApiError(SandmoatError):
    """The server refused. `code` is stable, and a create that failed names its `run`."""

    from_proxy = False  # Something in front of the server answered in its place.
    retry_after: float | None = None  # The seconds after which the call is worth repeating, if they are known.

    def __init__(self, status: int, code: str, detail: str, run: str | None = None) -> None:
        super().__init__(status, code, detail, run)
        self.status, self.code, self.detail, self.run = status, code, detail, run

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class CommandFailed(SandmoatError):
    """A command that had to succeed did not."""

    def __init__(self, exit_code: int, timed_out: bool, stderr: str = "", troubles: Sequence[str] = ()) -> None:
        super().__init__(exit_code, timed_out, stderr, troubles)
        self.exit_code, self.timed_out, self.stderr, self.troubles = exit_code, timed_out, stderr, troubles

    def __str__(self) -> str:
        cause = "passed its time limit" if self.timed_out else f"exited with status {self.exit_code}"
        return (
            "the command "
            + " and ".join([*self.troubles, cause])
            + (f": {self.stderr[-500:]!r}" if self.stderr else "")
        )


class IncompleteCopy(SandmoatError):
    """Some files could not be copied out. `skipped` maps each to the reason, and `files` has all that were copied.

    With `retryable`, a write failed on this machine, and the run still has the file.
    """

    def __init__(self, skipped: dict[str, str], files: list[Path] | dict[str, bytes], retryable: bool = False) -> None:
        super().__init__(skipped, files, retryable)
        self.skipped, self.files, self.retryable = skipped, files, retryable

    def __str__(self) -> str:
        return f"could not copy {name_files(self.skipped)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class SkippedFilesWarning(UserWarning):
    """A copy left something out by design, such as a link or a secret. `skipped` maps each path to the reason."""

    def __init__(self, skipped: dict[str, str]) -> None:
        super().__init__(skipped)
        self.skipped = skipped

    def __str__(self) -> str:
        return f"not copied: {name_files(self.skipped)}"


def name_files(reasons: Mapping[str, str]) -> str:
    """The sandbox chooses these names and reasons, so their control characters are escaped."""
    named = [f"{path!r} ({repr(reason)[1:-1]})" for path, reason in islice(reasons.items(), MAX_NAMED)]
    return ", ".join(named) + (f" and {len(reasons) - MAX_NAMED} more" if len(reasons) > MAX_NAMED else "")


def seconds_to_wait(response: httpx.Response) -> float | None:
    value = response.headers.get("retry-after", "")
    if value.isascii() and value.isdigit():
        return float(value)
    date = parsedate_tz(value)
    return None if date is None else max(mktime_tz(date) - time.time(), 0)


def error_in(response: httpx.Response, is_repeat: bool) -> ApiError:
    status = response.status_code
    try:
        problem = response.json()
        error = ApiError(status, problem["code"], problem["detail"], problem.get("run"))
    except (ValueError, KeyError, TypeError):
        was_cut = response.headers.get("content-type", "").startswith("application/problem+json")
        code = "unavailable" if was_cut or status in (408, 429, 500) or status >= 502 else "unexpected_answer"
        error = ApiError(status, code, f"status {status} came from something that is not a sandmoat server")
        error.from_proxy = True
    error.retry_after = seconds_to_wait(response)
    # A refused POST may have met a limit that only its caller can lift. Any other call has met a busy server.
    if error.retry_after is None and status == 429 and (response.request.method != "POST" or is_repeat):
        error.retry_after = 0
    return error


def is_temporary(error: BaseException) -> bool:
    """Whether the same call may well succeed later."""
    if isinstance(error, ApiError):
        is_busy = error.code == "limit_reached" and error.retry_after is not None
        return (is_busy or error.code == "unavailable") and error.run is None
    return isinstance(error, Unreachable) or (isinstance(error, IncompleteCopy) and error.retryable)


def leaves_results_behind(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, kept a caller from results that another try could still get."""
    pending, seen = [error], set()
    while pending:
        one = pending.pop()
        # An interrupt or a cancellation is an order to stop, whatever came before it.
        if not isinstance(one, Exception) or id(one) in seen:
            continue
        seen.add(id(one))
        if is_temporary(one):
            return True
        pending += one.exceptions if isinstance(one, ExceptionGroup) else [one.__cause__ or one.__context__]
    return False


def report(error: BaseException, note: str) -> None:
    """Tells of a second problem while `error` is on its way up. Nobody may print that error, so it is logged too."""
    error.add_note(note)
    logging.getLogger("sandmoat").warning(note)
