"""Puts samples into about 2 KB of words on the code that an editor can change."""

import functools
import heapq
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import kapso
from kapso_probe_profile.samples import Frame, Samples

LIMIT = 2000
_FUNCTIONS, _LINES, _LEAST = 8, 6, 0.01
_INSTALLED = re.compile(r"(?:^|/)(?:site-packages|dist-packages|node_modules)/(.*)")
_MAX_SOURCE = 4 << 20

_Function = tuple[str, str, int]
_Key = TypeVar("_Key")


def _short(text: str, limit: int) -> str:
    text = " ".join(kapso.printable(kapso.redact(text)).split())
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


class Summary:
    """Time in a library counts for the line of the project that called it."""

    def __init__(self, samples: Samples, checkout: Path) -> None:
        self._checkout = checkout.resolve()
        self._in_project = functools.cache(self._find)
        self._source = functools.cache(self._read)
        self.everything = self.in_project = 0.0
        self._own: dict[_Function, float] = defaultdict(float)
        self._total: dict[_Function, float] = defaultdict(float)
        self._lines: dict[tuple[str, int], float] = defaultdict(float)
        self._first: dict[_Function, int] = {}
        self._callers: dict[_Function, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._library: dict[_Function, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for stack, weight in samples:
            self.everything += weight
            ours = [
                (depth, frame._replace(file=file))
                for depth, frame in enumerate(stack)
                if (file := self._in_project(frame.file))
            ]
            if ours:
                callee = stack[ours[0][0] - 1] if ours[0][0] else None
                self._add([frame for _, frame in ours], callee, weight)

    def _find(self, file: str) -> str | None:
        """Its path in the checkout, also if it ran as an installed copy."""
        if installed := _INSTALLED.search(file):
            choices = [installed[1], f"src/{installed[1]}"]
        else:
            choices = [file]
        for choice in choices:
            path = os.path.realpath(self._checkout / choice)
            if path.startswith(f"{self._checkout}/") and os.path.isfile(path):
                return os.path.relpath(path, self._checkout)
        return None

    def _add(self, frames: list[Frame], callee: Frame | None, weight: float) -> None:
        keys = [(frame.file, frame.function, frame.start) for frame in frames]
        self.in_project += weight
        self._own[keys[0]] += weight
        for key in set(keys):
            self._total[key] += weight
        if frames[0].line:
            self._lines[frames[0].file, frames[0].line] += weight
        if callee:
            name = "imports" if "importlib" in callee.file else callee.function
            self._library[keys[0]][name] += weight
        for key, frame in zip(keys, frames, strict=True):
            if frame.line:
                self._first[key] = min(self._first.get(key, frame.line), frame.line)
        calls = zip(keys, keys[1:], frames[1:], strict=False)
        for key, caller in {(key, frame) for key, outer, frame in calls if outer != key}:
            line = caller.line or caller.start
            place = caller.function + f" ({caller.file}:{line})" * bool(line)
            self._callers[key][place] += weight

    def _read(self, file: str) -> list[str]:
        path = self._checkout / file
        is_small = path.stat().st_size <= _MAX_SOURCE
        return path.read_text(errors="replace").split("\n") if is_small else []

    def _start(self, key: _Function) -> int:
        """The line that defines a function, or else its first that was seen to run."""
        file, function, start = key
        if start or not (seen := self._first.get(key, 0)):
            return start
        name = re.escape(re.split(r"\.|::", function)[-1])
        word = r"\bdef " if file.endswith(".py") else r"^(?=\S|.*\bfn ).*\b"
        above = list(enumerate(self._source(file)[:seen], 1))
        found = (
            n for n, line in reversed(above) if re.search(rf"{word}{name} ?[(<\[]", line[:200])
        )
        return next(found, seen)

    def _share(self, weight: float) -> str:
        return f"{weight / self.in_project:.0%}"

    def _largest(self, weights: Mapping[_Key, float], count: int) -> list[_Key]:
        keys = heapq.nlargest(count, weights, weights.__getitem__)
        return [key for key in keys if weights[key] >= self.in_project * _LEAST]

    def _most(self, weights: Mapping[str, float]) -> str:
        names = self._largest(weights, 2)
        return ", ".join(f"{_short(name, 90)} {self._share(weights[name])}" for name in names)

    def _functions(self) -> Iterator[str]:
        """Those with the most time of their own, then those whose calls take the most."""
        ranked = self._largest(self._own, _FUNCTIONS) + self._largest(self._total, _FUNCTIONS)
        for key in list(dict.fromkeys(ranked))[:_FUNCTIONS]:
            place = key[0] + (f":{start}" if (start := self._start(key)) else "")
            own, total = self._share(self._own[key]), self._share(self._total[key])
            line = f"{own:>4} {total:>4}  {_short(key[1], 70)} ({_short(place, 90)})"
            if library := self._most(self._library[key]):
                line += f"; in {library}"
            if callers := self._most(self._callers[key]):
                line += f"; called by {callers}"
            yield line

    def _hot_lines(self) -> Iterator[str]:
        for file, number in self._largest(self._lines, _LINES):
            code = _short("".join(self._source(file)[number - 1 : number]), 80)
            share = self._share(self._lines[file, number])
            yield f"{share:>4}  {_short(file, 70)}:{number}  {code}".rstrip()

    def text(self, measure: str) -> str:
        """`measure` says what the shares are of. Empty if none of the project's code ran."""
        if not self.in_project:
            return ""
        lines = [f"Shares of the {measure} in the project's code and what it calls."]
        if (outside := 1 - self.in_project / self.everything) >= 0.1:
            lines[0] += f" {outside:.0%} of the run, such as tools and start-up, is left out."
        lines.append("Hot functions (share of their own, share with their calls):")
        hot = list(self._hot_lines())
        ending = ["Hottest lines:", *hot] if hot else []
        for line in self._functions():
            if len("\n".join([*lines, line, *ending]).encode()) <= LIMIT:
                lines.append(line)
        return "\n".join([*lines, *ending])
