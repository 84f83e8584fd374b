"""JMH's closing table, and its `-rf json`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import Figure, Row

MARKS = ("thrpt", "avgt", " sample ", " ss ", "primaryMetric")

# JMH marks no thousands, so a comma is the locale's decimal point.
_ROW = re.compile(
    r"(?:\[\w+\] ++)?(?P<name>[\w.$]++)(?::·?(?P<column>\S++))?(?P<params>(?: ++\S++)*?)"
    r" ++(?P<mode>thrpt|avgt|sample|ss) ++(?:[0-9]++ ++)?"
    r"(?:(?P<score>[0-9]++(?:[.,][0-9]++)?)|≈ (?:0|10(?P<power>⁻[⁰¹²³⁴-⁹]{1,2})))"
    r"(?: ++(?:[^\s0-9]|\+/?-) *+\S++)? ++(?P<unit>\S++)"
)
_RAISED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")

_Found = Mapping[tuple[str, str], Mapping[str, Figure]]


def _rows(found: _Found) -> Iterator[Row]:
    modes = Counter(name for name, _ in found)
    for (name, mode), columns in found.items():
        yield Row(name + f" ({mode})" * (modes[name] > 1), columns)


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    found: dict[tuple[str, str], dict[str, Figure]] = {}
    for row in filter(None, map(_ROW.fullmatch, lines)):
        name = "/".join([row["name"], *(p for p in row["params"].split() if p != "N/A")])
        number = f"1e{row['power'].translate(_RAISED)}" if row["power"] else row["score"] or "0"
        if (name, row["mode"]) in found or ("/" in row["unit"] and not row["column"]):
            value = Figure(float(number.replace(",", ".")), row["unit"])
            found.setdefault((name, row["mode"]), {})[row["column"] or row["unit"]] = value
    return _rows(found)


def _figures(results: Mapping[str, Any]) -> Iterator[tuple[str, Figure]]:
    for column, result in results.items():
        match result:
            case {"score": int() | float() as score, "scoreUnit": str(unit)}:
                yield column.lstrip("·") or unit, Figure(score, unit)


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    found = {}
    for run in (run for document in documents if isinstance(document, list) for run in document):
        match run:
            case {"benchmark": str(name), "mode": str(mode), "primaryMetric": primary}:
                params = [str(value) for _, value in sorted(run.get("params", {}).items())]
                if columns := dict(_figures({"": primary})):
                    columns |= _figures(run.get("secondaryMetrics", {}))
                    found["/".join([name, *params]), mode] = columns
    return _rows(found)
