"""Runs cannot ask for more memory than there is, and cannot take the host's together. test_vm.py has cgroup v2."""

import os
import re
import tempfile
from pathlib import Path

import pytest
from support import SANITIZED, MiB, Server, eventually, proc

BOX = 400 * MiB  # The host keeps 128MiB of it.


@pytest.fixture
def box(sandmoat):
    """A small cgroup beneath this process's own, which stands for a small machine."""
    own = re.search(r":memory:(.*)", proc("self", "cgroup"))
    if not own or SANITIZED:
        pytest.skip("it needs cgroup v1, and a host of the usual size")
    parent = Path("/sys/fs/cgroup/memory" + own[1])
    if not os.access(parent, os.W_OK):
        parent /= f"sandmoat-{os.geteuid()}"
    folder = Path(tempfile.mkdtemp(prefix="small-", dir=parent))
    (folder / "memory.limit_in_bytes").write_text(str(BOX))
    yield folder
    sandmoat.close()
    assert [path for path in folder.iterdir() if path.is_dir()] == [], "the sandboxes' parent goes with the last one"
    folder.rmdir()


def inside(box):
    return ["sh", "-ec", f'echo $$ >{box}/cgroup.procs; exec "$@"', "sh"]


def test_more_memory_than_the_machine_has_is_refused(sandmoat):
    cause = r"`memory` can be at most \d+MiB here: (this machine has|the cgroup \S+ is limited to) \d+MiB"
    too_much = f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGESIZE') // MiB + 1}MiB"
    assert re.search(cause, sandmoat.fails("run", "--memory", too_much, "--", "true"))
    assert sandmoat.json("ls")["items"] == []

    server = sandmoat.serve()
    run = server.create(limits={"memory": "64MiB"})
    assert re.search(cause, run.request("PATCH", body={"limits": {"memory": too_much}}, status=422).json["detail"])
    assert run.get()["limits"]["memory"] == 64 * MiB
    server.post("/v1/projects", {"id": "red", "ceiling": {"limits": {"memory": too_much}}})
    assert server.create(project="red").sh("echo a ceiling may be higher") == "a ceiling may be higher\n"
    server.stop()

    sandmoat.configure(f'templates.large.memory = "{too_much}"')
    assert re.search(cause, sandmoat.fails("run", "--template", "large", "--", "true"))
    assert re.search("`templates.large`.*" + cause, sandmoat("config", "check").err)
    sandmoat.sh("true")


def test_the_limit_of_the_hosts_own_cgroup_counts(sandmoat, box):
    refusal = sandmoat.fails("run", "--memory", "300MiB", "--", "true", prefix=inside(box))
    assert f"at most 260MiB here: the cgroup {box} is limited to 400MiB" in refusal
    sandmoat.sh("true", prefix=inside(box))
    assert sandmoat.json("ls")["items"][0]["limits"]["memory"] == 260 * MiB, "the default is lowered"
    sandmoat.configure('plugin.local-runtime.reserved_memory = "64MiB"')
    sandmoat.sh("true", "--memory", "300MiB", prefix=inside(box))


def test_runs_that_together_pass_the_machine_leave_the_host_its_memory(sandmoat, box):
    def allocate(size, memory):
        code = f"b'x' * ({size} << 20)"
        return sandmoat.python(code, "--memory", memory, prefix=inside(box), status=137).err

    server = Server(sandmoat, [], prefix=inside(box))
    runs = [server.create(limits={"memory": "250MiB"}) for _ in range(3)]
    assert "memory limit of 64MiB" in allocate(100, "64MiB")
    for run in runs:
        run.sh("head -c 70M /dev/zero >file")

    said = allocate(200, "250MiB")  # By another host.
    assert "together ran out of memory" in said and "--memory" not in said
    assert runs[0].exec("python3 -c \"b'x' * (150 << 20)\"")["exit_code"] == 137
    assert [run.get()["usage"]["limits_reached"] for run in runs] == [["machine_memory"], [], []]
    assert int((box / "memory.max_usage_in_bytes").read_text()) < BOX
    assert [run.sh("wc -c <file") for run in runs] == [f"{70 * MiB}\n"] * 3
    server.stop()


def test_hosts_that_make_and_remove_the_shared_parent_at_once_all_get_its_limit(sandmoat, box):
    loop = ["sh", "-ec", 'for i in $(seq 12); do "$@"; done', "sh"]
    hosts = [sandmoat.start("run", "--", "true", prefix=inside(box) + loop) for _ in range(2)]
    assert [(host.communicate(timeout=120)[1], host.returncode) for host in hosts] == [(b"", 0)] * 2

    killed = sandmoat.start("run", "--", "sh", "-c", "echo; sleep 600", prefix=inside(box))
    killed.stdout.readline()
    assert (box / f"sandmoat-sandboxes-{os.geteuid()}/memory.limit_in_bytes").read_text() == f"{272 * MiB}\n"
    killed.kill()
    killed.wait()
    sandmoat("ls")


def test_what_a_killed_host_left_outside_the_shared_parent_is_cleared(sandmoat, box):
    """Release 0.1.0 made a sandbox's cgroup right beneath its own."""
    sandmoat.sh("true")
    (left := box / "sandmoat-run-earlier").mkdir()
    (sandmoat.state / "sandboxes/run-earlier").write_text(f"{left}\n")
    sandmoat("ls")
    eventually(lambda: not left.exists())
