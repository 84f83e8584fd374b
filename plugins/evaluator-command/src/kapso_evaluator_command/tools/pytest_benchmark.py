"""pytest-benchmark's tables, and its `--benchmark-json`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Figure, Row, figure, figures

MARKS = ("Name (time in ", '"fullname"')

_HEADER = re.compile(r"Name \(time in (\w+)\)(.*)")
_TITLE = re.compile(r"(\w+)(?: \((\w+/s)\))?")
_RATIO = re.compile(r" \((?:>?[0-9.]+|inf|nan)\)(?!\S)")
_SAVED_RUN = re.compile(r".* \([0-9]{4}_\S*\)")
_TIMES = "mean median min max"
_RATES = {"": "ops/s", "Kops/s": "ops/ms", "Mops/s": "ops/us"}


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    found: dict[str, list[dict[str, Figure]]] = defaultdict(list)
    units: dict[str, str] = {}
    for line in lines:
        if header := _HEADER.match(line):
            titles = _TITLE.findall(header[2])
            units = {t.lower(): _RATES.get(u, u) if t == "OPS" else header[1] for t, u in titles}
        elif not line:
            units = {}
        elif units:
            name, *cells = _RATIO.sub("", line).rsplit(maxsplit=len(units))
            cell = dict(zip(units, cells, strict=False))
            wanted = [c for c in (*_TIMES.split(), "ops") if re.fullmatch(NUMBER, cell.get(c, ""))]
            if wanted and len(cells) == len(units) and not _SAVED_RUN.fullmatch(name):
                columns = {column: figure(cell[column], units[column]) for column in wanted}
                found[name.removesuffix(" (NOW)")].append(columns)
    # The table is sorted by time and names no files, so tests of one name cannot be told apart.
    for name, alike in found.items():
        if len({tuple((c, got.unit) for c, got in columns.items()) for columns in alike}) > 1:
            yield from (Row(f"{name} #{n}", columns) for n, columns in enumerate(alike, 1))
            continue
        means = {
            column: Figure(
                math.prod(each[column].value ** (1 / len(alike)) for each in alike), unit
            )
            for column, (_, unit) in alike[0].items()
        }
        yield Row(name, means)


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    found = []
    for document in documents:
        for run in document.get("benchmarks", ()) if isinstance(document, dict) else ():
            match run:
                case {"name": str(name), "fullname": str(full), "stats": dict(stats)}:
                    columns = figures(stats, _TIMES, "s") | figures(stats, "ops", "ops/s")
                    found.append((name, full, columns))
    names = Counter(name for name, _, _ in found)
    return (Row(full if names[name] > 1 else name, columns) for name, full, columns in found)
