"""Volumes on the machine's disk, of both kinds, for runs whose `disk` does not fit in their memory."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import IS_ROOT, eventually, proc, processes_of, with_mounts
from test_images import open_image

SMALL = ["--memory", "32MiB", "--disk", "64MiB"]
NO_LOOP_DEVICES = "[ ! -e /dev/loop-control ] || mount --bind /dev/null /dev/loop-control"
# What can stop a clean-up halfway: closed and read-only folders, odd files, and more depth than a path can have.
AWKWARD = """mkdir -p go/mod closed; touch go/mod/a closed/a; mkfifo fifo; ln -s /etc link; chmod 555 go/mod go
    chmod 0 closed; python3 -c "import os
for _ in range(900): os.mkdir('d' * 99); os.chdir('d' * 99)" """


class Disk:
    """Runs sandmoat with its state folder on a disk, where it makes volumes of one kind."""

    def __init__(self, sandmoat, state, kind):
        self.sandmoat, self.kind = sandmoat, kind
        sandmoat.state = state
        sandmoat.env["SANDMOAT_STATE_DIR"] = str(state)
        self.prefix = with_mounts(NO_LOOP_DEVICES)[0] if IS_ROOT and kind == "folder" else []

    def sh(self, script, *flags, **options):
        return self.sandmoat.sh(script, *flags, prefix=self.prefix, **options)

    def start(self, script):
        """Returns once the script has run, with the host's process and the sandbox's name."""
        command = ["run", *SMALL, "--", "sh", "-ec", f"{script}\nuname -n; read line"]
        host = self.sandmoat.start(*command, prefix=self.prefix, stdin=subprocess.PIPE)
        sandbox = host.stdout.readline().decode().strip()
        assert sandbox, host.stderr.read()
        return host, sandbox

    def guards(self):
        pids = [int(pid) for pid in os.listdir("/proc") if pid.isdigit()]
        lines = {pid: proc(pid, "cmdline") for pid in pids}
        return [pid for pid, line in lines.items() if "\0is_guard=1\0" in line and str(self.sandmoat.state) in line]

    def volumes(self):
        files = [proc("..", f"sys/block/{name}/loop/backing_file") for name in os.listdir("/sys/block")]
        return [*self.sandmoat.state.glob("volumes/*"), *(f for f in files if str(self.sandmoat.state) in f)]


@pytest.fixture(params=["ext4", "folder"])
def disk(request, sandmoat):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as state:  # Unlike /tmp, it is on a disk.
        made = Disk(sandmoat, Path(state), request.param)
        said = sandmoat("doctor", prefix=made.prefix).out
        if made.kind == "ext4" and "with a hard limit" not in said:
            pytest.skip("this user cannot have loop devices here")
        assert made.kind == "ext4" or "is a folder that is measured" in said
        yield made
        sandmoat.close()
        eventually(lambda: not made.volumes() and not made.guards())


only_folders = pytest.mark.parametrize("disk", ["folder"], indirect=True)


def test_a_run_writes_far_more_than_its_memory_and_is_stopped_at_its_disk(disk):
    script = (
        "head -c 2G /dev/zero >a && fallocate -l 1900M ~/b && echo fits && head -c 1G /dev/zero >/tmp/c && sleep 99"
    )
    result = disk.sh(script, "--memory", "256MiB", "--disk", "4GiB", status=1 if disk.kind == "ext4" else 125)
    assert result.out == "fits\n" and "raise it with --disk" in result.err
    assert ("No space left" if disk.kind == "ext4" else "`disk` limit of 4096MiB") in result.err


def test_empty_files_are_limited_on_disk_too(disk):
    result = disk.sh("seq 9000 | xargs touch 2>/dev/null && sleep 99", *SMALL, status=None)
    assert result.status in (123, 125) and "--disk" in result.err


def test_links_and_holes_take_no_room(disk):
    script = """head -c 40M /dev/zero >~/a; for f in . /tmp /run; do ln ~/a $f/b; done; truncate -s 1G holes
        for i in 1 2 3; do head -c 15M /dev/zero >churn; sleep 0.2; rm churn; done; echo >out/done"""
    disk.sh(script, *SMALL, "--out", "results")
    assert (disk.sandmoat.folder / "results/done").exists()


def test_the_boundaries_are_those_of_a_volume_in_memory(disk):
    script = """find / -xdev ! -type l '(' -writable -o -user agent ')' -prune -print | sort
        awk '$2 == "/" { print $4 }' /proc/mounts | grep -c nosuid,nodev; df --output=size -h /dev/shm | tail -1"""
    assert disk.sh(script, *SMALL).out.split() == ["/home/agent", "/run", "/tmp", "/var/tmp", "/workspace", "1", "16M"]


def test_an_awkward_tree_goes_with_its_run(disk):
    disk.sh(AWKWARD, *SMALL)
    assert list(disk.sandmoat.state.glob("volumes/*")) == []


def test_a_killed_host_leaves_no_volume(disk):
    host, _ = disk.start(AWKWARD)
    assert disk.volumes()
    host.kill()
    eventually(lambda: not disk.volumes())


@only_folders
def test_a_folder_whose_guard_died_with_its_host_goes_at_the_next_start(disk):
    host, _ = disk.start(AWKWARD)
    [guard] = disk.guards()
    os.kill(guard, signal.SIGSTOP)
    host.kill()
    host.wait()
    os.kill(guard, signal.SIGKILL)
    assert disk.volumes()
    eventually(lambda: disk.sh("true") and not disk.volumes())


