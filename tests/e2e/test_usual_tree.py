"""The folders, files and system calls that programs expect of a Linux machine."""

import hashlib
import os
import platform
import shutil
import subprocess
import tempfile

import pytest
from support import IS_ROOT, with_mounts
from test_boundaries import attempts


def test_the_usual_folders_and_accounts_are_there(sandmoat):
    script = """set -e
        lscpu | grep -c '^CPU(s):'
        mktemp -p /var/tmp >/dev/null; touch /var/lock/mine
        python3 -c "import socket; socket.socket(socket.AF_UNIX).bind('/var/run/postgresql/.s.PGSQL.5432')"
        ls /run/postgresql/.s.*; id root"""
    assert sandmoat.sh(script).out == "1\n/run/postgresql/.s.PGSQL.5432\nuid=0(root) gid=0(root) groups=0(root)\n"


def test_a_login_shell_keeps_the_path(sandmoat):
    script = "bash -lc 'command -v sandmoat-cli; echo $PATH'"
    found, path = sandmoat.sh(script).out.split()
    assert found == "/.sandmoat/bin/sandmoat-cli" and "/home/agent/.local/bin" in path.split(":")


def test_a_template_adds_to_the_path_of_a_login_shell_too(sandmoat):
    run = sandmoat.serve('templates.default.path = ["/workspace/tools"]').create()
    run.sh("mkdir tools; ln -s /bin/true tools/mine")
    found = run.sh("command -v mine; bash -lc 'command -v mine; command -v sandmoat-cli; command -v id'").split()
    assert found == ["/workspace/tools/mine", "/workspace/tools/mine", "/.sandmoat/bin/sandmoat-cli", "/usr/bin/id"]


def test_hard_links_cross_the_writable_folders(sandmoat):
    script = "touch ~/a; for f in /workspace /tmp /var/tmp /run; do ln ~/a $f/a; done; stat -c %h ~/a"
    assert sandmoat.sh(script).out == "5\n"


def test_sys_shows_only_processors_memory_and_the_runs_cgroups(sandmoat):
    folders = "/sys /sys/devices /sys/devices/system /sys/kernel /sys/kernel/mm /sys/fs"
    assert set(sandmoat.sh(f"find {folders} -mindepth 1 -maxdepth 1 -printf '%p '").out.split()) <= {
        *folders.split(),
        "/sys/devices/system/cpu",
        "/sys/devices/system/node",
        "/sys/kernel/mm/transparent_hugepage",
        "/sys/fs/cgroup",
    }
    assert sandmoat.sh("find /sys -writable; find /sys/fs/cgroup -path '*/cpuset/*'").out == ""


def test_var_and_run_hold_nothing_of_the_machine(sandmoat):
    assert sandmoat.sh("find /var /run -mindepth 1 | sort").out.split() == [
        "/run/lock",
        "/run/postgresql",
        "/var/lock",
        "/var/run",
        "/var/tmp",
    ]


def test_maven_starts_and_an_edited_settings_file_stays_hidden(sandmoat):
    (settings := sandmoat.folder / "settings.xml").write_text("<password>hunter2</password>")
    settings.chmod(0o644)
    prefix, flags = with_mounts(f"mount --bind {settings} /etc/maven/settings.xml")
    assert "Apache Maven" in sandmoat.sh("mvn -v && ! grep -rs hunter2 /etc", *flags, prefix=prefix).out


class Packages:
    """Stands in for dpkg's status file, and for a folder of configuration files that it lists."""

    def __init__(self, sandmoat):
        self.sandmoat = sandmoat
        self.folder, self.status = sandmoat.folder / "skel", sandmoat.folder / "status"
        self.folder.mkdir()
        self.folder.chmod(0o755)
        self.status.write_text("Package: mine\nConffiles:\n")
        mounts = f"mount --bind {self.folder} /etc/skel; mount --bind {self.status} /var/lib/dpkg/status"
        self.prefix, self.flags = with_mounts(mounts)

    def install(self, name, mode=0o644, remark=""):
        (self.folder / name).write_text(name)
        (self.folder / name).chmod(mode)
        with self.status.open("a") as status:
            status.write(f" /etc/skel/{name} {hashlib.md5(name.encode()).hexdigest()}{remark}\n")

    def start(self, script, **options):
        return self.sandmoat.start("run", *self.flags, "--", "sh", "-c", script, prefix=self.prefix, **options)

    def shown(self):
        return self.sandmoat.sh("cd /etc/skel; find * | sort", *self.flags, prefix=self.prefix).out.split()


def test_etc_has_only_the_packaged_files_that_all_may_read(sandmoat):
    packages = Packages(sandmoat)
    (packages.folder / "closed").mkdir(mode=0o700)
    for name in ("public", "edited", "removed", "closed/file"):
        packages.install(name)
    packages.install("private", mode=0o640)
    packages.install("obsolete", remark=" obsolete")
    (packages.folder / "edited").write_text("hunter2")
    (packages.folder / "removed").unlink()
    (packages.folder / "unlisted").write_text("hunter2")
    assert packages.shown() == ["public"]


def test_etc_follows_the_packages_and_a_living_run_keeps_its_own(sandmoat):
    packages = Packages(sandmoat)
    packages.install("first")
    living = packages.start("echo; read line; ls /etc/skel", stdin=subprocess.PIPE)
    assert living.stdout.readline() == b"\n"
    packages.install("second")
    assert packages.shown() == ["first", "second"]
    assert living.communicate(b"\n", timeout=60)[0] == b"first\n"
    packages.install("third")
    assert packages.shown() == ["first", "second", "third"]
    assert len(list((sandmoat.state / "etc").iterdir())) == 1


@pytest.mark.skipif(IS_ROOT, reason="root always has ids for its sandboxes")
def test_the_system_stays_unwritable_under_shared_uid(sandmoat):
    script = """for f in / /home /var /etc /sys /dev; do touch $f/x; chmod 777 $f; done 2>&1 | grep -c Read-only
        rm /var/run 2>&1 | grep -c Read-only; touch /workspace/x ~/x /tmp/x /var/tmp/x /run/x"""
    assert sandmoat.sh(script, "--accept", "shared-uid", prefix=["setpriv", "--no-new-privs"]).out == "12\n1\n"


def test_the_calls_that_containers_allow_reach_the_kernel(sandmoat):
    calls = ["libc.vmsplice(-1, 0, 0, 0)", "libc.adjtimex(ctypes.create_string_buffer(512))", "libc.personality(8)"]
    assert attempts(sandmoat, *calls) == ["EBADF", "worked", "worked"]
    if tuple(map(int, platform.release().split(".")[:2])) >= (6, 10):
        # cachestat, fchmodat2, futex_wake and mseal
        assert "ENOSYS" not in attempts(sandmoat, *(f"libc.syscall({n}, -1, 0, 0, 0)" for n in (451, 452, 454, 462)))


def test_no_personality_weakens_a_process(sandmoat):
    no_randomisation, read_implies_exec = 0x40000, 0x400000
    assert "worked" not in attempts(
        sandmoat, *(f"libc.personality({p})" for p in (no_randomisation, read_implies_exec))
    )


def test_bubblewrap_may_be_installed_under_tmp(sandmoat):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        sandmoat.configure(f'plugin.local-runtime.bubblewrap = "{shutil.copy(shutil.which("bwrap"), folder)}"')
        assert sandmoat.sh("echo ok").out == "ok\n"
