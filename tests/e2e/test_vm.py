"""The packages on booted machines with systemd and cgroup v2, as the guides install them. tests/vm/start sets up.

Each `sh` is a new login through SSH. Both users have sudo, and `newcomer` starts with no subordinate ids.
"""

import json
import re
import shlex

import pytest
from manual import blocks_of, looks_like
from support import MiB, eventually
from virtual_machine import VirtualMachine

pytestmark = pytest.mark.vm
INSTALL, CONTAINER = "docs/guides/install.md", "docs/guides/run-in-a-container.md"
AT_A_SERVER = "export SANDMOAT_URL=http://127.0.0.1:7800 SANDMOAT_API_KEY="
AT_THE_SERVICE = AT_A_SERVER + "$(sudo cat /var/lib/sandmoat/admin.key)\n"
AT_THE_CONTAINER = AT_A_SERVER + "$(podman exec sandmoat cat /state/sandmoat/admin.key)\n"
SPIN = """import time
wall, cpu = time.monotonic(), time.process_time()
while time.monotonic() < wall + 5: pass
print(time.process_time() - cpu)"""


def follow(machine, page, heading, user, before=""):
    """Pastes the commands under a heading into a login, and compares what they print with the page."""
    blocks = [block for block in blocks_of(page) if block.heading == heading and block.language == "sh"]
    assert blocks, f"{page} has no commands under {heading}"
    printed = ""
    for block in blocks:
        output = machine.sh(before + block.text, user).out
        assert block.output is None or looks_like(block.output, output), output
        printed += output
    return printed


def each_limit_bites(machine, user, sandmoat="sandmoat", before=""):
    def run(flags, *command, status):
        return machine.sh(f"{before}{sandmoat} run -n {flags} -- {shlex.join(command)}", user, status)

    assert run("--memory 64MiB", "python3", "-c", "b'x' * (32 << 20); print('fits')", status=0).out == "fits\n"
    assert "memory limit of 64MiB" in run("--memory 64MiB", "python3", "-c", "b'x' * (80 << 20)", status=137).err
    assert "limit of 8 processes" in run("--pids 8", "sh", "-c", "for i in $(seq 20); do sleep 60 & done", status=2).err
    assert "disk of 8MiB" in run("--disk 8MiB", "sh", "-c", "head -c 9M /dev/zero >file", status=1).err
    assert float(run("--cpu 0.2", "python3", "-c", SPIN, status=0).out) < 1.5  # A busy machine can only lower it.
    assert "deadline of 10s" in run("--deadline 10s", "sleep", "600", status=124).err


def no_scope_is_left(machine):
    eventually(lambda: machine.sh("find /sys/fs/cgroup -name 'sandmoat-*.scope'").out == "", 60)


