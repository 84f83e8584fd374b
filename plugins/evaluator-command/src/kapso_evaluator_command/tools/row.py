"""One benchmark's line in a suite's results."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

NUMBER = r"[0-9][0-9,]*+(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+"
"""As these tools print it: a comma marks thousands."""


class Figure(NamedTuple):
    value: float
    unit: str


@attrs.frozen
class Row:
    name: str
    figures: Mapping[str, Figure]
    """By the name of the column. The first is the tool's main one."""
    by_position: bool = False
    """True if the command line fixes the rows, and their names may hold a temporary path."""


def figure(number: str, unit: str) -> Figure:
    return Figure(float(number.replace(",", "")), unit)


def figures(fields: Mapping[str, Any], names: str, unit: str) -> dict[str, Figure]:
    """The numbers that a JSON object has under `names`, which spaces separate."""
    found = {name: fields.get(name) for name in names.split()}
    return {name: Figure(got, unit) for name, got in found.items() if isinstance(got, int | float)}
