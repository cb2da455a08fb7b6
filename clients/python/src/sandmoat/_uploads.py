"""Packs local files for a sandbox, without the secrets among them that the caller has not named."""

import io
import os
import posixpath
import stat
import tarfile
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, NamedTuple

from ._downloads import SPECIAL_FILE
from ._git import (
    Tracked,
    git_folder_of,
    git_text,
    is_git_folder,
    linked_repository,
    strip_config,
    strip_urls,
    without_work_tree_settings,
)

Globs = str | Iterable[str]

# These are the lists of `--in`, and a test compares the two.
SECRET_FILES = (
    *("*.env", ".env.*", ".env-*", ".env~", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.key", "*.p12", "*.pfx"),
)
SAMPLE_FILES = (".env.example", ".env.sample", ".env.template")
SECRET_FOLDERS = (".ssh", ".aws", ".kube", ".gnupg")
PEM_SEARCHED = 1024 * 1024


def looks_secret(file: Path, names: tuple[str, ...]) -> bool:
    """`names` is the file's path below the folder that is copied."""
    *folders, name = (one.lower() for one in names)
    if any(folder in SECRET_FOLDERS for folder in folders) or (*folders[-1:], name) == (".docker", "config.json"):
        return True
    if name.endswith(".pem"):
        with file.open("rb") as contents:
            return b"PRIVATE KEY" in contents.read(PEM_SEARCHED)
    return name not in SAMPLE_FILES and any(fnmatchcase(name, glob) for glob in SECRET_FILES)


def without_credentials(file: Path, git_folder: Path) -> bytes | None:
    """The contents to send for a file in a git folder, or None if it can go as it is."""
    name = file.relative_to(git_folder).as_posix()
    # Git notes the URLs that it was given in its configuration, in FETCH_HEAD, in merge messages and in its logs.
    is_at_top = "/" not in name and name not in ("index", "packed-refs") and not name.startswith("sharedindex.")
    if not is_at_top and not name.startswith(("logs/", "remotes/", "branches/", "lfs/logs/")):
        return None
    if b"\0" in (text := file.read_bytes()):
        return None
    # The configuration may include a file of any name.
    stripped = strip_config(text) if name.startswith("config") or text.lstrip().startswith(b"[") else strip_urls(text)
    return None if stripped == text else stripped


class Patterns:
    """A glob with no slash matches a name at any depth. One with a slash matches from the copied folder, or from the
    workspace, where that folder is the `destination`. It may also start with the path of the `source`.
    """

    def __init__(self, globs: Globs, source: Path, destination: str) -> None:
        given = [glob.rstrip("/") for glob in ([globs] if isinstance(globs, str) else globs)]
        if "" in given:
            raise ValueError("a glob in `exclude` or `include` is empty")
        # A star also matches slashes, so `**/` means the same, except that it may stand for no folder at all.
        self._globs = {one for glob in given for one in (glob, glob.replace("**/", "", 1))}
        # The source is compared as plain text, so that no star can match one of the folders above it.
        starts = {f"{spell(source).lstrip('/')}/" for spell in (os.path.normpath, os.path.abspath, os.path.realpath)}
        paths = {glob.removeprefix("./").removeprefix("/") for glob in self._globs}
        self._globs |= {"/" + path.removeprefix(start) for path in paths for start in starts if path.startswith(start)}
        self._destination = destination

    def match(self, names: tuple[str, ...]) -> bool:
        """Whether one matches this path below the copied folder, or a folder that the path is in."""
        return bool(names) and any(self._matches(glob, names) for glob in self._globs)

    def _matches(self, glob: str, names: tuple[str, ...]) -> bool:
        if "/" not in glob:
            return any(fnmatchcase(name, glob) for name in names)
        path, glob = "/".join(names), glob.removeprefix("./").removeprefix("/")
        return any(fnmatchcase(f"{one}/", f"{glob}/*") for one in (path, f"{self._destination}/{path}"))


class Pending(NamedTuple):
    """A local file or folder that is still to be packed."""

    path: Path
    names: tuple[str, ...]  # Its path below the copied folder.
    git_folder: Path | None = None  # The one that it is in.
    # If that folder stands in for a `.git` file, whether a path in it is wanted.
    is_wanted: Callable[[str], bool] | None = None


def relocated(file: Pending, top: Path, destination: str, contents: bytes | None) -> bytes | None:
    """What to send for a file in which git has noted places on this machine. `contents` is what would be sent anyway,
    and None stands for the file as it is.
    """
    path = file.path
    if file.is_wanted and path.parent == file.git_folder and path.name in ("config", "config.worktree"):
        return without_work_tree_settings(path.read_bytes() if contents is None else contents)
    if file.names and path.name == ".git" and is_copied_too(target := git_folder_of(path.parent), top):
        return os.fsencode(f"gitdir: {os.path.relpath(target, path.parent)}\n")
    if path.name == "gitdir" and path.parent == file.git_folder and (back := Path(git_text(path))).is_relative_to(top):
        return os.fsencode(posixpath.join("/workspace", destination, *back.relative_to(top).parts) + "\n")
    return contents


def is_copied_too(git_folder: Path, top: Path) -> bool:
    return git_folder.is_relative_to(top) and git_folder.is_dir() and is_git_folder(git_folder)


def pack(source: Path, destination: str, into: IO[bytes], exclude: Globs, include: Globs) -> dict[str, str]:
    """Links within a folder go as links. Returns what was held back unasked, with the reasons.

    For an absolute `destination`, the archive is to be unpacked at the root.
    """
    name = destination.lstrip("/") or "."
    excluded, included, tracked = Patterns(exclude, source, name), Patterns(include, source, name), Tracked()
    top = source.resolve(strict=True)
    if not top.is_file() and not top.is_dir():
        raise ValueError(f"{str(source)!r} is {SPECIAL_FILE}")
    skipped = {}
    with tarfile.open(fileobj=into, mode="w") as archive:
        pending = [Pending(top, ())]
        while pending:
            path, names, git_folder, is_wanted = this = pending.pop()
            mode, inside, shown = path.lstat().st_mode, "/".join((name, *names)), str(source.joinpath(*names))
            is_unnamed_file = stat.S_ISREG(mode) and bool(names) and not included.match(names)
            may_be_branch = git_folder not in (None, path.parent)  # A branch may have any name.
            if excluded.match(names):
                continue
            if (
                is_wanted
                and git_folder
                and path != git_folder
                and not is_wanted(path.relative_to(git_folder).as_posix() + ("/" if stat.S_ISDIR(mode) else ""))
            ):
                continue
            is_pointer = stat.S_ISREG(mode) and names[-1:] == (".git",) and not git_folder
            if is_pointer and not is_copied_too(git_folder_of(path.parent), top):
                if parts := linked_repository(path.parent):
                    pending += [Pending(folder, names, folder, test) for folder, test in reversed(parts)]
                    continue
                skipped[shown] = "only its repository, which does not name it as a work tree or is in a reftable"
            if stat.S_ISDIR(mode):
                archive.add(path, inside, recursive=False)
                git_folder = path if is_git_folder(path) and not is_wanted else git_folder
                inner = sorted(path.iterdir(), reverse=True)
                pending += [Pending(one, (*names, one.name), git_folder, is_wanted) for one in inner]
            elif stat.S_ISLNK(mode):
                archive.add(path, inside)
            elif not stat.S_ISREG(mode):
                skipped[shown] = SPECIAL_FILE
            elif is_unnamed_file and not may_be_branch and looks_secret(path, names) and path not in tracked:
                skipped[shown] = "an untracked file that may be a secret; `include` passes it"
            else:
                stripped = without_credentials(path, git_folder) if is_unnamed_file and git_folder else None
                if stripped is not None:
                    skipped[shown] = "only the credentials in it; `include` passes them"
                add_file(archive, path, inside, relocated(this, top, destination, stripped))
    return skipped


def add_file(archive: tarfile.TarFile, path: Path, name: str, contents: bytes | None) -> None:
    if contents is None:
        archive.add(path, name)
        return
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(contents), stat.S_IMODE(path.lstat().st_mode)
    archive.addfile(info, io.BytesIO(contents))
