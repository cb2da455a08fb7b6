"""Each boundary, tried from inside by real processes."""

import errno
import json
import os
import platform
import re
import socket

import pytest
from support import (
    IS_ROOT,
    ON_NODE,
    SHORT_DEADLINE,
    MiB,
    cgroups_of,
    eventually,
    guest_of,
    proc,
    processes_of,
    with_mounts,
)

ATTEMPT = """
import ctypes, errno, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def attempt(action):
    try:
        result = action()
        return errno.errorcode[ctypes.get_errno()] if result == -1 else "worked"
    except OSError as error:
        return errno.errorcode.get(error.errno, type(error).__name__)
"""


def attempts(sandmoat, *expressions):
    """For each Python expression, the name of its errno in a sandbox, or "worked"."""
    return sandmoat.python(ATTEMPT + "".join(f"print(attempt(lambda: {e}))\n" for e in expressions)).out.split()


def test_runs_as_uid_1000_with_no_privilege(sandmoat):
    status = dict(line.split(":", 1) for line in sandmoat.sh("cat /proc/self/status").out.splitlines())
    assert status["Uid"].split() == status["Gid"].split() == ["1000"] * 4
    assert status["Groups"].split() == (["1000"] if ON_NODE else [])
    for capabilities in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
        assert int(status[capabilities], 16) == 0
    assert (status["NoNewPrivs"].strip(), status["Seccomp"].strip()) == ("1", "2")


def test_is_neither_root_nor_the_caller_on_the_host(run):
    run.spawn("sleep 60")
    pids = processes_of(run.sandbox)
    assert len(pids) >= 4
    for pid in pids:
        status = proc(pid, "status")
        assert not {0, os.getuid()} & set(map(int, re.search(r"Uid:(.*)", status)[1].split()))
        assert re.search(r"CapEff:\s0+\n", status)


def test_sees_no_file_of_the_host_but_its_programs(sandmoat):
    secret = sandmoat.home / "secret"
    secret.write_text("x")
    hidden = [
        secret,
        sandmoat.state,
        "/root",
        "/var/lib",
        "/var/log",
        "/run/user",
        "/sys/class",
        "/sys/firmware",
        "/opt",
        "/etc/shadow",
        "/etc/machine-id",
        "/etc/ssl/private",
    ]
    assert attempts(sandmoat, *(f"os.stat({str(path)!r})" for path in hidden)) == ["ENOENT"] * len(hidden)
    assert sandmoat.sh("ls -A /home /home/agent /tmp; cat /proc/cmdline").out.split() == [
        "/home:",
        "agent",
        "/home/agent:",
        "/tmp:",
    ]
    assert set(sandmoat.sh("ls /dev").out.split()) == set(
        ["fd", "full", "null", "ptmx", "pts", "random", "shm", "stderr", "stdin", "stdout", "tty", "urandom", "zero"]
    )  # noqa: SIM905


def test_gets_no_variable_or_descriptor_of_the_host(sandmoat):
    with open(os.devnull) as inherited:
        script = "cat /proc/*/environ /proc/*/cmdline 2>/dev/null; echo; exec ls /proc/self/fd"
        result = sandmoat.sh(
            script, "--env", "GIVEN=yes", env={"CLOUD_TOKEN": "hunter2"}, pass_fds=[inherited.fileno()]
        )
    assert "GIVEN=yes" in result.out
    assert "hunter2" not in result.out and str(sandmoat.home) not in result.out
    assert result.out.splitlines()[1:] == ["0", "1", "2", "3"]  # 3 is the folder that ls reads.


def test_sees_only_its_own_processes(sandmoat):
    others = "{int(name) for name in os.listdir('/proc') if name.isdigit()} - {os.getpid()}"
    assert sandmoat.python(f"import os; print({others})").out == "{1}\n"


def test_has_no_network(sandmoat):
    abstract = f"\0sandmoat-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(abstract)
        unix.listen()
        assert attempts(
            sandmoat,
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
            "socket.create_connection((s := socket.create_server(('127.0.0.1', 0))).getsockname())",
        ) == ["ECONNREFUSED", "ECONNREFUSED", "worked"]
    devices, routes = sandmoat.sh("tail -n +3 /proc/net/dev; echo --; tail -n +2 /proc/net/route").out.split("--\n")
    assert [line.split(":")[0].strip() for line in devices.splitlines()] == ["lo"]
    assert routes == ""
    assert sandmoat.sh("cat /etc/resolv.conf").out == "nameserver 127.0.0.53\n"


