"""Fails on an `#include` that points the wrong way. docs/explanation/architecture.md explains the layers."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SDK = ["sdk/include", "sdk/support"]
# Each of these may include those before it.
HOST = [
    "core",
    "host/install",
    "host/async",
    "host/archive",
    "host/pki",
    "host/net",
    "host/input",
    "host/kept",
    "host/sandbox",
    "host/config",
    "host/prepare",
    "host/control",
    "host/rest",
    "host/server",
    "cli",
]
# What each folder may include beside itself and the SDK. A plugin that is not listed may include nothing more.
ALLOWED = {layer: [*HOST[:place], "protocol"] for place, layer in enumerate(HOST)} | {
    "core": [],
    "guest": ["protocol"],
    "cli": [*HOST, "protocol", "sdk/conformance"],
    "plugins/postgres-store": ["plugins/sql"],
    "plugins/sqlite-store": ["plugins/sql"],
}
# Headers in a lower layer that a file must still not reach, even through another header.
OUT_OF_REACH = {
    r"host/rest/.*": (
        r"host/sandbox/.*|host/control/(parts|workloads)\.hpp|core/runs\.hpp",
        "a front end reaches runs and sandboxes only through the handles of host/control",
    ),
    r"host/control/(?!event_json).*": (
        r"host/net/.*|core/json\.hpp",
        "host/control knows neither HTTP nor JSON",
    ),
}


def layer_of(file: str) -> str:
    parts = file.split("/")
    return "/".join(parts[:2]) if parts[0] in ("host", "plugins", "sdk") else parts[0]


def includes_of(root: Path, file: str) -> Iterator[str]:
    """The project's own files that this one includes, found where the compiler would look."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', (root / file).read_text(), re.MULTILINE):
        places = (os.path.normpath(Path(folder, name)) for folder in (os.path.dirname(file), ".", "plugins", *SDK))
        if found := next((place for place in places if (root / place).is_file()), None):
            yield found


def reachable(includes: dict[str, list[str]], file: str) -> set[str]:
    found: set[str] = set()
    waiting = [file]
    while waiting:
        new = set(includes.get(waiting.pop(), [])) - found
        found |= new
        waiting += new
    return found


def faults(root: Path) -> Iterator[str]:
    folders = ["cli", "core", "guest", "host", "plugins", "protocol", "sdk"]
    files = sorted(str(path.relative_to(root)) for folder in folders for path in (root / folder).rglob("*.[ch]pp"))
    includes = {file: list(includes_of(root, file)) for file in files}
    for file in files:
        layer = layer_of(file)
        for header in includes[file]:
            if layer_of(header) not in (layer, *SDK, *ALLOWED.get(layer, [])):
                yield f"{file} includes {header}, but {layer} may not depend on {layer_of(header)}"
        for sources, (headers, reason) in OUT_OF_REACH.items():
            if re.fullmatch(sources, file):
                hidden = (header for header in sorted(reachable(includes, file)) if re.fullmatch(headers, header))
                yield from (f"{file} reaches {header}, but {reason}" for header in hidden)


if __name__ == "__main__":
    report = "\n".join(faults(Path(sys.argv[1])))
    sys.exit(report or 0)
