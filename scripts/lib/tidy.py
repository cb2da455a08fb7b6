"""Runs clang-tidy on each file or batch of a build, except those that have passed it exactly as they are now."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parents[2]
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sandmoat-lint"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    """What the compiler read for each object, from Ninja's log."""
    blocks = (block.splitlines() for block in output("ninja", "-C", build, "-t", "deps").split("\n\n") if block)
    return {lines[0].split(": #deps")[0]: [(build / line.strip()) for line in lines[1:]] for lines in blocks}


def fingerprint(command: str, inputs: list[Path]) -> str:
    """It leaves out where the checkout lies, so that clones share results."""
    digest = hashlib.sha256(command.replace(str(ROOT), "").encode())
    for path in map(Path, map(os.path.normpath, inputs)):
        ours = path.is_relative_to(ROOT) or path.parent.name == "Unity"
        digest.update(path.read_bytes().replace(bytes(ROOT), b"") if ours else str(path.stat().st_mtime_ns).encode())
    return digest.hexdigest()


def main(build: Path) -> int:
    inputs = inputs_by_object(build)
    version = output(TIDY, "--version")
    units: dict[str, Path] = {}
    flags: dict[str, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        read = inputs[entry["command"].split(" -o ")[1].split(" -c ")[0].strip('"')]
        flags[entry["file"]] = shlex.split(entry["command"].split(" -o ")[0])[1:]
        units[entry["file"]] = PASSED / fingerprint(version + entry["command"], [ROOT / ".clang-tidy", *read])
    PASSED.mkdir(parents=True, exist_ok=True)

    def passes(file: str) -> bool:
        command: list[str | Path] = [TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        # The analyzer looks into the sources of a batch only if the batch has this name.
        batch = Path(file).with_name(f"UnifiedSource-{Path(file).name}")
        source = shutil.copy(file, batch) if batch.parent.name == "Unity" else file
        result = subprocess.run([*command, source, "--", *flags[file]], capture_output=True, text=True)
        if result.returncode == 0:
            units[file].touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    changed = [file for file, stamp in units.items() if not stamp.exists()]
    print(f"clang-tidy: {len(changed)} of {len(units)} files have changed", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(passes, changed))) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
