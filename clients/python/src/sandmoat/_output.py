"""Bounds a command's output as the server does for `exec`."""

MAX_OUTPUT = 8 * 1024 * 1024
HALF = MAX_OUTPUT // 2


class BothEnds:
    """Keeps the start and the end of a long output, with a line between them that says how much is missing."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._total = 0

    @property
    def truncated(self) -> bool:
        return self._total > MAX_OUTPUT

    def add(self, piece: bytes) -> None:
        self._total += len(piece)
        self._kept += piece
        if len(self._kept) > MAX_OUTPUT + HALF:  # Shortening moves the end, so it waits until there is much to drop.
            del self._kept[HALF:-HALF]

    def __bytes__(self) -> bytes:
        if not self.truncated:
            return bytes(self._kept)
        mark = b""
        for _ in range(3):  # The mark takes room too, which can add a digit to its own number.
            mark = b"\n[%d bytes left out]\n" % (self._total - MAX_OUTPUT + len(mark))
        return bytes(self._kept[:HALF] + mark + self._kept[len(mark) - HALF :])
