"""Chooses what is read of a very long output, so that time and memory stay bounded."""

import io
from collections import deque
from collections.abc import Callable, Iterator

BLOCK = 64 << 10
PART = 4 << 20


class _Latest:
    """The latest blocks that fit in `PART` bytes, and at least one."""

    def __init__(self) -> None:
        self.blocks: deque[bytes] = deque()
        self.size = 0

    def add(self, block: bytes) -> list[bytes]:
        """Returns the blocks that had to make room."""
        self.blocks.append(block)
        self.size += len(block)
        dropped = []
        while self.size > PART and len(self.blocks) > 1:
            dropped.append(self.blocks.popleft())
            self.size -= len(dropped[-1])
        return dropped


class Excerpt:
    """An output's start and end, and between them the last blocks that may give the score."""

    def __init__(self, is_relevant: Callable[[str], object]) -> None:
        self.is_whole = True
        self._is_relevant = is_relevant
        self._block = bytearray()
        self._start, self._middle, self._end = _Latest(), _Latest(), _Latest()
        self._past_start = False

    def add_line(self, line: str) -> None:
        size = len(self._block)
        # An indented JSON object stays in one block if it can.
        if size > BLOCK and (size > PART or line[:1] not in ' \t"}'):
            self._close_block()
        self._block += line[-PART:].encode()
        self._block.append(10)

    def _close_block(self) -> None:
        closed, self._block = bytes(self._block), bytearray()
        for block in self._end.add(closed):
            self._past_start = self._past_start or self._start.size + len(block) > PART + BLOCK
            if not self._past_start:
                self._start.blocks.append(block)
                self._start.size += len(block)
            elif not self._is_relevant(block.decode()):
                self.is_whole = False
            elif self._middle.add(block):
                # A score at the start may have been superseded in what was just dropped.
                self._start.blocks.clear()
                self.is_whole = False

    def text(self) -> str:
        self._close_block()
        parts = (self._start, self._middle, self._end)
        return b"".join(block for part in parts for block in part.blocks).decode()

    def blocks(self) -> Iterator[Iterator[str]]:
        """The lines that were kept, in groups that no JSON object spans."""
        self._close_block()
        for part in (self._start, self._middle, self._end):
            for block in part.blocks:
                yield (line[:-1].decode() for line in io.BytesIO(block))
