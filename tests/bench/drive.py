"""Times a search of 10,000 files on the drive beside `grep -r` on the same files."""

import argparse
import itertools
import random
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from server import Server
from start import Contender, race

FILES = 10_000
WORDS_IN_A_FILE = 600
DRIVE = "/projects/default/drive/"


def fill(server: Server) -> None:
    """Made-up words, as frequent as Zipf's law has them. One file has `needle`, and all have `common`."""
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlucmfwyp", k=chance.randint(3, 9))) for _ in range(30_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for number in range(FILES):
        text = [*chance.choices(words, cum_weights=weights, k=WORDS_IN_A_FILE), "common"] + ["needle"] * (number == 7)
        lines = (" ".join(text[start : start + 12]) for start in range(0, len(text), 12))
        server.call("PUT", f"{DRIVE}folder-{number % 100}/note-{number}.txt", "\n".join(lines).encode())


def grep(folder: Path, word: str, expected: int) -> Contender:
    def timed() -> float:
        began = time.perf_counter()
        done = subprocess.run(["grep", "-rl", word, folder], env={"PATH": "/usr/bin:/bin"}, capture_output=True)
        taken = time.perf_counter() - began
        if done.stdout.count(b"\n") < expected:
            raise RuntimeError(done)
        return taken

    return timed


def search(server: Server, run: str, word: str, expected: int) -> Contender:
    def timed() -> float:
        began = time.perf_counter()
        result = server.call("POST", f"/runs/{run}/exec", {"argv": ["sandmoat-cli", "drive", "search", word]})
        taken = time.perf_counter() - began
        if result["stdout"].count("\n") != 2 * expected:
            raise RuntimeError(result)
        return taken

    return timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, closing(Server(options.program, Path(name, "state"), "")) as server:
        server.connect()
        began = time.perf_counter()
        fill(server)
        size = server.call("GET", DRIVE)["usage"]["bytes"]
        print(f"{FILES} files of {size / 1e6:.0f} MB in all, written one by one in {time.perf_counter() - began:.0f} s")
        run = server.call("POST", "/runs", {"drive": "read"})["id"]
        files = server.folder / "drive/default/files"
        for word, count in {"needle": 1, "common": FILES}.items():
            contenders = {
                f"grep -rl, a word in {count} of them": grep(files, word, count),
                "sandmoat-cli drive search": search(server, run, word, min(count, 20)),
            }
            race(contenders, options.rounds, 2, 0.05)


if __name__ == "__main__":
    main()
