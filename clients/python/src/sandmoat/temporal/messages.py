"""What goes through Temporal, and so stays in its history."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar, get_type_hints

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import value_to_type

from .._requests import as_json

T = TypeVar("T", "Task", "Answer")
# Temporal refuses a payload of 2 MiB, and the workflow that sends one is stuck for good.
MAX_PAYLOAD = 1_900_000


@dataclass
class Task:
    prompt: str
    run: dict[str, Any] = field(default_factory=dict)  # The body of POST /v1/runs.
    before: list[str] = field(default_factory=list)  # Shell scripts, each of which must succeed.
    after: list[str] = field(default_factory=list)  # Shell scripts, whose results are returned.
    linger: float = 0  # The seconds to wait for a further prompt after each turn.


@dataclass
class Answer:
    approval: str
    allow: bool
    message: str = ""


@dataclass
class Prompt:
    run: str
    text: str


@dataclass
class Exec:
    run: str
    argv: list[str]
    timeout: float | None = None


@dataclass
class Executed:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    limits_reached: list[str] = field(default_factory=list)
    unfinished: bool = False
    refused: list[str] = field(default_factory=list)


@dataclass
class Ask:
    approval: str
    tool: str
    input: str
    truncated: bool


@dataclass
class Progress:
    """A turn so far. It is over unless its status is "running"."""

    run: str
    turn: str
    status: str = "running"
    text: str = ""
    error: str | None = None
    truncated: bool = False
    approvals: list[Ask] = field(default_factory=list)
    seq: int = 0
    run_ended: bool = False  # The turn was cut short by the end of its run, which `error` explains.
    limits_reached: list[str] = field(default_factory=list)  # By the run, up to the end of this turn.


@dataclass
class Status:
    run: str | None = None
    turns: list[str] = field(default_factory=list)  # The status of each that is over.
    last: Progress | None = None
    after: list[Executed] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Why a signal had no effect.
    waiting: str | None = None  # Why there is no run yet.


def compact(message: Any) -> Any:
    """The message as a payload of JSON in UTF-8. Temporal's own conversion takes up to 12 bytes for a character."""
    data = as_json(message if isinstance(message, dict) else asdict(message))
    if len(data) > MAX_PAYLOAD:
        raise ValueError(f"it takes {len(data)} bytes as JSON, and Temporal's limit allows {MAX_PAYLOAD}")
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def parse(kind: type[T], value: Any) -> T:
    """Temporal's own conversion drops unknown keys, and after a wrong one tries again for ever."""
    name, names = kind.__name__.lower(), [one.name for one in fields(kind)]
    if not isinstance(value, dict) or not set(value) <= set(names):
        raise ValueError(f"the {name} must be an object with no other keys than {', '.join(names)}")
    for key, given in value.items():
        try:
            value_to_type(hint := get_type_hints(kind)[key], given)
            if isinstance(given, str) != (hint is str):
                raise TypeError
        except (TypeError, ValueError):
            raise ValueError(f"the {name}'s `{key}` has the wrong type") from None
    try:
        return kind(**value)
    except TypeError as error:
        raise ValueError(f"the {name} is incomplete: {str(error).split(') ')[-1]}") from None
