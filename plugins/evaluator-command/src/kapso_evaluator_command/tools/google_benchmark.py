"""Google Benchmark's table and JSON. Of repetitions, the mean counts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Figure, Row, figure, figures

MARKS = ("Iterations", "BM_", '"cpu_time"')

_TIME = rf" ++({NUMBER}) ([num]?s)"
_ROW = re.compile(rf"(\S.*?)(?<! ){_TIME}{_TIME} ++[0-9]++(?: (.*))?")
_COUNTER = re.compile(rf"(\w+)=({NUMBER})(\S*)")
_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv)")


def _without_aggregates(rows: Iterable[Row]) -> Iterator[Row]:
    rows = list(rows)
    names = {row.name for row in rows}
    for row in rows:
        found = _AGGREGATE.fullmatch(row.name)
        if not (found and {f"{found[1]}_mean", f"{found[1]}_stddev"} <= names):
            yield row
        elif found[2] == "mean":
            yield Row(found[1], row.figures)


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    rows = []
    for row in filter(None, map(_ROW.fullmatch, lines)):
        times = {"time": figure(row[2], row[3]), "cpu_time": figure(row[4], row[5])}
        counters = {name: figure(*value) for name, *value in _COUNTER.findall(row[6] or "")}
        rows.append(Row(row[1], times | counters))
    return _without_aggregates(rows)


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    rows = []
    for document in documents:
        for run in document.get("benchmarks", ()) if isinstance(document, dict) else ():
            match run:
                case {"error_occurred": True} | {"skipped": True}:
                    pass
                case {"name": str(name), "real_time": int() | float() as time, "time_unit": unit}:
                    columns = {"time": Figure(time, str(unit))} | figures(run, "cpu_time", unit)
                    rates = figures(run, "bytes_per_second items_per_second", "/s")
                    rows.append(Row(name, columns | rates))
    return _without_aggregates(rows)
