"""A booted Debian, from a disk that tests/vm/start made. Its network reaches nothing, and only SSH reaches it."""

import shlex
import subprocess

from peers import free_ports
from support import BUILD, Result, eventually

FOLDER = BUILD / "vm"


class VirtualMachine:
    def __init__(self, name):
        [self.port] = free_ports("127.0.0.1", 1)
        self.console = FOLDER / f"{name}.console"
        command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2048", "-snapshot"]
        command += ["-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{self.console}"]
        command += ["-kernel", FOLDER / f"{name}.kernel", "-initrd", FOLDER / f"{name}.initrd"]
        command += ["-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"]
        command += ["-drive", f"file={FOLDER / name}.disk,format=raw,if=virtio", "-device", "virtio-rng-pci"]
        command += ["-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env={"PATH": "/usr/bin"})

    def __enter__(self):
        def booted():
            assert self.process.poll() is None, self.console.read_text()
            return self.sh("true", status=None).status == 0

        try:
            eventually(booted, 600)
            self.sh("systemctl is-system-running --wait", status=None)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure):
        self.process.kill()
        self.process.wait()

    def sh(self, script, user="root", status=0, input=b""):
        """Runs the script in a new login of that user's. It stops at the first command that fails."""
        command = ["ssh", "-F", "none", "-i", FOLDER / "key", "-p", str(self.port), "-l", user]
        for option in ("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"):
            command += ["-o", option]
        command += ["-o", "ConnectTimeout=60", "127.0.0.1", shlex.join(["bash", "-ec", script])]
        done = subprocess.run(command, input=input, capture_output=True, env={"PATH": "/usr/bin"}, timeout=1200)
        result = Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
        assert status is None or result.status == status, result
        return result
