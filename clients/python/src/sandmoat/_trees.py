"""Local files to and from tars. A tar that comes from a sandbox is not trusted."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ._errors import SandmoatError


def pack(source: Path, name: str, into: IO[bytes]) -> None:
    """Links within a folder go as links."""
    with tarfile.open(fileobj=into, mode="w") as archive:
        archive.add(source.resolve(strict=True), name)


def members(tar: IO[bytes]) -> Iterator[tuple[list[str], int, IO[bytes] | None]]:
    """Each member's path and mode, and unless it is a folder its contents."""
    tar.seek(0)
    with tarfile.open(fileobj=tar, mode="r:") as archive:
        for member in archive:
            names = member.name.split("/")
            if {"", ".", ".."} & set(names) or (os.name == "nt" and {"\\", ":"} & set(member.name)):
                raise SandmoatError(f"the archive has the unsafe name {member.name!r}")
            if member.isfile() or member.isdir():
                yield names, member.mode, archive.extractfile(member)


def read(tar: IO[bytes]) -> dict[str, bytes]:
    return {"/".join(names): contents.read() for names, _, contents in members(tar) if contents}


def unpack(tar: IO[bytes], folder: Path) -> list[Path]:
    """Replaces files of the same name, and writes through no link."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for names, mode, contents in members(tar):
        place = folder
        for name in names[:-1] if contents else names:
            place /= name
            if place.is_symlink():
                raise SandmoatError(f"{str(place)!r} is a link, so nothing is written beneath it")
            place.mkdir(exist_ok=True)
        if contents:
            place /= names[-1]
            place.unlink(missing_ok=True)
            made = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if mode & stat.S_IXUSR else 0o666)
            with open(made, "wb") as file:
                shutil.copyfileobj(contents, file)
            written.append(place)
    return written
