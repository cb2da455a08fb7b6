"""Chooses the links of a download that can be made on this machine, by the rules of `--out`."""

import os
from collections.abc import Callable
from pathlib import Path

LONGEST_CHAIN = 40  # Linux follows no more.
Names = tuple[str, ...]


class InnerLinks:
    """Such a link is relative, and leads through real folders to something that came with the download or to nothing.
    So it cannot show anything that was here before, by itself or through the links of this download or a later one.

    The download brings the folder `top` beneath the local `folder`, where all paths start.
    """

    def __init__(self, folder: Path, top: Names) -> None:
        self._folder, self._top = folder, top
        self.written: dict[Names, bool] = {}  # Each entry that has been written, and whether it is a folder.
        self.held: dict[Names, str] = {}  # Each link that is still to be judged, and its target.

    def settle(self, make: Callable[[Names, str], bool]) -> list[Names]:
        """Passes each link that may be made to `make`, which says whether it was. Returns the others.

        A link to a link is judged only once that one has been made or refused.
        """
        refused = []
        for _ in range(LONGEST_CHAIN):
            for link, target in list(self.held.items()):
                end = self._trace(link, target)
                if end in self.held:
                    continue
                del self.held[link]
                if end is None:
                    refused.append(link)
                elif make(link, target):
                    self.written[link] = False
        return [*refused, *self.held]

    def _trace(self, link: Names, target: str) -> Names | None:
        """The place that it names, or None if it must be refused."""
        place = link[:-1]
        if os.name == "nt" or not target or target.startswith("/") or "\0" in target:
            return None
        if place[: len(self._top)] != self._top:
            return None
        # Only real folders may be on the way, because a later download can put a link in the place of anything else. It
        # can do so at the last name too, but that link is then judged by these rules, and this one leads where it does.
        in_folder = True
        for name in (name for name in target.split("/") if name not in ("", ".")):
            if not in_folder or (name == ".." and place == self._top):
                return None
            place = place[:-1] if name == ".." else (*place, name)
            in_folder = name == ".." or self.written.get(place, False)
        return place if in_folder or place in self.held or place in self.written or self._is_absent(place) else None

    def _is_absent(self, place: Names) -> bool:
        try:
            self._folder.joinpath(*place).lstat()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False
