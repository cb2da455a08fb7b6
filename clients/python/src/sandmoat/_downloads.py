"""Reads a tar that comes from a sandbox. It is not trusted."""

import os
import shutil
import stat
import tarfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Generic, TypeVar

from ._errors import IncompleteCopy, SandmoatError, SkippedFilesWarning
from ._git import Tracked, is_git_folder
from ._links import InnerLinks, Names

SPECIAL_FILE = "a device, pipe or socket"
MOUNTED_FOLDER = "a mounted folder"
# The server sends what it cannot copy as an empty FIFO, with the reason in this header.
REASON_HEADER = "SCHILY.xattr.user.sandmoat.skipped"

Files = TypeVar("Files", list[Path], dict[str, bytes])


@dataclass
class Copy(Generic[Files]):
    files: Files
    left_out: dict[str, str] = field(default_factory=dict)  # Links and special files, which have no contents to lose.
    lost: dict[str, str] = field(default_factory=dict)
    retryable: bool = False
    repositories: list[str] = field(default_factory=list)  # Each `.git` that the copy has made.

    def result(self) -> Files:
        if self.repositories:
            advice = "read their config and hooks before you run git there"
            warnings.warn(f"the sandbox wrote the repositories {self.repositories!r}; {advice}", stacklevel=3)
        if self.lost:
            raise IncompleteCopy(self.lost | self.left_out, self.files, self.retryable)
        if self.left_out:
            warnings.warn(SkippedFilesWarning(self.left_out), stacklevel=3)
        return self.files


class Protected(Exception):
    """Nothing may be written at the `path`, or beneath it."""

    def __init__(self, path: Path, reason: str) -> None:
        self.path, self.reason = path, reason


def is_whole(tar: IO[bytes]) -> bool:
    """tarfile takes an archive that was cut between two members for a whole one, so look for the end mark."""
    tar.seek(0)
    try:
        with tarfile.open(fileobj=tar, mode="r:") as archive:
            archive.getmembers()
            tar.seek(archive.offset)
    except tarfile.ReadError:
        return False
    return tar.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)


def members(tar: IO[bytes], copy: Copy[Files]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each file with its contents, each folder and each link. The other members are noted in `copy`."""
    tar.seek(0)
    with tarfile.open(fileobj=tar, mode="r:") as archive:
        for member in archive:
            name = member.name
            if not member.isfile() and not member.isdir() and not member.issym():
                reason = member.pax_headers.get(REASON_HEADER, "neither a file nor a folder")
                (copy.left_out if reason in (SPECIAL_FILE, MOUNTED_FOLDER) else copy.lost)[name] = reason
            elif {"", ".", ".."} & set(name.split("/")) or (os.name == "nt" and {"\\", ":"} & set(name)):
                raise SandmoatError(f"the archive has the unsafe name {name!r}")
            else:
                yield member, archive.extractfile(member) if member.isfile() else None


def read(tar: IO[bytes]) -> Copy[dict[str, bytes]]:
    copy: Copy[dict[str, bytes]] = Copy({})
    for member, contents in members(tar, copy):
        if contents:
            copy.files[member.name] = contents.read()
        elif member.issym():
            copy.left_out[member.name] = "a link"
    return copy


class Destination:
    """A local folder. Nothing is written through a link in it, or where it would change what git does in a
    repository that was there before.
    """

    IN_GIT = "it is a repository's existing .git, or would take the place of one"

    def __init__(self, folder: Path) -> None:
        self._real = folder.resolve()
        self._is_in_git = any(
            one.name.lower() == ".git" or is_git_folder(one) for one in (self._real, *self._real.parents)
        )
        if not self._is_in_git:
            folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._checked: dict[tuple[Path, str], Path] = {}
        self._made: set[Path] = set()
        self._tracked = Tracked()
        self.repositories: list[str] = []

    def _require_outside_git(self, place: Path) -> None:
        if is_git_folder(place):
            raise Protected(place, self.IN_GIT)
        # A new `.git` among tracked files would take them over. So would a `HEAD`, which can make a bare repository.
        is_dot_git = place.name.lower() == ".git"
        if is_dot_git or (place.name == "HEAD" and not os.path.lexists(place)):
            inside = place.relative_to(self._folder)
            if place.parent not in self._made and self._real / inside.parent in self._tracked:
                raise Protected(place, self.IN_GIT)
            if is_dot_git:
                self.repositories.append(inside.as_posix())

    def make_folder(self, names: Names) -> Path:
        if self._is_in_git:
            raise Protected(self._folder, self.IN_GIT)
        place = self._folder
        for name in names:
            # Each folder is judged once, before this copy has put anything in it.
            if (place, name) not in self._checked:
                inner = place / name
                self._require_outside_git(inner)
                if inner.is_symlink():
                    raise Protected(inner, "it is a link here, so nothing is written beneath it")
                if not inner.is_dir():
                    inner.mkdir(exist_ok=True)
                    self._made.add(inner)
                self._checked[place, name] = inner
            place = self._checked[place, name]
        return place

    @contextmanager
    def _replacing(self, names: Names) -> Iterator[Path]:
        """Gives a temporary path. Whatever happens, the name holds either the earlier file or the whole new one."""
        place = self.make_folder(names[:-1]) / names[-1]
        self._require_outside_git(place)
        temporary = place.with_name(f".sandmoat-{uuid.uuid4().hex}")
        try:
            yield temporary
            temporary.replace(place)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise

    def write(self, names: Names, mode: int, contents: IO[bytes]) -> Path:
        permissions = 0o777 if mode & stat.S_IXUSR else 0o666
        with (
            self._replacing(names) as temporary,
            open(temporary, "xb", opener=lambda path, flags: os.open(path, flags, permissions)) as file,
        ):
            shutil.copyfileobj(contents, file)
        return self._folder.joinpath(*names)

    def link(self, names: Names, target: str) -> None:
        with self._replacing(names) as temporary:
            temporary.symlink_to(target)


def unpack(tar: IO[bytes], folder: Path, top: str = "") -> Copy[list[Path]]:
    """Replaces files of the same name. A file that cannot be written does not stop the others.

    If all of the archive lies in one folder, `top` is its name, and no link may lead out of it.
    """
    copy: Copy[list[Path]] = Copy([])
    destination, links = Destination(folder), InnerLinks(folder, (top,) if top else ())

    @contextmanager
    def noting_failure(names: Names) -> Iterator[None]:
        try:
            yield
        except Protected as refusal:
            copy.lost[refusal.path.relative_to(folder).as_posix()] = refusal.reason
        except OSError as error:
            copy.lost["/".join(names)] = error.strerror or str(error)
            copy.retryable = True

    def make_link(names: Names, target: str) -> bool:
        with noting_failure(names):
            destination.link(names, target)
            return True
        return False

    for member, contents in members(tar, copy):
        names = tuple(member.name.split("/"))
        if member.issym():
            links.held[names] = member.linkname
            continue
        with noting_failure(names):
            if contents:
                copy.files.append(destination.write(names, member.mode, contents))
            else:
                destination.make_folder(names)
            links.written[names] = member.isdir()
    for names in links.settle(make_link):
        copy.left_out["/".join(names)] = "a link that leads out of what is copied"
    copy.repositories = destination.repositories
    return copy
