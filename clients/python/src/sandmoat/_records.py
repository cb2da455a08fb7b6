"""What the API answers with. Members that a later server adds are ignored."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Self
from urllib.parse import unquote


@dataclass(frozen=True)
class Record:
    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        def member(name: str, kind: object) -> Any:
            is_time = kind in (datetime, datetime | None) and value[name] is not None
            return datetime.fromisoformat(value[name]) if is_time else value[name]

        known = ((one, one.name.rstrip("_")) for one in fields(cls))  # A keyword, such as `from`, gets an underscore.
        return cls(**{one.name: member(name, one.type) for one, name in known if name in value})


@dataclass(frozen=True)
class RunInfo(Record):
    id: str
    project: str
    state: str
    source: str
    task: str | None
    agent: str | None
    template: str
    harness: str
    identity: str
    labels: dict[str, str]
    env: list[str]
    allow: list[dict[str, Any]]
    template_allow: list[dict[str, Any]]
    credentials: list[dict[str, Any]]
    model: str | None
    max_tokens: int | None
    drive: str
    connectors: list[str]
    search: bool
    services: list[str]
    tools: dict[str, str]
    template_tools: dict[str, str]
    limits: dict[str, Any]
    sandbox: dict[str, Any]
    usage: dict[str, Any]
    degraded: list[str]
    end_reason: str | None
    end_detail: str | None
    created_by: str
    created_at: datetime
    expires_at: datetime
    ended_at: datetime | None
    grants: dict[str, dict[str, Any]] = field(default_factory=dict)
    from_: str | None = None
    save: str | None = None
    snapshot: str | None = None
    save_error: str | None = None
    image: str | None = None
    outcome: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot(Record):
    id: str
    name: str | None
    project: str
    run: str | None
    template: str | None
    image: str | None
    size: int
    files: int
    data_size: int
    skipped: dict[str, Any]
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Aftermath(Record):
    """What else is known of a command that has exited."""

    limits_reached: list[str] = field(default_factory=list, hash=False)  # "memory" or "disk"
    refused: list[str] = field(default_factory=list, hash=False)  # Each "name:port" that the gateway refused meanwhile.
    left_running: list[str] = field(default_factory=list, hash=False)  # The names of the processes that it left behind.
    unfinished: bool = False  # One of them was still filtering its output, so the results may not be whole.

    def troubles(self) -> list[str]:
        """The reasons to doubt its results, even after the status 0."""
        found = [f"reached the run's `{limit}` limit" for limit in self.limits_reached]
        found += [f"was refused {host!r}" for host in self.refused]
        return found + [f"left {self.left_running!r} at work on its output"] * self.unfinished


@dataclass(frozen=True)
class ExecResult(Aftermath):
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    truncated: bool

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class ProcessInfo(Aftermath):
    id: str
    argv: list[str]
    running: bool
    exit_code: int | None
    signal: int | None
    timed_out: bool


@dataclass(frozen=True)
class CommandInfo(Record):
    """A command with the end of each of its streams. An offset above 0 counts the bytes before that are not kept."""

    id: str
    argv: list[str]
    running: bool
    exit_code: int | None
    timed_out: bool
    error: str | None
    started_at: datetime
    ended_at: datetime | None
    stdout: str
    stderr: str
    stdout_offset: int
    stderr_offset: int


@dataclass(frozen=True)
class FileInfo(Record):
    """A `name` that is not UTF-8 has surrogate escapes, as from `os.listdir`, and works in every call."""

    name: str
    type: str
    size: int
    modified: datetime

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        if "encoded_name" in value:
            value = value | {"name": unquote(value["encoded_name"], errors="surrogateescape")}
        return super().from_json(value)


@dataclass(frozen=True)
class Turn(Record):
    id: str
    run: str
    status: str
    prompt: str | None
    text: str | None
    error: str | None
    exit_code: int | None
    truncated: bool
    created_at: datetime | None
    started_at: datetime | None
    completed_at: datetime | None


@dataclass(frozen=True)
class Approval(Record):
    """A tool call that waits, or a connection to the `host` "name:port", which has no `turn`. `approval` is its id."""

    approval: str
    call: str
    tool: str
    input: str
    expires_at: datetime
    turn: str | None = None
    host: str | None = None


@dataclass(frozen=True)
class Event(Record):
    """With the `origin` "sandbox", `data` is the word of untrusted code."""

    seq: int
    time: datetime
    type: str
    project: str | None
    run: str | None
    turn: str | None
    actor: str
    origin: str
    data: dict[str, Any]