@only_folders
def test_a_run_does_not_outlive_its_guard(disk):
    host, _ = disk.start("")
    os.kill(*disk.guards(), signal.SIGKILL)
    assert host.wait(60) == 125 and not disk.volumes()


@only_folders
def test_the_limit_holds_while_the_host_is_suspended(disk):
    host, sandbox = disk.start("(sleep 999 || head -c 99M /dev/zero >big) &")
    [sleeper] = eventually(lambda: [pid for pid in processes_of(sandbox) if proc(pid, "comm") == "sleep\n"])
    host.send_signal(signal.SIGSTOP)
    try:
        os.kill(sleeper, signal.SIGKILL)
        eventually(lambda: not disk.volumes())
    finally:
        host.send_signal(signal.SIGCONT)
    assert host.wait(60) == 125 and b"`disk` limit of 64MiB" in host.stderr.read()


@only_folders
def test_a_folder_that_a_walk_missed_is_measured_again_soon(disk):
    # The empty files make a walk slow. No name is used twice, so a walk that has listed a folder does not find it.
    script = """python3 -c "import os, time
for d in range(10):
    os.mkdir(f'{d}-0')
    for f in range(700): open(f'{d}-0/{f}', 'w').close()
files, n = [open(f'{d}-0/big', 'w') for d in range(10)], 0
for file in files: os.posix_fallocate(file.fileno(), 0, 7 << 20)
end = time.monotonic() + 1
while time.monotonic() < end:
    for d in range(10): os.rename(f'{d}-{n}', f'{d}-{n + 1}')
    n += 1"; sleep 7"""
    assert "`disk` limit of 64MiB" in disk.sh(script, *SMALL, status=125).err


@only_folders
def test_deleting_many_files_does_not_end_a_run(disk):
    disk.sh("for i in 1 2 3 4; do head -c 40M /dev/zero >big; seq 3000 | xargs touch; rm ./[0-9]* big; done", *SMALL)


@only_folders
def test_folders_too_deep_to_measure_end_the_run(disk):
    script = "python3 -c \"import os\nfor _ in range(9000): os.mkdir('d'); os.chdir('d')\"; sleep 99"
    assert "nested over 1000 deep" in disk.sh(script, *SMALL, status=125).err


@only_folders
@pytest.mark.skipif(not IS_ROOT, reason="it mounts a small disk")
def test_a_run_is_ended_before_the_machines_disk_is_full(disk):
    image = disk.sandmoat.folder / "small.disk"
    subprocess.run(["/usr/sbin/mke2fs", "-qt", "ext4", "-m0", image, "128M"], check=True, capture_output=True)
    state = disk.sandmoat.state
    disk.prefix = with_mounts(f"mount -o loop {image} {state}; chmod 700 {state}; {NO_LOOP_DEVICES}")[0]
    # A file that has lost its name is not measured.
    script = "exec 3>hidden; rm hidden; fallocate -l 100M /proc/self/fd/3; sleep 99"
    assert "kept for the store" in disk.sh(script, *SMALL, status=125).err


@only_folders
@pytest.mark.skipif(IS_ROOT, reason="root always has ids for its sandboxes")
def test_a_folder_is_measured_and_removed_under_shared_uid_too(disk):
    disk.prefix = ["setpriv", "--no-new-privs"]
    script = f"{AWKWARD}\nhead -c 99M /dev/zero >big; sleep 99"
    assert "`disk` limit of 64MiB" in disk.sh(script, *SMALL, "--accept", "shared-uid", status=125).err
    assert not disk.volumes()


def test_an_images_writable_folders_work_on_disk(disk):
    script = "cd /srv/a*; echo new >>settings; busybox head -c 40000000 /dev/zero >/go/a; cat settings fixed"
    assert disk.sh(script, *SMALL, "--image", open_image(disk.sandmoat)).out == "old\nnew\nfixed\n"


def test_a_disk_that_does_not_fit_on_the_machine_is_refused(disk):
    assert "does not fit" in disk.sh("true", "--disk", "1000000GiB", status=125).err


def test_a_state_folder_in_memory_has_no_volumes_on_disk(sandmoat):
    sandmoat.state.mkdir(parents=True)
    prefix, flags = with_mounts(f"mount -t tmpfs -o mode=700 none {sandmoat.state}")
    assert "state folder is in memory" in sandmoat.fails("run", *SMALL, *flags, "--", "true", prefix=prefix)


@only_folders
def test_memory_can_go_below_the_disk_only_if_that_is_on_disk(disk):
    server = disk.sandmoat.serve()
    on_disk, in_memory = (server.create(limits={"memory": memory, "disk": "200MiB"}) for memory in ("128MiB", "256MiB"))
    on_disk.sh("head -c 100M /dev/zero >a; sync a; cat a a >/dev/null")
    smaller = {"limits": {"memory": "64MiB"}}
    on_disk.request("PATCH", body=smaller)
    assert "cannot go below" in in_memory.request("PATCH", body=smaller, status=422).json["detail"]


def test_a_folder_that_is_mounted_in_a_volume_is_not_removed_with_it(disk, sandmoat):
    (sandmoat.folder / "data").mkdir()
    (sandmoat.folder / "data/table").touch()
    assert disk.sh("ls in/data", *SMALL, "--mount", "data:in/data").out == "table\n"
    assert (disk.volumes(), os.listdir(sandmoat.folder / "data")) == ([], ["table"])