class TestTheDebianPackage:
    @pytest.fixture(scope="class")
    def machine(self):
        with VirtualMachine("deb") as booted:
            assert booted.sh("stat -fc %T /sys/fs/cgroup").out == "cgroup2fs\n"
            said = follow(
                booted, INSTALL, "Install the Debian package", "newcomer", "cp /srv/sandmoat.deb sandmoat_1.deb\n"
            )
            assert "Done: give newcomer the 65536 ids" in said
            yield booted

    @pytest.mark.parametrize("user", ["root", "person"])
    def test_it_runs_with_no_wrapper_and_each_limit_bites(self, machine, user):
        assert machine.sh("sandmoat setup", user).out == "There is nothing to set up.\n"
        assert re.search(r"ok +cgroups +v2, beneath \S+/sandmoat-\w+\.scope\n", machine.sh("sandmoat doctor", user).out)
        each_limit_bites(machine, user)
        no_scope_is_left(machine)

    @pytest.mark.parametrize("user", ["root", "person"])
    def test_a_run_sees_its_own_limits_and_can_change_none(self, machine, user):
        inside = "cd /sys/fs/cgroup; cat memory.max cpu.max /proc/self/cgroup; find * -type d -o -writable"
        script = f"""sandmoat serve --listen 127.0.0.1:7802 2>/dev/null &
            export SANDMOAT_URL=http://127.0.0.1:7802
            until export SANDMOAT_API_KEY="$(cat ~/.local/state/sandmoat/admin.key)" && sandmoat ls; do
              sleep 1
            done >/dev/null 2>&1
            run=$(sandmoat create --memory 64MiB --cpu 0.5)
            sandmoat exec $run -n -- sh -c '{inside}'
            sandmoat update $run --memory 128MiB --cpu 0.75 >/dev/null
            sandmoat exec $run -n -- sh -c '{inside}'
            kill $!; wait"""
        assert machine.sh(script, user).out == f"{72 * MiB}\n50000 100000\n0::/\n{136 * MiB}\n75000 100000\n0::/\n"

    @pytest.mark.parametrize(("user", "status"), [("root", 1), ("person", 125)])
    def test_a_volume_on_disk_holds_more_than_the_memory(self, machine, user, status):
        script = "head -c 100M /dev/zero >a && echo fits && head -c 100M /dev/zero >b && sleep 99"
        result = machine.sh(f"sandmoat run -n --memory 64MiB --disk 128MiB -- sh -c '{script}'", user, status)
        assert result.out == "fits\n" and "raise it with --disk" in result.err

    @pytest.mark.parametrize("user", ["root", "person"])
    def test_runs_that_together_pass_the_hosts_cgroup_leave_it_its_memory(self, machine, user):
        script = """sandmoat run -n --memory 500MiB -- true || echo "status $?"
            sandmoat serve --listen 127.0.0.1:7801 2>/dev/null &
            export SANDMOAT_URL=http://127.0.0.1:7801
            until export SANDMOAT_API_KEY="$(cat ~/.local/state/sandmoat/admin.key)" && sandmoat ls; do
              sleep 1
            done >/dev/null 2>&1
            sandmoat run -n --memory 64MiB -- python3 -c "b'x' * (80 << 20)" || echo "status $?"
            for i in 1 2 3; do
              run=$(sandmoat create --memory 300MiB)
              sandmoat exec $run -n -- sh -c 'head -c 100M /dev/zero >file'
            done
            sandmoat run -n --memory 300MiB -- python3 -c "b'x' * (250 << 20)" || echo "status $?"
            sandmoat exec $run -n -- wc -c file
            scope=/sys/fs/cgroup$(dirname $(cut -d: -f3 /proc/self/cgroup))
            cat $scope/sandmoat-sandboxes-*/memory.max; grep '^oom ' $scope/memory.events.local
            kill $!; wait; ls $scope | grep sandmoat"""
        # Several processes can share a cgroup if they start in its leaf.
        enter = """scope=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); mkdir $scope/sandmoat-host
            echo $$ >$scope/sandmoat-host/cgroup.procs
            """
        scope = f"systemd-run {'' if user == 'root' else '--user'} --quiet --scope -p Delegate=yes -p MemoryMax=600M"
        result = machine.sh(f"{scope} sh -ec {shlex.quote(enter + script)}", user)
        assert (
            result.out == f"status 125\nstatus 137\nstatus 137\n{100 * MiB} file\n{472 * MiB}\noom 0\nsandmoat-host\n"
        )
        assert re.search(
            r"at most 460MiB here: .*limited to 600MiB.*memory limit of 64MiB.*together ran out", result.err, re.DOTALL
        )

    def test_a_suspended_host_keeps_the_deadline(self, machine):
        script = """sandmoat run -n --deadline 30s --out results -- sh -c 'echo part >out/a; exec sleep 601' &
            sleeping() { grep -qsxz '60[1]' /proc/[0-9]*/cmdline; }
            until sleeping; do sleep 0.5; done
            kill -STOP $!
            for i in $(seq 60); do sleeping || break; sleep 1; done
            sleeping || echo killed
            kill -CONT $!; wait $! || echo "status $?"; cat results/a"""
        assert machine.sh(script, "person").out == "killed\nstatus 124\npart\n"

    def test_it_runs_under_sudo_and_several_at_once(self, machine):
        script = "sudo sandmoat run -n -- id -u; for i in 1 2 3 4; do sandmoat run -n -- id -u & done; wait"
        assert machine.sh(script, "person").out == "1000\n" * 5

    def test_an_mcp_client_starts_it_with_none_of_the_logins_variables(self, machine):
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        calls = [("initialize", hello), ("tools/call", {"name": "run_code", "arguments": {"code": "print(6 * 7)"}})]
        lines = [{"jsonrpc": "2.0", "id": n, "method": call[0], "params": call[1]} for n, call in enumerate(calls)]
        requests = "".join(json.dumps(line) + "\n" for line in lines).encode()
        answers = machine.sh("env -i HOME=$HOME PATH=$PATH sandmoat mcp; true", "person", input=requests).out
        assert "42" in json.loads(answers.splitlines()[-1])["result"]["content"][0]["text"]

    def test_a_user_with_no_login_is_told_to_run_setup_which_helps(self, machine):
        machine.sh("useradd --create-home --password '*' robot; echo 'robot ALL=NOPASSWD: ALL' >/etc/sudoers.d/robot")
        as_robot = "cd /; setpriv --reuid robot --regid robot --init-groups --reset-env sh -ec "
        refusal = machine.sh(as_robot + "'sandmoat run -n -- true'", status=125).err
        assert "cannot reach systemd" in refusal and "`sandmoat setup`" in refusal
        said = machine.sh(as_robot + "'sandmoat setup; sandmoat setup; sandmoat run -n -- id -u'").out
        assert "new systemd scope" in said and said.endswith("There is nothing to set up.\n1000\n")
        no_scope_is_left(machine)

    def test_the_service_is_started_reloaded_and_upgraded(self, machine):
        def call(arguments):
            return machine.sh(f"{AT_THE_SERVICE}sandmoat {arguments}", "person").out.strip()

        def show(run):
            return json.loads(call(f"show {run} --json"))

        machine.sh("mkdir -p /etc/sandmoat; echo DRAIN_TIMEOUT=2s >/etc/sandmoat/environment")
        follow(machine, INSTALL, "Run it as a service", "person")
        each_limit_bites(machine, "person", before=AT_THE_SERVICE)
        run = call("create")
        assert json.loads(call(f"update {run} --memory 1500MiB --json"))["limits"]["memory"] == 1500 * MiB

        follow(machine, INSTALL, "Change the service's configuration", "person")
        eventually(lambda: "config.reloaded" in call("events"), 60)
        assert show(call("create"))["limits"]["memory"] == 512 * MiB
        assert call(f"exec {run} -n -- echo still here") == "still here"

        newer = "rm -f sandmoat_*.deb; cp /srv/next.deb sandmoat_2.deb\n"
        assert run in follow(machine, INSTALL, "Upgrade the service", "person", AT_THE_SERVICE + newer)
        assert "+next\n" in machine.sh("dpkg --status sandmoat").out
        assert show(run)["end_reason"] == "drained"
        assert call("run -n -- echo upgraded") == "upgraded"
        backup = "sqlite3 /var/lib/sandmoat/before-upgrade.db 'SELECT id FROM runs'"
        assert run in machine.sh(backup).out
        machine.sh("systemctl disable --now sandmoat; rm -r /etc/sandmoat")

    def test_the_container_runs_under_rootless_podman(self, machine):
        machine.sh("systemctl stop sandmoat; loginctl enable-linger person")  # The container outlives a login.
        machine.sh("podman load --quiet --input /srv/local.tar", "person")
        follow(machine, CONTAINER, "Start the server", "person")
        eventually(lambda: "listening on" in machine.sh("podman logs sandmoat 2>&1", "person").out, 120)
        follow(machine, CONTAINER, "Use it", "person")
        follow(machine, CONTAINER, "Call it from outside", "person")
        each_limit_bites(machine, "person", before=AT_THE_CONTAINER)
        machine.sh("podman restart sandmoat", "person")
        eventually(
            lambda: machine.sh(AT_THE_CONTAINER + "sandmoat run -n -- true", "person", status=None).status == 0, 120
        )
        assert "deadline" in machine.sh(AT_THE_CONTAINER + "sandmoat ls", "person").out, "its records are in the volume"
        machine.sh("podman rm --force sandmoat", "person")


