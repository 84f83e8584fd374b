"""hyperfine's report and its `--export-json`, as versions 1 and 2 write them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Figure, Row, figure, figures

MARKS = ("Benchmark 1: ", "Benchmark #1: ", '"command"')

_HEADING = re.compile(r"Benchmark #?[0-9]+: (.*?)(?: \([0-9]+ runs?\))?")
_TIME = re.compile(rf"  Time \((?:mean|abs) [^)]*\): ++({NUMBER}) (\S+)")
_PROCESSOR = re.compile(rf"(User|System): ({NUMBER}) (\w+)")
_METRIC = re.compile(rf"  ([A-Z][\w-]*+(?: [A-Za-z]++)*+)  ++({NUMBER})(?: ([^\s±]++))?")
_COLUMNS = {
    "time_wall_clock": "time",
    "wall time": "time",
    "time_cpu": "cpu_time",
    "cpu time": "cpu_time",
    "time_user": "user",
    "user time": "user",
    "time_system": "system",
    "system time": "system",
    "memory_peak_resident": "memory",
}
_UNITS = {"second": "s", "byte": "B"}


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    rows: list[tuple[str, dict[str, Figure]]] = []
    for line in lines:
        if heading := _HEADING.fullmatch(line):
            rows.append((heading[1], {}))
        elif rows and (found := _TIME.match(line)):
            rows[-1][1]["time"] = figure(found[1], found[2])
            rows[-1][1].update((name, figure(*got)) for name, *got in _PROCESSOR.findall(line))
        elif rows and (found := _METRIC.match(line)):
            column = _COLUMNS.get(found[1].lower(), found[1].lower())
            rows[-1][1][column] = figure(found[2], found[3] or "")
    return (Row(name, columns, by_position=True) for name, columns in rows)


def _of_version_2(summary: dict[str, Any], primary: str) -> dict[str, Figure]:
    columns = {}
    for metric in sorted(summary, key=lambda metric: metric != primary):
        match summary[metric]:
            case {"mean": int() | float() as mean} as found:
                unit = _UNITS.get(found.get("unit"), "")
                columns[_COLUMNS.get(metric, metric)] = Figure(mean, unit)
                columns |= figures(found, "median min max" * (metric == primary), unit)
    return columns


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    for document in documents:
        for result in document.get("results", ()) if isinstance(document, dict) else ():
            match result:
                case {"command": str(command), "summary": dict(summary)}:
                    columns = _of_version_2(summary, document.get("primary_metric"))
                    yield Row(str(result.get("name") or command), columns, by_position=True)
                case {"command": str(command), "mean": int() | float() as mean}:
                    others = figures(result, "median min max user system", "s")
                    yield Row(command, {"time": Figure(mean, "s"), **others}, by_position=True)