def test_cannot_reach_another_sandbox(server):
    first, second = server.create(), server.create()
    address = first.created["sandbox"]["address"]
    connect = f"python3 -c \"import socket; print(socket.socket().connect_ex(('{address}', 8000)))\""
    first.spawn("python3 -m http.server 8000")
    eventually(lambda: first.sh(connect) == "0\n")
    assert int(second.sh(connect)) == errno.ENETUNREACH


def test_only_the_volumes_are_writable(sandmoat):
    read_only = ["/usr", "/usr/bin", "/etc", "/etc/alternatives", "/dev", "/sys", "/.sandmoat"]
    assert attempts(sandmoat, *(f"open('{folder}/x', 'w')" for folder in read_only)) == ["EROFS"] * len(read_only)
    mounts = [line.split() for line in sandmoat.sh("cat /proc/mounts").out.splitlines()]
    writable = {m[1] for m in mounts if m[3].startswith("rw") and not re.fullmatch(r"/proc|/dev/(?!shm).*", m[1])}
    assert writable == {"/", "/dev/shm"}
    # The root is the volume, but only these folders in it are the sandbox's.
    found = sandmoat.sh("find / -xdev ! -type l '(' -writable -o -user agent ')' -prune -print").out
    assert set(found.split()) == {"/workspace", "/tmp", "/home/agent", "/var/tmp", "/run"}
    changes = ["os.chmod('/', 0o777)", "os.rename('/home', '/x')", "os.remove('/var/run')", "os.rmdir('/tmp')"]
    assert attempts(sandmoat, *changes) == ["EPERM", "EACCES", "EACCES", "EACCES"]
    assert all("nosuid" in m[3] for m in mounts)


def test_the_kernels_risky_doors_are_shut(sandmoat):
    keyctl, bpf, clone = {"x86_64": (250, 321, 56), "aarch64": (219, 280, 220)}[platform.machine()]
    expected = {
        "libc.unshare(0x10000000)": "EPERM",
        f"libc.syscall({clone}, 0x10000011, 0, 0, 0, 0)": "EPERM",
        "libc.syscall(435, 0, 0)": "ENOSYS",  # clone3
        "libc.syscall(425, 1, 0)": "ENOSYS",  # io_uring_setup
        f"libc.syscall({keyctl}, 0, -3, 0)": "EPERM",
        f"libc.syscall({bpf}, 0, 0, 0)": "EPERM",
        "libc.mount(b'none', b'/tmp', b'tmpfs', 0, None)": "EPERM",
        "libc.ioctl(0, ctypes.c_ulong(0x5412), b'x')": "EPERM",  # TIOCSTI
        "libc.ioctl(0, ctypes.c_ulong(0x100005412), b'x')": "EPERM",
        "socket.socket(socket.AF_VSOCK)": "EAFNOSUPPORT",
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)": "EAFNOSUPPORT",  # netfilter
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 0)": "worked",
        "os.setuid(0)": "EPERM" if ON_NODE else "EINVAL",
    }
    assert dict(zip(expected, attempts(sandmoat, *expected), strict=True)) == expected


def test_cannot_trace_starve_or_kill_the_guest(sandmoat):
    assert attempts(
        sandmoat,
        "libc.ptrace(16, 1, 0, 0)",
        "open('/proc/1/mem')",
        "os.listdir('/proc/1/fd')",
        "open('/proc/1/oom_score_adj', 'w')",
        "libc.prlimit(1, 7, bytes(16), None)",
        "[os.kill(1, number) for number in range(1, 65)]",
    ) == ["EPERM", "EACCES", "EACCES", "EACCES", "EPERM", "worked"]


def test_the_memory_limit_bites(sandmoat):
    sandmoat.python("b'x' * (32 << 20)", "--memory", "64MiB")
    result = sandmoat.python("b'x' * (80 << 20)", "--memory", "64MiB", status=137)
    assert "memory limit of 64MiB" in result.err and "--memory" in result.err


