"""Finds the rows of benchmark suites in a text. Each tool has a reader of its own.

A reader is a module with `MARKS`, one of which its tool's output always holds, and the functions
`from_text` and `from_json`.
"""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from kapso_evaluator_command.tools import (
    asv,
    benchmark_js,
    criterion,
    go,
    google_benchmark,
    hyperfine,
    jmh,
    libtest,
    pytest_benchmark,
    vitest,
)
from kapso_evaluator_command.tools.row import Row

_READERS = (
    go,
    libtest,
    criterion,
    jmh,
    google_benchmark,
    pytest_benchmark,
    hyperfine,
    vitest,
    benchmark_js,
    asv,
)
_MAX_LINE, _MAX_BROKEN_DOCUMENTS = 4096, 100
_DOCUMENT = re.compile(r'^(?:\[\s*+)?\{\s*+"', re.MULTILINE)


def may_hold_rows(text: str) -> bool:
    return any(mark in text for reader in _READERS for mark in reader.MARKS)


def _documents(text: str) -> Iterator[Any]:
    decoder, position, broken = json.JSONDecoder(), 0, 0
    # An error costs a count of all the lines before it.
    while broken < _MAX_BROKEN_DOCUMENTS and (found := _DOCUMENT.search(text, position)):
        try:
            document, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError):
            position, broken = found.end(), broken + 1
        else:
            yield document


def _is_usable(row: Row) -> bool:
    return bool(row.figures) and all(math.isfinite(got.value) for got in row.figures.values())


def rows_in(text: str) -> list[Row]:
    """The rows in their order. A tool's JSON counts over its table."""
    readers = [reader for reader in _READERS if any(mark in text for mark in reader.MARKS)]
    if not readers:
        return []
    documents = list(_documents(text))
    lines = [line.rstrip() for line in text.split("\n") if len(line) <= _MAX_LINE]
    rows: list[Row] = []
    for reader in readers:
        found = []
        # Other programs use the same keys for other things.
        with contextlib.suppress(AttributeError, KeyError, TypeError, OverflowError):
            found = list(filter(_is_usable, reader.from_json(documents)))
        rows += found or filter(_is_usable, reader.from_text(lines))
    return rows
