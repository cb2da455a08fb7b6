"""A run sees its own limits where runtimes look for them, and nothing of other runs."""

import re

from support import MiB, cgroups_of, eventually

# Prints the limits on memory and CPU, under either version of cgroups.
LIMITS = """cd /sys/fs/cgroup
if [ -e memory.max ]; then cat memory.max cpu.max; else cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us; fi"""

CHURN = """
public class Churn {
  public static void main(String[] arguments) {
    byte[][] alive = new byte[400][];
    for (int i = 0; i < 10_000; i++) alive[i % alive.length] = new byte[100 << 10];
    System.out.println(Runtime.getRuntime().maxMemory() + " " + Runtime.getRuntime().availableProcessors());
  }
}
"""


def limits_in(run):
    """The memory in MiB, less the little that sandmoat's own processes may get on top, and the cores."""
    memory, quota = map(int, run.sh(LIMITS).split()[:2])
    return memory // (16 * MiB) * 16, quota / 100_000


def test_a_run_sees_its_limits_also_after_a_resize(server):
    run = server.create(limits={"memory": "128MiB", "cpu": 0.5})
    assert limits_in(run) == (128, 0.5)
    run.request("PATCH", body={"limits": {"memory": "256MiB", "cpu": 0.75}})
    eventually(lambda: limits_in(run) == (256, 0.75))


def test_a_run_can_change_none_of_its_limits_and_sees_no_other_cgroup(server):
    other, run = server.create(), server.create()
    assert run.sh("find /sys/fs/cgroup -writable") == ""
    assert run.exec("mkdir /sys/fs/cgroup/x || mkdir /sys/fs/cgroup/memory/x")["exit_code"] != 0
    assert run.sh("find /sys/fs/cgroup -mindepth 2 -type d") == ""
    seen = run.sh("find /sys/fs/cgroup; cat /proc/self/cgroup /proc/self/mountinfo")
    assert other.sandbox not in seen and "sandmoat-sandboxes" not in seen
    members = run.sh("cd /sys/fs/cgroup; cat cgroup.procs */cgroup.procs 2>/dev/null; echo $$").split()
    assert {int(pid) for pid in members} <= {0, 1, int(members[-1]), int(members[-1]) + 1}


def test_java_sizes_itself_by_the_run(sandmoat):
    result = sandmoat.sh("cat >Churn.java; java Churn.java", "--memory", "384MiB", "--cpu", "1", input=CHURN.encode())
    heap, processors = map(int, result.out.split())
    assert heap < 200 * MiB and processors == 1


def test_node_sizes_itself_by_the_run(sandmoat):
    heap = sandmoat.sh("node -p 'v8.getHeapStatistics().heap_size_limit'", "--memory", "512MiB").out
    assert int(heap) < 512 * MiB


def test_a_strict_umask_hides_neither_the_limits_nor_etc(sandmoat):
    assert re.match(r"\d+\n.*root:", sandmoat.sh(LIMITS + "; cat /etc/passwd", umask=0o077).out, re.DOTALL)


def test_a_pooled_sandbox_gives_way_until_it_is_claimed(sandmoat):
    server = sandmoat.serve("warm_pool = { enabled = true, size = 1 }")
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"])
    pooled = server.get("/v1/events?type=pool.state")["items"][0]["data"]["sandbox"]

    def weight():
        [file] = [
            file
            for folder in cgroups_of(pooled)
            for file in folder.iterdir()
            if file.name in ("cpu.weight", "cpu.shares")
        ]
        return int(file.read_text())

    waiting = weight()
    assert server.create().sandbox == pooled and (waiting, weight()) in [(12, 100), (128, 1024)]