class TestTheTarballOnDebian13:
    PROGRAM = "/home/newcomer/.local/opt/sandmoat/bin/sandmoat"

    @pytest.fixture(scope="class")
    def machine(self):
        with VirtualMachine("tarball") as booted:
            follow(booted, INSTALL, "Install the tarball", "newcomer", "cp /srv/sandmoat.tar.gz sandmoat-1.tar.gz\n")
            yield booted

    @pytest.mark.parametrize("user", ["root", "newcomer"])
    def test_it_runs_with_no_wrapper_and_each_limit_bites(self, machine, user):
        each_limit_bites(machine, user, self.PROGRAM)
        no_scope_is_left(machine)

    def test_setup_loads_an_apparmor_profile_for_the_path_that_the_program_has(self, machine):
        """Only Ubuntu's kernel has the restriction that the profile lifts, so setup is shown an imitation of it."""
        folder = shlex.quote('/opt/my "tools" [{é}*]')
        restricted = (
            "mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        )
        machine.sh(f"cp -r /home/newcomer/.local/opt/sandmoat {folder}")
        label = f"{folder}/bin/sandmoat run -n -- cat /proc/self/attr/current"
        assert machine.sh(label, "person").out == "unconfined\n"
        machine.sh("unshare --mount sh -ec " + shlex.quote(f"{restricted}; {folder}/bin/sandmoat setup"))
        assert re.fullmatch(r"opt\.\S+\.sandmoat-holder \(unconfined\)\n", machine.sh(label, "person").out)

    @pytest.mark.parametrize("start", ["/sys/fs/cgroup", "/sys/fs/cgroup/box"], ids=["in the root", "in a container's"])
    def test_setup_delegates_a_cgroup_where_there_is_no_systemd(self, machine, start):
        """The machine has systemd, so a mount hides it."""
        steps = f"{self.PROGRAM} run -n -- true || echo refused; sudo {self.PROGRAM} setup; {self.PROGRAM} setup"
        steps += f"; {self.PROGRAM} run -n --memory 64MiB -- python3 -c \"b'x' * (80 << 20)\" || echo status $?"
        script = f"""mount -t tmpfs none /run/systemd; mkdir -p {start}; echo $$ >{start}/cgroup.procs
            echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control; cd /
            setpriv --reuid newcomer --regid newcomer --init-groups --reset-env sh -c {shlex.quote(steps)}"""
        said = machine.sh("unshare --mount sh -ec " + shlex.quote(script)).out
        assert re.fullmatch(r"refused\nDone: give newcomer the .*\nThere is nothing to set up.\nstatus 137\n", said)
