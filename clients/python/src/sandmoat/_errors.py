import httpx


class SandmoatError(Exception):
    """The base of this package's errors."""


class Unreachable(SandmoatError):
    """The server gave no answer for as long as the client kept trying. The call may have taken effect."""


class ApiError(SandmoatError):
    """The server refused. `code` is stable, and a create that failed names its `run`."""

    def __init__(self, status: int, code: str, detail: str, run: str | None = None) -> None:
        super().__init__(status, code, detail, run)
        self.status, self.code, self.detail, self.run = status, code, detail, run

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class CommandFailed(SandmoatError):
    """A command that had to succeed did not."""

    def __init__(self, exit_code: int, timed_out: bool, stderr: str = "") -> None:
        super().__init__(exit_code, timed_out, stderr)
        self.exit_code, self.timed_out, self.stderr = exit_code, timed_out, stderr

    def __str__(self) -> str:
        cause = "passed its time limit" if self.timed_out else f"exited with status {self.exit_code}"
        return f"the command {cause}" + (f": {self.stderr[-500:]!r}" if self.stderr else "")


def error_in(response: httpx.Response) -> ApiError:
    status = response.status_code
    try:
        problem = response.json()
        return ApiError(status, problem["code"], problem["detail"], problem.get("run"))
    except (ValueError, KeyError, TypeError):
        code = "unavailable" if status in (502, 503, 504) else "unexpected_answer"
        return ApiError(status, code, f"status {status} came from something that is not a sandmoat server")
