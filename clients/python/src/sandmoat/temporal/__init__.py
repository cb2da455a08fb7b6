"""Activities and a workflow for Temporal. They need this package's `temporal` extra."""

from .activities import Activities
from .messages import Answer, Ask, Exec, Executed, Progress, Prompt, Status, Task
from .workflow import TaskWorkflow

__all__ = ["Activities", "Answer", "Ask", "Exec", "Executed", "Progress", "Prompt", "Status", "Task", "TaskWorkflow"]
