"""Writes the blocking Python client from the asynchronous one. With --check, only says whether it is current."""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[2] / "clients/python/src/sandmoat"
CHANGES = {
    r"\basync (def|with|for)\b": r"\1",
    r"\bawait ": "",
    r"\bAsyncGenerator\[([^\n]*), None\]": r"Generator[\1, None, None]",
    r"\bAsync(?=[A-Z])": "",
    r"\basynccontextmanager\b": "contextmanager",
    r"\b__a(enter|exit)__\b": r"__\1__",
    r"\.a(close|read|iter_bytes)\(": r".\1(",
}


def blocking(source: Path, target: Path) -> str:
    text = f"# Generated from _async/{source.name} by `scripts/lint --fix`.\n" + source.read_text()
    for pattern, replacement in CHANGES.items():
        text = re.sub(pattern, replacement, text)
    for step in (["check", "--fix-only", "--unsafe-fixes"], ["format"]):
        command = ["ruff", *step, "--quiet", "--stdin-filename", str(target), "-"]
        text = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return text


def main(check: bool) -> int:
    status = 0
    for source in sorted(PACKAGE.glob("_async/*.py")):
        if source.name in ("__init__.py", "io.py"):
            continue
        text = blocking(source, target := PACKAGE / "_sync" / source.name)
        if not check:
            target.write_text(text)
        elif not target.exists() or target.read_text() != text:
            print(f"{target} is out of date; run scripts/lint --fix")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main("--check" in sys.argv))
