"""Applying a patch gives the sandbox's tree, apart from what stderr names. `--full` tries more seeds."""

import io
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

from repositories import shell, state_of

EDITS = Path(__file__).with_name("random_edits.py")
ESCAPES = {"\\x09": "\t", "\\n": "\n", "\\xFF": os.fsdecode(b"\xff")}


def named(stderr, heading, remark):
    """The paths in the messages with that heading."""
    paths = []
    for message in stderr.split("sandmoat: "):
        if re.match(heading, message):
            paths += [re.sub(remark, "", line[2:]) for line in message.split("\n")[1:-1]]
    for escape, character in ESCAPES.items():
        paths = [path.replace(escape, character) for path in paths]
    return paths


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(300 if metafunc.config.getoption("full", default=False) else 12))


def test_a_patch_gives_the_tree_that_random_edits_made(sandmoat, seed):
    given = ["plain", "repo", "repo/part"][seed % 3]
    shell(sandmoat, f"git init -q repo; mkdir -p {given}; printf 'ignored\\n*.log\\n' >{given}/.gitignore")
    folder = sandmoat.folder / given
    subprocess.run([sys.executable, EDITS, folder, f"before {seed}", "60"], check=True)
    before = state_of(folder)

    script = f"python3 - work 'inside {seed}' 40; tar -c --exclude .git -C work ."
    result = sandmoat.sh(script, "--in", f"{given}:work", "--patch", "p", input=EDITS.read_bytes(), status=None)
    lost = named(result.err, r"\d+ of the files could not be saved", ": a patch cannot remove .*")
    assert result.status == (125 if lost else 0), result.err
    with tarfile.open(fileobj=io.BytesIO(result.bytes)) as archive:
        inside = {
            member.name[2:]: member.linkname or (archive.extractfile(member).read(), bool(member.mode & 0o100))
            for member in archive
            if not member.isdir()
        }
    assert inside != before
    shell(sandmoat, f"git -C {given} apply {sandmoat.folder}/p")

    after, left_out = state_of(folder), named(result.err, "left out of the changes: ", r" \(\d+ files?\)$")
    for path in {path for path in inside | after if inside.get(path) != after.get(path)} - set(lost):
        assert any(path == name or path.startswith(name + "/") for name in left_out), (path, result.err)
        assert re.search("ignored|x.log|__pycache__|node_modules", path), "only these may be left out"
        assert after.get(path) == before.get(path), "what is left out stays as it was"
