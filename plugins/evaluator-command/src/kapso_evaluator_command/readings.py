"""Finds metrics in output as programs print it."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import attrs

import kapso

MAX_METRICS = 100
MAX_TEXT_LINE = 4096
MAX_OBJECT_LINES = 50_000

_WORD = r"(?=[\d./@_-]{0,40}+[^\W\d])\w++(?:[./@-]\w++){0,8}+"
_NAME = rf"{_WORD}(?: {_WORD}){{0,4}}(?: \([\w/%]+\))?"
# Words before a name that do not make it another metric, as "best" or "train" would.
_NEUTRAL = re.compile(r"(?:(?:metric|final|result|info|debug|warning|done|ok) )+", re.IGNORECASE)
_WRAPPER = r"(?:(?:tensor|array|(?:np|numpy)\.\w+)\(|[$€£])?"
_DIGITS = r"[0-9]++(?:_[0-9]++)*+"
_NUMBER = rf"[-+]?(?:{_DIGITS}(?:\.[0-9]++)?+|\.[0-9]++)(?:\.?[eE][-+]?[0-9]++)?+"
_UNIT = r"%|[nuµμm]?s|sec|min|[mh]|[kKMGT]i?B?|B"
_VALUE = re.compile(
    rf"{_WRAPPER}(?P<number>{_NUMBER})"
    rf"(?: ?(?P<unit>{_UNIT})(?![\w:=])|[x\u00d7]\b|(?!\w|[.:/^*'-][0-9]|\.#| / ?[0-9]))"
)
_THOUSANDS = r"[0-9]{1,3}(?:['\u2019 \u00a0\u2009\u202f][0-9]{3})+(?![0-9/%])"
_GROUPED = re.compile(rf"{_WRAPPER}[-+]?(?:[0-9.]+,[0-9]|{_THOUSANDS})[0-9.,]*")
_TOKEN = re.compile(r"[0-9][^\s,;|]*+|[^\s,;|:=]++(?!\s*[:=])")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)


@attrs.frozen
class Reading:
    """What a program gave for one name: a finite `value`, or else a `problem`."""

    text: str
    value: float | None = None
    unit: str = ""
    problem: str = ""


def _finite(text: str, unit: str = "") -> Reading:
    if math.isfinite(value := float(text)):
        return Reading(text, value, unit)
    return Reading(text, problem=f"is {text:.40}, which is not a finite number.")


def _no_number(text: str) -> Reading:
    if _NOT_FINITE.fullmatch(text):
        return _finite(text)
    if text.lower() in ("true", "false"):
        return Reading(text, problem=f"is the boolean {text}, not a number. Give 1 or 0.")
    return Reading(text, problem=f"is {text:.60}, not a number." if text else "has no value.")


def _read(line: str, start: int) -> tuple[Reading, int]:
    """The value that begins at `start`, and where it ends."""
    if match := _GROUPED.match(line, start):
        problem = (
            f"is {match[0]!r:.60}, which is ambiguous: the separator may mark thousands or "
            "decimals. Print it with a decimal point and no other separator."
        )
        return Reading(match[0], problem=problem), match.end()
    if match := _VALUE.match(line, start):
        return _finite(match["number"], match["unit"] or ""), match.end()
    match = _TOKEN.match(line, start)
    return (_no_number(match[0]), match.end()) if match else (_no_number(""), start)


class Readings:
    """The last value of each name so far. Its memory is bounded, however much is printed."""

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.named: Reading | None = None
        """The wanted metric, where a line names it."""
        self._key = metric.casefold()
        self._others: dict[str, tuple[str, Reading]] = {}
        self._last_line = ""
        self._object_lines: list[str] = []
        self._label = re.compile(
            rf"(?<!\w)(?P<name>{re.escape(metric)}|{_NAME})[\"']?\s*+[:=]\s*+", re.IGNORECASE
        )

    @property
    def bare(self) -> Reading | None:
        """The last line, if it is a value and nothing else."""
        reading, end = _read(self._last_line, 0)
        numeric = re.fullmatch(
            r"(?i)[-+]?([\d.][\d.,]*\d|nan|inf|infinity)|true|false", reading.text
        )
        whole = end == len(self._last_line)
        return reading if whole and (reading.value is not None or numeric) else None

    def others(self) -> dict[str, float]:
        """The finite values of all other names."""
        return {name: got.value for name, got in self._others.values() if got.value is not None}

    def longer_names(self) -> dict[str, Reading]:
        """The readings whose name is the wanted one with other words before it."""
        endings = (f" {self._key}", f".{self._key}")
        return {key: got for key, (_, got) in self._others.items() if key.endswith(endings)}

    def add_object(self, values: Mapping[str, Any], prefix: str = "") -> None:
        """Take a JSON object. The names in nested objects are joined with dots."""
        for key, value in values.items():
            name = prefix + key.strip()
            if type(value) in (int, float):
                self._note(name, _finite(repr(value)))
            elif isinstance(value, dict) and name.casefold() != self._key and len(name) < 100:
                self.add_object(value, f"{name}.")
            else:
                self._note(name, _no_number(json.dumps(value)))

    def add_line(self, raw: str) -> None:
        """Take a line of output, which a progress bar may have drawn over many times."""
        for line in kapso.printable(raw).replace("\ufeff", "").split("\n"):
            line = line.rstrip()
            if line == "{" or (self._object_lines and line[:1] not in ("", " ", "\t", '"', "}")):
                self.finish()
            if line == "{" or self._object_lines:
                self._object_lines.append(line)
                if line == "}" or len(self._object_lines) > MAX_OBJECT_LINES:
                    self.finish()
            elif not self._add_json(line):
                self._add_text(line)

    def finish(self) -> None:
        """Read the lines that were held back because they may be one indented JSON object."""
        lines, self._object_lines = self._object_lines, []
        if not self._add_json("\n".join(lines)):
            for line in lines:
                self._add_text(line)

    def _add_json(self, text: str) -> bool:
        if not text.lstrip().startswith("{"):
            return False
        try:
            self.add_object(json.loads(text))
        except (ValueError, RecursionError):
            return False
        self._last_line = ""
        return True

    def _add_text(self, line: str) -> None:
        line = line.strip().replace("\N{MINUS SIGN}", "-")
        if len(line) > MAX_TEXT_LINE:
            line = line[-MAX_TEXT_LINE:].lstrip("0123456789")
        self._last_line, position = line or self._last_line, 0
        if ":" in line or "=" in line:
            while label := self._label.search(line, position):
                reading, position = _read(line, label.end())
                self._note(label["name"], reading, printed=True)

    def _note(self, name: str, reading: Reading, printed: bool = False) -> None:
        if printed and name.casefold() != self._key and (neutral := _NEUTRAL.match(name)):
            name = name[neutral.end() :]
        key = name.casefold()
        if key == self._key:
            self.named = reading
        elif key in self._others or (reading.value is not None and len(name) <= 100):
            self._others.pop(key, None)
            self._others[key] = (name, reading)
            if len(self._others) > MAX_METRICS:
                del self._others[next(iter(self._others))]
