"""`run` names a limit that was reached, even if the command then succeeded."""

FORK_UNTIL_REFUSED = """
import os, signal
children = []
try:
    for _ in range(64):
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    pass
for child in children:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""


def test_a_command_that_succeeds_after_the_process_limit_is_told_of_it_once(sandmoat):
    result = sandmoat.python(FORK_UNTIL_REFUSED, "--pids", "16")
    assert result.err == "sandmoat: the run reached its limit of 16 processes and threads; raise it with --pids\n"
