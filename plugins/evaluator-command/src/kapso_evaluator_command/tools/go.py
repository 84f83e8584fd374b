"""`go test -bench`, with or without `-json`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kapso_evaluator_command.tools.row import NUMBER, Row, figure

MARKS = ("Benchmark",)

_NAME = re.compile(r"Benchmark(?![a-z])\S*+")
_RESULT = re.compile(rf"\s++[0-9]++((?:\s++{NUMBER} [^\s0-9]\S*+)++)")


def from_text(lines: Sequence[str]) -> Iterator[Row]:
    found, package, name = [], "", ""
    for line in lines:
        if line.startswith("pkg: "):
            package = line[5:]
        if named := _NAME.match(line):
            name = named[0]
        # What a benchmark prints comes between its name and its result.
        result = name and _RESULT.fullmatch(line, named.end() if named else 0)
        if result and "/" in result[1]:
            pairs = re.findall(r"(\S+) (\S+)", result[1])
            found.append((package, name, {unit: figure(number, unit) for number, unit in pairs}))
            name = ""
    # The number of processors ends each name. It tells rows apart only under `-cpu 1,2`.
    endings = {"".join(re.findall(r"-[0-9]+$", name)) for _, name, _ in found}
    ending = endings.pop() if len(endings) == 1 else ""
    packages = Counter(name for _, name in {row[:2] for row in found})
    for package, name, columns in found:
        yield Row(f"{package}." * (packages[name] > 1) + name.removesuffix(ending), columns)


def from_json(documents: Sequence[Any]) -> Iterator[Row]:
    printed = defaultdict(list)
    for document in documents:
        match document:
            case {"Action": "output", "Package": str(package), "Output": str(text)}:
                printed[package].append(text)
    return from_text("\n".join(map("".join, printed.values())).splitlines())
