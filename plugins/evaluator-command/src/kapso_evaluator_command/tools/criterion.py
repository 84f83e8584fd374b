"""Criterion.rs, and `cargo criterion --message-format=json`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Figure, Row, figure

MARKS = ("time:   [", "time: [", "benchmark-complete")

_ESTIMATE = rf"({NUMBER}) ++([^\s\]]++)"
_INTERVAL = re.compile(rf"(?<= )(time|thrpt): ++\[ *+{_ESTIMATE} ++{_ESTIMATE} ++{_ESTIMATE}\]")


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    rows: dict[str, dict[str, Figure]] = {}
    name = ""
    for line in lines:
        found = _INTERVAL.search(line)
        # A long name has a line to itself.
        name = (line[: found.start()] if found else line).strip() or name
        if found and name:
            rows.setdefault(name, {})[found[1]] = figure(found[4], found[5])
    return (Row(*row) for row in rows.items())


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    for document in documents:
        match document:
            case {
                "reason": "benchmark-complete",
                "id": str(name),
                "typical": {"estimate": int() | float() as value, "unit": str(unit)},
            }:
                yield Row(name, {"time": Figure(value, unit)})
