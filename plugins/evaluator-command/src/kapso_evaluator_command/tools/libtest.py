"""Rust's `#[bench]`, and the tools that print like it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Figure, Row, figure

MARKS = ("bench:", '"bench"')

_NAME = re.compile(r"test (.*?\S) ++\.\.\.")
_RESULT = re.compile(rf"bench: *+({NUMBER}) (\w+/iter)(?:.* = ({NUMBER}) MB/s)?")


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    name = ""
    for line in lines:
        if named := _NAME.match(line):
            name = named[1]
        if name and (found := _RESULT.search(line)):
            speed = {"MB/s": figure(found[3], "MB/s")} if found[3] else {}
            yield Row(name, {found[2]: figure(found[1], found[2]), **speed})


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    for document in documents:
        match document:
            case {"type": "bench", "name": str(name), "median": int() | float() as median}:
                yield Row(name, {"ns/iter": Figure(median, "ns/iter")})
