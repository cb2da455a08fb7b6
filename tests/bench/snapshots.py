"""Times starts from a template's `setup` beside empty ones, and saving and restoring beside tar."""

import argparse
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from server import Server
from start import PAUSE, Contender, command, race

MiB = 1024 * 1024
IDLE_RUNS = 50
# 300 MiB in 10,000 files of many sizes, which compress to about half, as installed packages do.
MAKE_FILES = """
import base64, os, random
choose = random.Random(1)
weights = [choose.expovariate(1) ** 2 for _ in range(10_000)]
scale = 300 * 2**20 / sum(weights)
for number, weight in enumerate(weights):
    os.makedirs(f"lib/{number % 100}", exist_ok=True)
    with open(f"lib/{number % 100}/{number}", "wb") as file:
        file.write(base64.b16encode(choose.randbytes(int(weight * scale / 2))))
"""
CONFIG = f"[templates.prepared]\nsetup = ['''cd; python3 - <<END{MAKE_FILES}END''']\n"


def kibibytes(file: str, name: str) -> int:
    found = re.search(rf"^{name}:\s+(\d+)", Path(file).read_text(), re.MULTILINE)
    assert found is not None
    return int(found[1])


def measure_starts(program: Path, server: Server, rounds: int) -> None:
    flags: list[str | Path] = ["run", "--config", server.folder / "config.toml", "--state-dir", server.folder]
    contenders = {
        "run, with an empty template": command(program, *flags, "--", "true", home=server.folder),
        "run, from a setup of 300 MiB": command(
            program, *flags, "--template", "prepared", "--", "true", home=server.folder
        ),
    }
    race(contenders, rounds, 3, PAUSE)

    time.sleep(2)
    before = kibibytes("/proc/meminfo", "MemAvailable")
    runs = [server.call("POST", "/runs", {"template": "prepared"})["id"] for _ in range(IDLE_RUNS)]
    time.sleep(2)
    each = (before - kibibytes("/proc/meminfo", "MemAvailable")) / 1024 / IDLE_RUNS
    print(f"each of {IDLE_RUNS} runs from that setup takes {each:.1f} MiB\n")
    for run in runs:
        server.call("DELETE", f"/runs/{run}")


def measure_snapshots(server: Server, scratch: Path, memory: Path, rounds: int) -> None:
    """tar's files are in memory, as a run's are, and its archive is synced to the same disk."""
    (memory / "from").mkdir()
    subprocess.run(["python3", "-c", MAKE_FILES], cwd=memory / "from", check=True)
    run = server.call("POST", "/runs")["id"]
    server.call("POST", f"/runs/{run}/exec", {"argv": ["python3", "-c", MAKE_FILES]})
    status, archive = f"/proc/{server.process.pid}/status", scratch / "files.tar.zst"
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before = kibibytes(status, "VmRSS")

    def save() -> float:
        began = time.perf_counter()
        server.call("POST", f"/runs/{run}/snapshots", {"name": "work"})
        return time.perf_counter() - began

    def restore() -> float:
        began = time.perf_counter()
        restored = server.call("POST", "/runs", {"from": "work"})["id"]
        taken = time.perf_counter() - began
        server.call("DELETE", f"/runs/{restored}")
        return taken

    def unpack() -> float:
        (memory / "to").mkdir()
        taken = command("tar", "-C", memory / "to", "--zstd", "-xf", archive, home=scratch)()
        shutil.rmtree(memory / "to")
        return taken

    pack: Contender = command(
        "sh", "-c", f"tar -C {memory}/from --zstd -cf {archive} . && sync {archive}", home=scratch
    )
    race({"tar --zstd -c": pack, "snapshot create": save}, rounds, 1, 0.5)
    race({"tar --zstd -x": unpack, "a run from that snapshot, until it is ready": restore}, rounds, 1, 0.5)
    sizes = archive.stat().st_size / MiB, server.call("GET", "/snapshots/work")["size"] / MiB
    print("tar's file has {:.0f} MiB, and the snapshot {:.0f} MiB".format(*sizes))
    print(f"the server's memory grew by at most {(kibibytes(status, 'VmHWM') - before) / 1024:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        memory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        server = cleanup.enter_context(closing(Server(options.program, scratch / "server", CONFIG)))
        server.connect()
        first = server.call("POST", "/runs", {"template": "prepared"})["id"]
        found = server.call("POST", f"/runs/{first}/exec", {"argv": ["sh", "-c", "find ~/lib -type f | wc -l"]})
        if found["stdout"] != "10000\n":
            raise RuntimeError(f"the setup left other files: {found}")
        measure_starts(options.program, server, 10 * options.rounds)
        measure_snapshots(server, scratch, memory, options.rounds)


if __name__ == "__main__":
    main()
