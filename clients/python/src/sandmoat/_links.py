"""Chooses the links of a download that can be made on this machine, by the rules of `--out`."""

import os
from collections.abc import Callable
from pathlib import Path

LONGEST_CHAIN = 40  # Linux follows no more.
Names = tuple[str, ...]


class InnerLinks:
    """Such a link is relative, and leads to something that came with the download or to nothing. So it cannot show
    anything that was here before, by itself or through other links.

    The download brings the folder `top` beneath the local `folder`, where all paths start.
    """

    def __init__(self, folder: Path, top: Names) -> None:
        self._folder, self._top = folder, top
        self.written: dict[Names, bool] = {}  # Each file and folder of the download, and whether it is a folder.
        self.held: dict[Names, str] = {}  # Each link that is still to be judged, and its target.
        self._made: dict[Names, Names] = {}  # Each link, and where it leads in the end.

    def settle(self, make: Callable[[Names, str], bool]) -> list[Names]:
        """Passes each link that may be made to `make`, which says whether it was. Returns the others.

        A link is judged only once every link on its way has been made or refused.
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
                    self._made[link] = end
        return [*refused, *self.held]

    def _trace(self, link: Names, target: str) -> Names | None:
        """Where it leads, or the first held link on its way. None if it must be refused."""
        place = link[:-1]
        if os.name == "nt" or not target or target.startswith("/") or "\0" in target:
            return None
        if place[: len(self._top)] != self._top:
            return None
        # `..` is safe only after real folders. A later download can put a link in the place of anything else.
        only_folders = True
        for name in (name for name in target.split("/") if name not in ("", ".")):
            if name == "..":
                if not only_folders or place == self._top:
                    return None
                place = place[:-1]
                continue
            place += (name,)
            if place in self.held:
                break
            only_folders = only_folders and place not in self._made and self.written.get(place, False)
            if place in self._made:
                place = self._made[place]
            elif place not in self.written and not self._is_absent(place):
                return None
        return place

    def _is_absent(self, place: Names) -> bool:
        try:
            self._folder.joinpath(*place).lstat()
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False
