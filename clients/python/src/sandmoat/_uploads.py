"""Packs local files for a sandbox, without the secrets among them that the caller has not named."""

import io
import os
import stat
import tarfile
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from ._downloads import SPECIAL_FILE
from ._git import Tracked, is_git_folder, strip_config, strip_urls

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


def pack(source: Path, name: str, into: IO[bytes], exclude: Globs, include: Globs) -> dict[str, str]:
    """Links within a folder go as links. Returns what was held back unasked, with the reasons."""
    excluded, included, tracked = Patterns(exclude, source, name), Patterns(include, source, name), Tracked()
    top = source.resolve(strict=True)
    if not top.is_file() and not top.is_dir():
        raise ValueError(f"{str(source)!r} is {SPECIAL_FILE}")
    skipped = {}
    with tarfile.open(fileobj=into, mode="w") as archive:
        pending: list[tuple[Path, Path | None]] = [(top, None)]  # Each with the git folder that it is in.
        while pending:
            path, git_folder = pending.pop()
            names, mode = path.relative_to(top).parts, path.lstat().st_mode
            inside, shown = "/".join((name, *names)), str(source.joinpath(*names))
            is_unnamed_file = stat.S_ISREG(mode) and bool(names) and not included.match(names)
            may_be_branch = git_folder not in (None, path.parent)  # A branch may have any name.
            if excluded.match(names):
                continue
            if stat.S_ISDIR(mode):
                archive.add(path, inside, recursive=False)
                git_folder = path if is_git_folder(path) else git_folder
                pending += [(one, git_folder) for one in sorted(path.iterdir(), reverse=True)]
            elif not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
                skipped[shown] = SPECIAL_FILE
            elif is_unnamed_file and not may_be_branch and looks_secret(path, names) and path not in tracked:
                skipped[shown] = "an untracked file that may be a secret; `include` passes it"
            elif is_unnamed_file and git_folder and (stripped := without_credentials(path, git_folder)) is not None:
                skipped[shown] = "only the credentials in it; `include` passes them"
                info = tarfile.TarInfo(inside)
                info.size, info.mode = len(stripped), stat.S_IMODE(mode)
                archive.addfile(info, io.BytesIO(stripped))
            else:
                archive.add(path, inside)
    return skipped
