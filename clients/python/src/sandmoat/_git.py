"""What a copy must know about a repository. It runs no git, since a sandbox may have written that repository."""

import os
import re
import struct
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

MAX_INDEX = 1024 * 1024 * 1024
# A section's header, a comment, or a key with its value, which a backslash continues on the next line.
CONFIG_PART = re.compile(
    rb"""\[\s*(?P<section>[\w-]*)(?:"(?:\\.|[^"\\\n])*+"|[^\]\n])*+\]?
    | [#;][#; \t]*(?:(?P<disabled>[\w-]+)[ \t]*=)?.*
    | (?P<key>[\w-]+)(?:\\\r?\n|\\.|[^\n])*""",
    re.VERBOSE,
)
SECRET_KEY = re.compile(rb"extraheader|cookiefile|pass|token|secret|oauth", re.IGNORECASE)
# Over HTTP a user's name alone can be a token. Elsewhere, as in ssh://git@host, only a password is a secret.
URL_CREDENTIAL = re.compile(rb'(?:(?<=http://)|(?<=https://)|(?<=://)(?=[^/\s"@:]*:))[^/\s"]*@', re.IGNORECASE)


def is_git_folder(path: Path) -> bool:
    """Whether it is an existing `.git` of any kind, or a bare repository."""
    if path.name.lower() == ".git":
        return os.path.lexists(path)
    layouts = (("HEAD", "objects", "refs"), ("HEAD", "commondir"))
    return any(all(os.path.lexists(path / name) for name in layout) for layout in layouts)


def strip_urls(text: bytes) -> bytes:
    return URL_CREDENTIAL.sub(b"", text)


def strip_config(text: bytes) -> bytes:
    section = b""

    def strip(part: re.Match[bytes]) -> bytes:
        nonlocal section
        if part["section"] is not None:
            section = part["section"].lower()
        if not (key := part["key"] or part["disabled"]):
            return part[0]
        has_proxy_login = b"proxy" in key.lower() and b"@" in part[0]
        return b"" if section == b"credential" or SECRET_KEY.search(key) or has_proxy_login else part[0]

    return strip_urls(CONFIG_PART.sub(strip, text))


def paths_in_index(index: bytes, hash_size: int) -> set[bytes]:
    """Raises a ValueError, an IndexError or a struct.error unless it is an index with hashes of this size."""
    signature, version, count = struct.unpack_from(">4sII", index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    paths, path, at = set(), b"", 12
    for _ in range(count):
        start = at
        [flags] = struct.unpack_from(">H", index, start + 40 + hash_size)
        at = start + 40 + hash_size + (4 if flags & 0x4000 else 2)
        if version == 4:
            # Each path is the one before, less a number of bytes at its end, plus new ones.
            dropped = index[at] & 0x7F
            while index[at] & 0x80 and dropped < len(path):
                at += 1
                dropped = (dropped + 1) << 7 | index[at] & 0x7F
            end = index.index(0, at + 1)
            path, at = path[: len(path) - dropped] + index[at + 1 : end], end + 1
        else:
            end = index.index(0, at)
            path, at = index[at:end], start + (end - start + 8) // 8 * 8
        if min(len(path), 0xFFF) != flags & 0xFFF or len(path) > 4096:
            raise ValueError("not an index")
        paths.add(path)
    return paths


def tracked_in(top: Path) -> set[bytes]:
    """The paths in the index of the work tree at `top`. One that cannot be read tracks nothing, so no secret passes."""
    git = top / ".git"
    with suppress(OSError, ValueError):
        if git.is_file():
            with git.open("rb") as pointer:
                git = top / os.fsdecode(pointer.readline(4200).removeprefix(b"gitdir:").strip())
        if (index := git / "index").is_file() and index.stat().st_size <= MAX_INDEX:
            contents = index.read_bytes()
            for hash_size in (20, 32):
                with suppress(ValueError, IndexError, struct.error):
                    return paths_in_index(contents, hash_size)
    return set()


class Tracked:
    """The files that the nearest repository above each of them tracks, and the folders that hold such files."""

    def __init__(self) -> None:
        self._indexes: dict[Path, list[bytes]] = {}

    def __contains__(self, path: Path) -> bool:
        top = next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)
        if top is None:
            return False
        if top not in self._indexes:
            self._indexes[top] = sorted(one + b"/" for one in tracked_in(top))
        index, wanted = self._indexes[top], os.fsencode("".join(f"{name}/" for name in path.relative_to(top).parts))
        at = bisect_left(index, wanted)
        return at < len(index) and index[at].startswith(wanted)
