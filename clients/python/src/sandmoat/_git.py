"""What a copy must know about a repository. It runs no git, since a sandbox may have written that repository."""

import os
import re
import struct
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

MAX_INDEX = 1024 * 1024 * 1024
MAX_TEXT = 1024 * 1024
# Only what git itself keeps in a git folder is copied, since a sandbox can make a folder of the user's look like one.
# These are the globs of `--in`, in which `*` also matches a slash. A folder's path is matched with a slash at its end.
# gitrepository-layout(5) says which parts the work trees of a repository share.
SHARED_PARTS = (
    *("config", "packed-refs", "shallow", "description", "objects/", "objects/[0-9a-f][0-9a-f]/*", "objects/pack/*"),
    *("objects/info/*", "refs/", "refs/*/*", "refs/stash", "logs/", "logs/refs/*", "info/", "info/exclude"),
    *("info/attributes", "info/grafts", "info/refs", "hooks/", "hooks/pre-*", "hooks/post-*", "hooks/*-msg"),
    *("hooks/reference-transaction", "hooks/fsmonitor-watchman", "rr-cache/*", "lfs/*"),
)
UNSHARED_PARTS = ("refs/bisect/*", "refs/worktree/*", "refs/rewritten/*")
# A submodule in `modules` is left out, because it is copied into its own work tree.
OWN_PARTS = (
    *("HEAD", "*_HEAD", "index", "sharedindex.*", "config.worktree", "logs/HEAD", "info/sparse-checkout", "*_MSG"),
    *("*_EDITMSG", "MERGE_*", "AUTO_MERGE", "BISECT_*", "rebase-merge/*", "rebase-apply/*", "sequencer/*"),
    "reftable/*",
)
WORK_TREE_SETTING = re.compile(r"^[ \t]*worktree[ \t]*=(.*)", re.IGNORECASE | re.MULTILINE)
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


def without_settings(text: bytes, drops: Callable[[bytes, bytes, bytes], bool]) -> bytes:
    """`drops` is given the section and the key of each setting in lower case, and then the whole setting."""
    section = b""

    def strip(part: re.Match[bytes]) -> bytes:
        nonlocal section
        if part["section"] is not None:
            section = part["section"].lower()
        key = part["key"] or part["disabled"]
        return b"" if key and drops(section, key.lower(), part[0]) else part[0]

    return CONFIG_PART.sub(strip, text)


def strip_config(text: bytes) -> bytes:
    def is_credential(section: bytes, key: bytes, setting: bytes) -> bool:
        return section == b"credential" or bool(SECRET_KEY.search(key)) or (b"proxy" in key and b"@" in setting)

    return strip_urls(without_settings(text, is_credential))


def without_work_tree_settings(text: bytes) -> bytes:
    return without_settings(text, lambda section, key, _: section == b"core" and key in (b"worktree", b"bare"))


def git_text(path: Path) -> str:
    """The start of one of git's small files. It is empty if there is no such regular file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return os.fsdecode(file.read(MAX_TEXT)).replace("\0", "").strip()
    return ""


def git_folder_of(work_tree: Path) -> Path:
    """The real path of the folder with a work tree's HEAD and index."""
    pointer = git_text(work_tree / ".git").partition("\n")[0].removeprefix("gitdir:").strip()
    return Path(os.path.realpath(work_tree / (pointer or ".git")))


def has_git_config(folder: Path) -> bool:
    """A sandbox can add the other markers around a file of the user's that happens to be named `config`."""
    return "repositoryformatversion" in git_text(folder / "config")


def is_beneath_modules(folder: Path) -> bool:
    """A submodule's name may have slashes, so its git folder can lie at any depth."""
    return any(above.name == "modules" and is_git_folder(above.parent) for above in folder.parents)


def linked_repository(work_tree: Path) -> list[tuple[Path, Callable[[str], bool]]]:
    """The folders that make up the repository of a linked work tree or a submodule. Each comes with a test of whether
    a path in it belongs in the `.git` of an ordinary repository. A folder's path must end with a slash.

    There are none unless the repository also points back at the work tree. A sandbox may have written the `.git` file,
    and must not be able to name a repository of this machine for the next run to be given.
    """
    own = git_folder_of(work_tree)

    def leads_to(path: str) -> Path:
        return Path(os.path.realpath(own / path))

    def matches(path: str, parts: tuple[str, ...]) -> bool:
        return any(fnmatchcase(path, part) for part in parts)

    def is_own(path: str) -> bool:
        return matches(path, SHARED_PARTS + OWN_PARTS)

    def is_shared(path: str) -> bool:
        return matches(path, SHARED_PARTS) and not matches(path, UNSHARED_PARTS)

    if not is_git_folder(own):
        return []
    if not os.path.exists(own / "commondir"):
        if not is_beneath_modules(own) or not has_git_config(own):
            return []
        named = WORK_TREE_SETTING.findall(git_text(own / "config") + "\n" + git_text(own / "config.worktree"))
        return [(own, is_own)] if named and leads_to(named[-1].strip().strip('"')) == work_tree else []
    common = leads_to(git_text(own / "commondir"))
    # No download writes into an existing repository, so a sandbox cannot have made a folder in its `worktrees`.
    points_back = leads_to(git_text(own / "gitdir")) == work_tree / ".git" and own.parent == common / "worktrees"
    # Each work tree has a reftable of its own, and only git can join two of them.
    if (
        not points_back
        or not is_git_folder(common)
        or not has_git_config(common)
        or os.path.exists(common / "reftable")
    ):
        return []
    return [(common, is_shared), (own, is_own)]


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
    with suppress(OSError, ValueError):
        if (index := git_folder_of(top) / "index").is_file() and index.stat().st_size <= MAX_INDEX:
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
