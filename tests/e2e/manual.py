"""Parses the manual's pages, and follows one as its reader would.

What a fenced block means on a page:
    sh      Commands. All of a page's blocks go into one bash, so its variables last.
    text    What the commands before it print, on stdout and stderr together. `...` stands for any text, and a line
            of only `...` for any lines. Spacing, times and the ids of runs may differ.
    toml    Settings. They are added to the configuration file, which must then pass `sandmoat config check`.
"""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import textwrap
import tomllib
from dataclasses import dataclass

from outside import SECRET
from support import ROOT, as_toml

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
DEFAULT_ADDRESS = "127.0.0.1:7800"
BLOCK_TIMEOUT = 120


@dataclass
class Block:
    page: str
    heading: str
    language: str
    text: str
    output: str | None = None


def prose_of(text):
    return FENCED.sub("", text)


def headings_in(text):
    return re.findall(r"^#+ (.*)", prose_of(text), re.M)


def blocks_of(page):
    text = (ROOT / page).read_text()
    blocks = []
    for found in FENCED.finditer(text):
        language, content = found[2], textwrap.dedent(found[3])
        if language == "text" and blocks and blocks[-1].output is None:
            blocks[-1].output = content
        else:
            blocks.append(Block(page, headings_in(text[: found.start()])[-1], language, content))
    return blocks


def normalized_lines(text):
    text = re.sub(r"\brun-[a-z0-9]{12}\b", "RUN", text)
    text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", text)
    return [" ".join(line.split()) for line in text.strip().splitlines()]


def looks_like(shown, printed):
    pattern = ""
    for line in normalized_lines(shown):
        pattern += r"(.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
    return re.fullmatch(pattern, "".join(line + "\n" for line in normalized_lines(printed))) is not None


def merged(settings, more):
    result = dict(settings)
    for key, value in more.items():
        result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


def secrets_named_in(text):
    """A value for each variable that these settings take a secret from."""
    return dict.fromkeys(re.findall(r'\benv = "(\w+)"', text), SECRET)


class Reader:
    """Someone who pastes a page's blocks into a terminal, in order.

    `sandmoat`, `scripts/sandmoat` and `scripts/run` all lead straight to the built program. test_package.py runs the
    real scripts in a clone.
    """

    def __init__(self, sandmoat, blocks):
        self.sandmoat = sandmoat
        self.folder = sandmoat.folder
        self.remaining = list(blocks)
        self.replacements = {}  # Tests run in parallel, so each port on a page is replaced by a free one.
        self.settings = tomllib.loads(sandmoat.always)
        self.server = None
        self.shell = None
        self.scratch = sandmoat.home / "reader"
        self.scratch.mkdir()
        (self.folder / "scripts").mkdir()
        for name, command in {"run": "run", "sandmoat": ""}.items():
            script = self.folder / "scripts" / name
            script.write_text(f'#!/bin/sh\nexec "{sandmoat.program}" {command} "$@"\n')
            script.chmod(0o755)
        sandmoat.env |= secrets_named_in("".join(block.text for block in blocks)) | sandmoat.env

    def follow(self, until=None, failing=None):
        """Does the remaining blocks, or those before the one that contains `until`. Returns what they printed.

        Every command must succeed, except in the blocks that `failing` names by a part of their text. It gives the
        exit status that the page describes.
        """
        printed = ""
        while self.remaining and not (until and until in self.remaining[0].text):
            block = self.remaining.pop(0)
            text = self.replaced(block.text)
            if block.language == "toml":
                self.configure(text)
            elif serve := re.fullmatch(r"(?:scripts/)?sandmoat serve(.*)\n", text):
                self.server = self.sandmoat.serve(None, *shlex.split(serve[1]))
                self.replacements[DEFAULT_ADDRESS] = f"127.0.0.1:{self.server.port}"
            else:
                output, failures = self.paste(text)
                expected = [status for part, status in (failing or {}).items() if part in block.text]
                report = f"{block.page}:\n{text}printed:\n{output}"
                assert failures == expected, report
                assert block.output is None or looks_like(self.replaced(block.output), output), report
                printed += output
        assert self.remaining or not until, f"no block contains {until!r}"
        return printed

    def leave_running(self):
        """Starts the next block, which the page says to keep running in another terminal."""
        self.paste(f"{{ {self.replaced(self.remaining.pop(0).text)} }} >/dev/null 2>&1 &")

    def replaced(self, text):
        for written, actual in self.replacements.items():
            text = re.sub(rf"\b{re.escape(written)}\b", actual, text)
        return text

    def configure(self, text):
        self.settings = merged(self.settings, tomllib.loads(text))
        # Bytes are written as they are. The settings already include those that every configuration starts with.
        self.sandmoat.configure("".join(f"{key} = {as_toml(value)}\n" for key, value in self.settings.items()).encode())
        self.sandmoat("config", "check")

    def paste(self, commands):
        """Returns what the commands printed, and the exit status of each that failed."""
        assert DEFAULT_ADDRESS not in commands, "the page calls a server that it has not started"
        if self.shell is None:
            self.start_shell()
        script, output, failures = (self.scratch / name for name in ("block", "output", "failures"))
        script.write_text(f"trap 'echo $? >>\"{failures}\"' ERR\n{commands}\ntrap - ERR\n")
        failures.write_text("")
        self.shell.stdin.write(f'source "{script}" </dev/null >"{output}" 2>&1; echo done\n')
        self.shell.stdin.flush()
        finished = select.select([self.shell.stdout], [], [], BLOCK_TIMEOUT)[0] and self.shell.stdout.readline()
        assert finished, f"this did not finish:\n{commands}printed:\n{output.read_text()}"
        return output.read_text(), [int(status) for status in failures.read_text().split()]

    def start_shell(self):
        env = self.sandmoat.env | {"PATH": f"{self.folder}/scripts:{self.sandmoat.env['PATH']}"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.shell = subprocess.Popen(["bash", "-o", "pipefail"], cwd=self.folder, env=env, process_group=0, **pipes)

    def close(self):
        if self.shell is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.shell.pid, signal.SIGTERM)
            self.shell.communicate(timeout=30)
