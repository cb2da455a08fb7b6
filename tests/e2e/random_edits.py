"""Makes seeded random edits in a folder. It runs on both sides of a sandbox: random_edits.py FOLDER SEED COUNT"""

import contextlib
import os
import random
import shutil
import sys

NAMES = [b"a", b"b", b"c.txt", b"src", b"with space", b"trailing ", b"-rf", b"tab\t", b"line\nfeed", b'"quoted"']
NAMES += ["é".encode(), "e\u0301".encode(), b"raw\xff", b"back\\slash", b"*", b":(top)", b".hidden", b"x" * 200]
NAMES += [b"ignored", b"x.log", b"__pycache__", b"node_modules"]


def contents(chance):
    lines = [b"line %d\n" % chance.randrange(5) for _ in range(chance.randrange(1, 30))]
    return chance.choice(
        [b"", b"".join(lines), b"".join(lines).replace(b"\n", b"\r\n"), b"no end \xff", chance.randbytes(70_000)]
    )


def remove(path):
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def edit(chance):
    folders, others = [], []
    for top, inner, files in os.walk(b"."):
        inner[:] = sorted(set(inner) - {b".git"})
        folders.append(top)
        others += [os.path.join(top, name) for name in sorted(inner + files) if name != b".gitignore"]
    new = os.path.join(chance.choice(folders), chance.choice(NAMES))
    old = chance.choice(others) if others else new
    is_file = os.path.isfile(old) and not os.path.islink(old)
    action = chance.choice(
        ["write"] * 4 + ["folder"] * 2 + ["link", "move", "move", "append", "mode", "remove", "swap"]
    )
    if action == "swap":
        action, new = chance.choice(["write", "link", "folder"]), old
        remove(old)
    if action == "write" and not os.path.islink(new):
        with open(new, "wb") as file:
            file.write(contents(chance))
    elif action == "folder":
        os.mkdir(new)
    elif action == "link":
        os.symlink(chance.choice([old, b"..", b"/nowhere", chance.choice(NAMES)]), new)
    elif action == "move":
        os.rename(old, new)
    elif action == "append" and is_file:
        with open(old, "ab") as file:
            file.write(contents(chance))
    elif action == "mode" and is_file:
        os.chmod(old, os.stat(old).st_mode ^ 0o111)
    elif action == "remove":
        remove(old)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    seeded = random.Random(sys.argv[2])
    for _ in range(int(sys.argv[3])):
        with contextlib.suppress(OSError):  # Such as a move of a folder into itself.
            edit(seeded)
