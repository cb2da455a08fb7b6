"""Activities and workflows for Temporal. They need this package's `temporal` extra."""

from .activities import Activities
from .keeper import RunWorkflow
from .messages import Answer, Ask, Exec, Executed, Progress, Prompt, Status, Task
from .workflow import TaskWorkflow

__all__ = [
    "Activities",
    "Answer",
    "Ask",
    "Exec",
    "Executed",
    "Progress",
    "Prompt",
    "RunWorkflow",
    "Status",
    "Task",
    "TaskWorkflow",
]
