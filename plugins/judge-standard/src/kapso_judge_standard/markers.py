"""Reads the comments by which a file says what may change in it."""

import json
import re
from collections.abc import Iterable, Mapping

_COMMENT = rb"(?:#|//|/\*|\(\*|<!--|--|[;%!*])[ \t]*"
_BLOCK = re.compile(rb"(?<![\"'`])" + _COMMENT + rb"EVOLVE-BLOCK-(START|END)\b", re.IGNORECASE)
_TUNE = re.compile(_COMMENT + rb"tune[ \t]*:", re.IGNORECASE)

_DATA_SUFFIXES = """
7z arrow bin bz2 ckpt csv db gif gz h5 ico jpeg jpg jsonl mp3 mp4 npy npz onnx parquet pdf pickle
pkl png pt safetensors sqlite tar tgz tsv ttf wav webp whl woff woff2 xz zip zst
"""
_MAX_SEARCHED_FILES = 10_000
_MAX_SEARCHED_BYTES = 100 << 20

Line = tuple[str, bytes]
"""Where a line is, in words, and its text."""


def _notebook_lines(content: bytes) -> list[Line] | None:
    """The cells' sources, without the outputs and counters that change whenever it runs."""
    lines = []
    try:
        for number, cell in enumerate(json.loads(content)["cells"], 1):
            # A cell's type and tags decide whether it runs.
            heading = [cell["cell_type"], cell.get("metadata", {}).get("tags") or []]
            lines.append((f"cell {number}", b"\n" + json.dumps(heading).encode()))
            source = "".join(cell["source"]).encode(errors="replace").rstrip().splitlines()
            lines += [(f"cell {number}, line {n}", line) for n, line in enumerate(source, 1)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return lines


def _lines(path: str, content: bytes) -> list[Line]:
    if path.lower().endswith(".ipynb") and (cells := _notebook_lines(content)) is not None:
        return cells
    lines = content.removeprefix(b"\xef\xbb\xbf").rstrip().splitlines()
    return [(f"line {number}", line) for number, line in enumerate(lines, 1)]


def _markers(path: str, content: bytes) -> set[bytes]:
    if b"evolve-block-" not in content.lower():  # far cheaper than what follows
        return set()
    return {found.upper() for _, line in _lines(path, content) for found in _BLOCK.findall(line)}


def invites_edits(path: str, content: bytes) -> bool:
    return bool(_TUNE.search(content) or _markers(path, content))


def has_blocks(path: str, content: bytes) -> bool:
    return b"START" in _markers(path, content)


def may_have_blocks(files: Mapping[str, bytes], among: Iterable[str], in_doubt: bool) -> bool:
    """Whether any of these files has blocks, or `in_doubt` if they are too many to search."""
    data, size = set(_DATA_SUFFIXES.split()), 0
    paths = [path for path in among if path.rpartition(".")[2].lower() not in data]
    if len(paths) > _MAX_SEARCHED_FILES:
        return in_doubt
    for path in paths:
        size += len(content := files[path])
        if size > _MAX_SEARCHED_BYTES:
            return in_doubt
        if has_blocks(path, content):
            return True
    return False


def _fixed(lines: list[Line]) -> list[Line]:
    """The lines outside the blocks, markers included. A block may run to the end."""
    fixed, inside = [], False
    for place, line in lines:
        if marker := _BLOCK.search(line):
            inside = marker[1].upper() == b"START"
        if marker or not inside:
            fixed.append((place, line.rstrip()))
    return fixed


def change_outside_blocks(path: str, old: bytes, new: bytes) -> str | None:
    """The first place in `new` that differs outside the blocks, whatever the line endings."""
    lines = _lines(path, new)
    before, after = _fixed(_lines(path, old)), _fixed(lines)
    for (_, was), (place, line) in zip(before, after, strict=False):
        if was != line:
            return place
    if len(after) > len(before):
        return after[len(before)][0]
    if len(after) == len(before):
        return None
    return lines[-1][0] if lines else "line 1"
