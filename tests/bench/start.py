"""Times the start of a sandbox beside its peers. Each round runs every contender once, in a new order."""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from server import Server, wait_until

Contender = Callable[[], float]

WARM_UP_ROUNDS = 5
# The kernel frees namespaces in the background. Without a pause, one contender would pay for the one before.
PAUSE = 0.05
SYSTEM_LINKS = [name for name in ("bin", "sbin", "lib", "lib64") if Path("/", name).is_symlink()]


def command(*arguments: str | Path, home: Path) -> Contender:
    """From the start of a process to its exit, which must be a success."""
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(home)}

    def timed() -> float:
        began = time.perf_counter()
        subprocess.run(arguments, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    return timed


def bubblewrap(scratch: Path) -> Contender:
    options = """--unshare-all --unshare-user --disable-userns --uid 1000 --gid 1000 --cap-drop ALL --new-session
        --die-with-parent --clearenv --ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp --tmpfs /workspace"""
    links = [word for name in SYSTEM_LINKS for word in ("--symlink", f"usr/{name}", f"/{name}")]
    return command("bwrap", *options.split(), *links, "--remount-ro", "/", "/usr/bin/true", home=scratch)


def runc(scratch: Path) -> Contender:
    """runc's own default container on the host's /usr. As root it also gets sandmoat's default limits."""
    bundle = scratch / "bundle"
    (bundle / "rootfs").mkdir(parents=True)
    for name in SYSTEM_LINKS:
        (bundle / "rootfs" / name).symlink_to(f"usr/{name}")
    command("runc", "spec", "--bundle", bundle, *(["--rootless"] if os.geteuid() else []), home=scratch)()
    spec = json.loads((bundle / "config.json").read_text())
    spec["process"] |= {"terminal": False, "args": ["/usr/bin/true"]}
    spec["mounts"].append({"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]})
    name = f"sandmoat-bench-{os.getpid()}"
    if os.geteuid() == 0:
        limits = {"memory": {"limit": 2 << 30}, "pids": {"limit": 512}, "cpu": {"quota": 100_000, "period": 100_000}}
        spec["linux"]["resources"] |= limits
        spec["linux"]["cgroupsPath"] = name  # A relative path lies beneath the caller's own cgroup.
    (bundle / "config.json").write_text(json.dumps(spec))
    return command("runc", "--root", scratch / "runc", "run", "--bundle", bundle, name, home=scratch)


def podman(scratch: Path) -> Contender:
    """On runc's root folder, with no image, network or cgroup, which all favours it."""
    options = f"""--root {scratch}/podman --runroot {scratch}/run --tmpdir {scratch}/tmp --storage-driver vfs
        --events-backend none --cgroup-manager cgroupfs --runtime crun run --rm --network none --cgroups disabled
        --ulimit nofile=1024 --ulimit nproc=512 --volume /usr:/usr:ro --rootfs {scratch}/bundle/rootfs /usr/bin/true"""
    return command("podman", *options.split(), home=scratch)


def srt(scratch: Path, folder: Path) -> Contender:
    """Anthropic's sandbox runtime, with its default settings."""
    return command(folder / "bin/node", folder / "npm/node_modules/.bin/srt", "true", home=scratch)


def those_that_run(contenders: dict[str, Contender]) -> dict[str, Contender]:
    for name, contender in list(contenders.items()):
        try:
            contender()
        except (OSError, subprocess.CalledProcessError):
            print(f"{name} does not run here")
            del contenders[name]
    return contenders


class WarmClaims(Server):
    """A server with identity on and a pool of 3."""

    def __init__(self, program: Path, folder: Path) -> None:
        super().__init__(program, folder, "[identity]\nenabled = true\n[warm_pool]\nenabled = true\n")

    def pool_is_full(self) -> bool:
        return bool(self.call("GET", "/pools")["items"][0]["ready"] == 3)

    def __call__(self) -> float:
        """From POST /v1/runs to the output of the run's first command. Ending it and refilling are not timed."""
        began = time.perf_counter()
        run = self.call("POST", "/runs")
        result = self.call("POST", f"/runs/{run['id']}/exec", {"argv": ["echo", "first"]})
        taken = time.perf_counter() - began
        if (run["source"], run["identity"], result["stdout"]) != ("pool", "attested", "first\n"):
            raise RuntimeError(f"not a warm claim: {run}, {result}")
        self.call("DELETE", f"/runs/{run['id']}")
        wait_until(self.pool_is_full)
        return taken


def race(contenders: dict[str, Contender], rounds: int, warm_up: int, pause: float) -> None:
    """The first contender is the baseline."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    order = random.Random(1)
    for _ in range(warm_up + rounds):
        for name in order.sample(list(contenders), len(contenders)):
            time.sleep(pause)
            times[name].append(contenders[name]() * 1000)
    baseline = statistics.median(next(iter(times.values()))[warm_up:])
    print(f"{'':44}{'median ms':>10}{'p99 ms':>10}{'ratio':>8}")
    for name, every in times.items():
        kept = every[warm_up:]
        median, p99 = statistics.median(kept), statistics.quantiles(kept, n=100, method="inclusive")[98]
        print(f"{name:44}{median:10.1f}{p99:10.1f}{median / baseline:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("srt", type=Path)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    print(f"{options.rounds} rounds as uid {os.geteuid()}, on {os.cpu_count()} cores, Linux {os.uname().release}")
    # /var/tmp is on a disk, as a user's state folder is.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as cleanup:
        scratch = Path(folder)
        claims = cleanup.enter_context(closing(WarmClaims(options.program, scratch / "server")))
        claims.connect()
        wait_until(claims.pool_is_full)
        contenders: dict[str, Contender] = {
            "bubblewrap, full isolation": bubblewrap(scratch),
            "sandmoat run -- true": command(options.program, "run", "--", "true", home=scratch),
            "runc run": runc(scratch),
            "warm claim with identity, to first output": claims,
        }
        contenders |= those_that_run({"podman run": podman(scratch), "srt": srt(scratch, options.srt)})
        race(contenders, options.rounds, WARM_UP_ROUNDS, PAUSE)


if __name__ == "__main__":
    main()
