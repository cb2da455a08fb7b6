"""The parts of requests. Sizes and durations are numbers of bytes and seconds, or text such as "256MiB" and "90s"."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NotRequired, TypedDict
from urllib.parse import quote

# Text is a script for `sh -c`. Give a list wherever a part of it is somebody else's.
Command = str | Sequence[str]
HOME = "/home/agent"


class Limits(TypedDict, total=False):
    cpu: float | str
    memory: int | str
    disk: int | str
    pids: int
    deadline: float | str


class Rule(TypedDict):
    host: str
    methods: NotRequired[Sequence[str]]
    paths: NotRequired[Sequence[str]]


class Credential(TypedDict):
    """A secret for one run, which the gateway adds to its requests for `hosts`."""

    name: str
    hosts: Sequence[str | Rule]
    value: str
    header: NotRequired[str]
    prefix: NotRequired[str]
    username: NotRequired[str]
    plain_http: NotRequired[bool]


class RunOptions(TypedDict, total=False):
    project: str
    template: str
    harness: str
    task: str
    agent: str
    labels: dict[str, str]
    env: dict[str, str]
    limits: Limits
    allow: Sequence[str | Rule]
    ask_hosts: bool
    credentials: Sequence[str | Credential]
    model: str
    max_tokens: int
    drive: str
    connectors: Sequence[str]
    search: bool
    services: Sequence[str]
    grants: dict[str, dict[str, bool | int | str | Sequence[str]]]
    tools: dict[str, Literal["allow", "ask", "deny"]]
    from_: str  # The API's `from`, which is a keyword in Python.
    save: str


class CommandOptions(TypedDict, total=False):
    env: dict[str, str]
    cwd: str
    timeout: float | str


def new_run(options: RunOptions) -> dict[str, Any]:
    return {name.rstrip("_"): value for name, value in options.items() if name != "ask_hosts" or value}


def launch(command: Command, options: CommandOptions) -> dict[str, Any]:
    return {"argv": ["sh", "-c", command] if isinstance(command, str) else list(command), **options}


def as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(data)


def as_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    with suppress(UnicodeEncodeError):  # That error holds the whole text, with the values of any `env`.
        return text.encode()
    raise ValueError("the request has text that is not valid Unicode")


def segment(name: str) -> str:
    # httpx resolves dots, so they could lead a call to another route.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} cannot be an id, or a part of a path")
    return quote(name, safe="", errors="surrogateescape")


def sandbox_path(path: str) -> str:
    """The one spelling of a path: from /workspace if it lies there, and otherwise absolute. `~` is the home folder."""
    if path.partition("/")[0] == "~":
        path = HOME + path[1:]
    names = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in names:
        raise ValueError(f"{path!r} must not hold '..'")
    if path.startswith("/") and names[:1] != ["workspace"]:
        return "/" + "/".join(names)
    return "/".join(names[1:] if path.startswith("/") else names)


def path_in_url(path: str) -> str:
    """An absolute path starts with an encoded slash, since a proxy may merge two slashes into one."""
    path = sandbox_path(path)
    return "%2F" * path.startswith("/") + "/".join(segment(name) for name in path.split("/") if name)
