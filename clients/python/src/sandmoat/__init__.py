"""The client of a sandmoat server.

with Sandmoat() as client, client.run() as run:
    print(run.exec("python3 -c 'print(6 * 7)'").stdout)
"""

from ._async.client import AsyncSandmoat
from ._async.process import AsyncProcess
from ._async.run import AsyncRun
from ._errors import ApiError, CommandFailed, IncompleteCopy, SandmoatError, SkippedFilesWarning, Unreachable
from ._records import Approval, CommandInfo, Event, ExecResult, FileInfo, ProcessInfo, RunInfo, Snapshot, Turn
from ._requests import CommandOptions, Credential, Limits, Rule, RunOptions
from ._sync.client import Sandmoat
from ._sync.process import Process
from ._sync.run import Run

__all__ = [
    "ApiError",
    "Approval",
    "AsyncProcess",
    "AsyncRun",
    "AsyncSandmoat",
    "CommandFailed",
    "CommandInfo",
    "CommandOptions",
    "Credential",
    "Event",
    "ExecResult",
    "FileInfo",
    "IncompleteCopy",
    "Limits",
    "Process",
    "ProcessInfo",
    "Rule",
    "Run",
    "RunInfo",
    "RunOptions",
    "Sandmoat",
    "SandmoatError",
    "SkippedFilesWarning",
    "Snapshot",
    "Turn",
    "Unreachable",
]
