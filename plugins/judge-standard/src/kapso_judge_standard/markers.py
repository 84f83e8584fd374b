"""Reads the comments by which a file says what may change in it."""

import re

_COMMENT = rb"(?:#|//|/\*|\(\*|<!--|--|[;%!*])[ \t]*"
_BLOCK = re.compile(rb"(?<![\"'`])" + _COMMENT + rb"EVOLVE-BLOCK-(START|END)\b", re.IGNORECASE)
_TUNE = re.compile(_COMMENT + rb"tune[ \t]*:", re.IGNORECASE)


def invites_edits(content: bytes) -> bool:
    return bool(_TUNE.search(content) or _BLOCK.search(content))


def _fixed_lines(content: bytes) -> list[tuple[int, bytes]]:
    """The numbered lines outside the blocks, markers included. A block may run to the end."""
    fixed, inside = [], False
    lines = content.removeprefix(b"\xef\xbb\xbf").rstrip().splitlines()
    for number, line in enumerate(lines, 1):
        if marker := _BLOCK.search(line):
            inside = marker[1].upper() == b"START"
        if marker or not inside:
            fixed.append((number, line.rstrip()))
    return fixed


def has_blocks(content: bytes) -> bool:
    return any(marker[1].upper() == b"START" for marker in _BLOCK.finditer(content))


def change_outside_blocks(old: bytes, new: bytes) -> int | None:
    """The first line of `new` that differs outside the blocks, whatever the line endings."""
    before, after = _fixed_lines(old), _fixed_lines(new)
    for (_, was), (number, line) in zip(before, after, strict=False):
        if was != line:
            return number
    if len(after) > len(before):
        return after[len(before)][0]
    return None if len(after) == len(before) else len(new.splitlines()) or 1
