"""`asv run`, and the file that it leaves in its `results` folder."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import Figure, Row

MARKS = ("···", '"result_columns"')

_LINE = re.compile(r"(?:\[ *+[0-9.]++%\] )?··· (\S++) ++(\S++)")
_VALUE = re.compile(r"(-?[0-9]++(?:\.[0-9]++)?(?:e[-+]?[0-9]++)?)(?:±[0-9.e+-]++)?([^\W\d]{0,2})")
_BYTES = {letter: 1000**power for power, letter in enumerate("kMGT", 1)}
_RULE = re.compile(r"=++(?: =++)++$")


def _row(name: str, params: Sequence[str], value: float, unit: str) -> Row:
    """A benchmark's name says what it measures."""
    function = name.rpartition(".")[2].lower()
    name += f"({', '.join(params)})" * bool(params)
    if unit in _BYTES or function.startswith(("mem", "peakmem")):
        return Row(name, {"memory": Figure(value * _BYTES.get(unit, 1), "B")})
    if unit or function.startswith("time"):
        return Row(name, {"time": Figure(value, {"m": "min", "": "s"}.get(unit, unit))})
    return Row(name, {"track": Figure(value, "")})


def _cell(name: str, params: Sequence[str], text: str) -> Iterator[Row]:
    if found := _VALUE.fullmatch(text):
        yield _row(name, params, float(found[1]), found[2])


def _table(name: str, rule: re.Match[str], lines: Iterator[str]) -> Iterator[Row]:
    """Parameters run down the left columns, and the last ones may run across the top."""
    spans = [column.span() for column in re.finditer("=+", rule.string)]
    head = list(itertools.takewhile(lambda line: not _RULE.search(line), lines))
    is_across = len(head) > 1 and head[0].lstrip().startswith("--")
    if is_across:
        body = list(itertools.takewhile(lambda line: not _RULE.search(line), lines))
    else:
        body = head[2:]
    start = head[1].rfind(" ") + 1 if is_across else spans[-1][0]
    for line in body:
        down = [line[a:b].strip() for a, b in spans if a < start]
        for a, b in spans[len(down) :]:
            across = head[-1][a:b].strip().split(" / ") if is_across else []
            yield from _cell(name, down + across, line[a:b].strip())


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    name, rest = "", iter(lines)
    for line in rest:
        if "···" not in line:
            continue
        if rule := _RULE.search(line):
            yield from _table(name, rule, rest)
        elif found := _LINE.match(line):
            name = found[1]
            yield from _cell(name, (), found[2])


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    for document in documents:
        match document:
            case {"result_columns": list(columns), "results": dict(results)}:
                for name, cells in results.items():
                    fields = dict(zip(columns, cells, strict=False))
                    choices = itertools.product(*fields.get("params") or ())
                    for params, value in zip(choices, fields.get("result") or (), strict=False):
                        if isinstance(value, int | float):
                            yield _row(name, [param.strip("'") for param in params], value, "")
