"""Benchmark.js: each `String(event.target)`, or its benchmarks as JSON."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Figure, Row, figure

MARKS = (" ops/sec", '"hz"')

_ROW = re.compile(rf"\s*+(.*?\S) ++x ++({NUMBER}) ops/sec\b")


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    for row in filter(None, map(_ROW.match, lines)):
        yield Row(row[1], {"ops/sec": figure(row[2], "ops/sec")})


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    for document in documents:
        for run in document if isinstance(document, list) else [document]:
            match run:
                case {"name": str(name), "hz": int() | float() as hz, "stats": {"rme": _}} if hz:
                    yield Row(name, {"ops/sec": Figure(hz, "ops/sec")})