def test_a_run_outlives_a_command_that_ran_out_of_memory(server):
    run = server.create(limits={"memory": "32MiB", "disk": "32MiB"})
    assert run.exec("python3 -c \"b'x' * (200 << 20)\"")["exit_code"] == 137
    run.exec("cat /dev/zero >full")
    assert run.sh("rm full; echo alive") == "alive\n"
    assert "memory" in run.get()["usage"]["limits_reached"]


def test_the_process_limit_bites(sandmoat):
    code = """
import os, time
count = 1
try:
    while count < 100:
        if os.fork() == 0:
            time.sleep(60)
        count += 1
finally:
    print(count)
"""
    result = sandmoat.python(code, "--pids", "16", status=1)
    assert result.out == "16\n"
    assert "limit of 16 processes" in result.err and "--pids" in result.err


def test_the_guest_answers_when_no_process_can_start(server):
    run = server.create(limits={"pids": 4})
    sleepers = [run.spawn("exec sleep 60") for _ in range(4)]
    assert "`pids` limit" in run.post("/exec", {"argv": ["true"]}, status=429)["detail"]
    run.request("PUT", "/files/note", b"x")
    run.request("DELETE", sleepers[0])
    assert run.sh("exec cat note") == "x"


def test_the_disk_limit_covers_every_volume_together(sandmoat):
    script = "for f in /workspace /tmp ~ /dev/shm /var/tmp /run; do head -c 3M /dev/zero >$f/f && echo $f; done"
    result = sandmoat.sh(script, "--disk", "8MiB", status=1)
    assert result.out.split() == ["/workspace", "/tmp"]
    assert "No space left" in result.err and "disk of 8MiB" in result.err and "--disk" in result.err


def test_empty_files_are_limited_too(sandmoat):
    result = sandmoat.python("for i in range(100_000): open(str(i), 'w'); print(i)", "--disk", "16MiB", status=1)
    assert 2000 < int(result.out.split()[-1]) < 2048
    assert "--disk" in result.err


def test_the_cpu_limit_bites(sandmoat):
    code = """
import time
wall, cpu = time.monotonic(), time.process_time()
while time.monotonic() < wall + 2: pass
print(time.process_time() - cpu)
"""
    assert float(sandmoat.python(code, "--cpu", "0.2").out) < 0.6  # A busy machine can only lower it.


def test_the_deadline_bites_and_the_artifacts_still_come_back(sandmoat):
    script = "echo part >out/a; trap '' TERM; setsid sleep 600 & sleep 600"
    result = sandmoat.sh(script, "--deadline", SHORT_DEADLINE, "--out", "results", status=124)
    assert f"deadline of {SHORT_DEADLINE}" in result.err and "--deadline" in result.err
    assert (sandmoat.folder / "results/a").read_text() == "part\n"
    assert sandmoat.json("ls")["items"][0]["end_reason"] == "deadline"


def test_nothing_is_left_for_the_next_run_or_on_the_host(sandmoat):
    mounts = proc("self", "mountinfo")
    sandbox = sandmoat.sh("touch x /tmp/x ~/x /dev/shm/x; ipcmk -Q >/dev/null; setsid sleep 600 & uname -n").out.strip()
    assert processes_of(sandbox) == cgroups_of(sandbox) == []
    assert list(sandmoat.state.glob("sandboxes/*")) == []
    assert ON_NODE or proc("self", "mountinfo") == mounts  # The Pods of other tests come and go there.
    assert sandmoat.sh("find . /tmp ~ /dev/shm -mindepth 1; tail -n +2 /proc/sysvipc/msg").out == "./out\n"


def test_no_library_is_loaded_from_the_folder_that_results_come_to(sandmoat):
    sandmoat.sh("for name in libstdc++.so.6 libsqlite3.so.0; do echo planted >out/$name; done", "--out", ".")
    assert (sandmoat.folder / "libstdc++.so.6").read_text() == "planted\n"
    assert sandmoat.sh("echo ok").out == "ok\n"


def test_its_cgroups_lie_beneath_the_callers(run):
    def memberships(pid):
        return dict(line.split(":", 2)[1:] for line in proc(pid, "cgroup").splitlines())

    own, theirs = memberships("self"), memberships(guest_of(run.sandbox))
    host = memberships(run.server.process.pid)
    if re.search(r"/sandmoat-\w+\.scope/sandmoat-host$", host.get("", "")):  # Under systemd it asks for a scope.
        own = host
    assert theirs != own
    for controller, path in theirs.items():
        assert path.startswith(own[controller].removesuffix("/sandmoat-host"))


