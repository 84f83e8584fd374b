"""`vitest bench`: its tables, `--outputJson` up to version 4, and version 5's JSON reporter."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Row, figure, figures

MARKS = ("  samples", '"rme"')

_GROUP = re.compile(
    r"( ++)[✓\u276f\u00d7↓] ++(?:\|[^|]++\| ++)?(.*?)(?: \([0-9][^()]*+\))?(?: [0-9.]++m?s)?"
)
_HEADER = re.compile(r" ++name ++hz ++min ++max ++mean ")
_ROW = re.compile(rf" ++(?:· )?(.*?\S)((?: ++{NUMBER}){{8}}) ++±.*")
_TIMES = "mean min max p75 p99"


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    groups: dict[int, str] = {}
    in_table = False
    for line in lines:
        if in_table and (row := _ROW.fullmatch(line)):
            cells = dict(
                zip(("hz", "min", "max", "mean", "p75", "p99"), row[2].split(), strict=False)
            )
            times = {column: figure(cells[column], "ms") for column in _TIMES.split()}
            name = " > ".join([*groups.values(), row[1]])
            yield Row(name, {"hz": figure(cells["hz"], "ops/s"), **times})
        elif group := _GROUP.fullmatch(line):
            depth = len(group[1])
            groups = {d: name for d, name in groups.items() if d < depth} | {depth: group[2]}
        else:
            in_table = bool(line and (in_table or _HEADER.match(line)))


def _parts(value: Any, key: str) -> list[Any]:
    parts = value.get(key) if isinstance(value, dict) else None
    return parts if isinstance(parts, list) else []


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    for document in documents:
        for group in (g for file in _parts(document, "files") for g in _parts(file, "groups")):
            for run in _parts(group, "benchmarks"):
                columns = figures(run, "hz", "ops/s") | figures(run, _TIMES, "ms")
                yield Row(f"{group['fullName']} > {run['name']}", columns)
        for file in _parts(document, "testResults"):
            tests = _parts(file, "assertionResults")
            for group in (group for test in tests for group in _parts(test, "benchmarks")):
                for run in _parts(group, "tasks"):
                    columns = figures({"hz": run["throughput"]["mean"]}, "hz", "ops/s")
                    columns |= figures(run["latency"], _TIMES, "ms")
                    yield Row(f"{file['name']} > {group['name']} > {run['name']}", columns)