def test_limits_change_while_a_run_lives(server):
    run = server.create(limits={"memory": "64MiB"})
    allocate = "python3 -c \"b'x' * (100 << 20)\""
    assert run.exec(allocate)["exit_code"] == 137
    changed = run.request("PATCH", body={"limits": {"memory": "256MiB", "cpu": "500m"}}).json
    assert (changed["limits"]["memory"], changed["limits"]["cpu"]) == (256 * MiB, 0.5)
    assert run.exec(allocate)["exit_code"] == 0
    quotas = [
        file.read_text()
        for cgroup in cgroups_of(run.sandbox)
        for file in cgroup.glob("cpu.*")
        if file.name in ("cpu.max", "cpu.cfs_quota_us")
    ]
    assert [quota.split()[0] for quota in quotas] == ["50000"]

    holder = run.spawn("python3 -uc \"import time; x = b'x' * (100 << 20); print(); time.sleep(60)\"")
    eventually(lambda: run.get(holder)["stdout_bytes"])
    assert "using more memory" in run.request("PATCH", body={"limits": {"memory": "64MiB"}}, status=409).json["detail"]
    assert run.get(holder)["running"]
    assert run.get()["limits"]["memory"] == 256 * MiB


def test_without_a_cgroup_it_refuses_until_that_is_accepted(sandmoat):
    prefix, flags = with_mounts("mount -t tmpfs -o ro none /sys/fs/cgroup")
    message = sandmoat.fails("run", *flags, "--", "true", prefix=prefix)
    assert "--accept no-cgroup" in message and "scripts/run" in message
    assert "--accept no-cgroup" in sandmoat.fails("serve", *flags, prefix=prefix)
    assert not json.loads(sandmoat("doctor", "--json", *flags, prefix=prefix, status=125).out)["ok"]

    flags += ["--accept", "no-cgroup", "--memory", "64MiB", "--pids", "8"]
    assert "MemoryError" in sandmoat.python("b'x' * (80 << 20)", *flags, prefix=prefix, status=1).err
    assert "fork" in sandmoat.sh("for i in $(seq 20); do sleep 9 & done", *flags, prefix=prefix, status=2).err
    assert "no-cgroup" in sandmoat.json("ls")["items"][0]["degraded"]


def test_an_accepted_mode_is_used_only_where_it_is_needed(sandmoat):
    sandmoat.sh("true", "--accept", "no-cgroup", "--accept", "shared-uid")
    assert sandmoat.json("ls")["items"][0]["degraded"] == []


def test_without_ids_of_its_own_it_refuses(sandmoat):
    if IS_ROOT:
        sandmoat.configure("[plugin.local-runtime]\nfirst_id = 0")
        assert "`first_id`" in sandmoat.fails("run", "--accept", "shared-uid", "--", "true")
        return
    prefix = ["setpriv", "--no-new-privs"]
    assert "--accept shared-uid" in sandmoat.fails("run", "--", "true", prefix=prefix)
    assert sandmoat.sh("id -u", "--accept", "shared-uid", prefix=prefix).out == "1000\n"
    assert sandmoat.json("ls")["items"][0]["degraded"] == ["shared-uid"]


@pytest.mark.parametrize("script", ["mount -t tmpfs none /proc/sys", "mount --bind /dev/null /proc/kallsyms"])
def test_inside_a_container_that_masks_proc_it_says_so(sandmoat, script):
    prefix, flags = with_mounts(script)
    assert "/proc unmasked" in sandmoat.fails("run", *flags, "--", "true", prefix=prefix)
    assert list((sandmoat.state / "sandboxes").iterdir()) == []


@pytest.mark.parametrize(("disk", "limit"), [("1MiB", 1024), ("16MiB", 2048)])
def test_a_command_that_runs_out_of_files_is_told_of_that_limit(sandmoat, disk, limit):
    result = sandmoat.sh("seq 3000 | xargs touch 2>/dev/null; ls | wc -l; exit 1", "--disk", disk, status=1)
    assert f"disk of {disk}; raise it with --disk, which also raises its limit of {limit} files" in result.err
    assert limit - 50 < int(result.out) <= limit + 1
