"""Finds metrics in output as programs print it."""

import json
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

import kapso
from kapso_evaluator_command.errors import error_in, error_in_repr
from kapso_evaluator_command.units import RATE, TIME, kind_of
from kapso_evaluator_command.values import (
    Reading,
    finite,
    marks_thousands,
    no_number,
    read_value,
)

MAX_NAMES = 10_000
MAX_NAME_LENGTH = 100
MAX_TEXT_LINE = 4096
MAX_OBJECT_LINES = 50_000
MAX_OBJECT_PARTS = 300_000
"""Parsed JSON takes memory for each value, many times that of its text."""

_WORD = r"(?=[\d./@_-]{0,40}+[^\W\d])\w++(?:[./@-]\w++){0,8}+"
_NAME = rf"{_WORD}(?: {_WORD}){{0,4}}(?: \([^():=]{{1,30}}\))?"
# Words before a name that do not make it another metric, as "best" or "train" would.
_NEUTRAL = re.compile(r"(?:(?:metric|final|result|info|debug|warning|done|ok) )+", re.IGNORECASE)
_BARE = re.compile(r"[-+]?([\d.][\d.,]*\d|nan|inf|infinity)|true|false", re.IGNORECASE)
_GO_BENCHMARK = re.compile(r"Benchmark\S*\s+[0-9]+((?:\s+[-+.0-9e]+ \S+)+)")
# criterion repeats its names for the change since its last run.
_CHANGE = re.compile(r"\[(?:[-+][0-9.]+% ?){3}\]")
_PLACE = re.compile(
    r"\.[a-z]\w{0,5}:[0-9]++:|\.(?:py[ix]?|[cm]?[jt]sx?|go|rs|java|[ch]|cc|[ch]pp|rb):[0-9]"
)
_REPETITION = re.compile(
    r"\b(?:run|round|epoch|iter|iteration|step|trial|pass|try|attempt|repeat)\W*+[0-9/]++"
    r"|[0-9-]*+[ T]?[0-9]{1,2}:[0-9]{2}[0-9:.,]*+",
    re.IGNORECASE,
)


@attrs.frozen
class Named:
    name: str
    reading: Reading
    is_item: bool = False
    """True for a number that stands directly in a list."""


class Readings:
    """The last value of each name so far. Its memory is bounded, however much is printed."""

    def __init__(
        self,
        metric: str,
        pattern: re.Pattern[str] | None = None,
        commas: bool = False,
        by_rows: bool = False,
    ) -> None:
        self.metric, self.pattern, self.commas = metric, pattern, commas
        self.named: Reading | None = None
        """The wanted metric, where a line names it."""
        self.matched: Reading | None = None
        """What `pattern` found."""
        self.before_name: Reading | None = None
        """A number that the metric's name follows, as in `1043 ns/op`."""
        self.table: dict[str, str] = {}
        """With `by_rows`, a few of those numbers, by what else stands in their lines."""
        self.last_error = ""
        """The error in the last line, if that is an object."""
        self._key = metric.casefold()
        self._others: OrderedDict[str, Named] = OrderedDict()
        self._last_line = ""
        self._object_lines: list[str] = []
        name = re.escape(metric)
        self._label = re.compile(rf"(?<!\w)(?P<name>{name}|{_NAME})[\"']?\s*+[:=]\s*+", re.I)
        self.is_unit = "/" in metric or kind_of(metric) in (TIME, RATE, "size")
        self.by_rows, self._stem = by_rows, self._key
        number, spread = r"(?:[0-9]{1,3} (?=[0-9]{3}\b))?[-+]?[0-9][^\s(]*+", ""
        if by_rows:
            spread = r"(?: ++(?:±|\+/?-) *+[0-9][^\s(]*+)?"
        if by_rows and not self.is_unit and self._key.endswith("s"):  # "1 error", "no errors"
            self._stem, name, number = self._key[:-1], f"{name}?", f"{number}|no"
        self._name_after = re.compile(
            rf"(?<![^\s(])({number}){spread} +{name}(?![\w/@-]|\s*[:=])", re.IGNORECASE
        )

    @property
    def bare(self) -> Reading | None:
        """The last line, if it is a value and nothing else."""
        reading, end = read_value(self._last_line, 0, self.commas)
        numeric = reading.value is not None or _BARE.fullmatch(reading.text)
        return reading if numeric and end == len(self._last_line) else None

    def others(self) -> list[Named]:
        """All other names that have a finite value, the latest last."""
        return [other for other in self._others.values() if other.reading.value is not None]

    def longer_names(self) -> Iterator[dict[str, Reading]]:
        """The readings whose name has words before the wanted one; then those with a remark."""
        found = {key: other.reading for key, other in self._others.items()}
        endings = (f" {self._key}", f".{self._key}")
        yield {key: got for key, got in found.items() if key.endswith(endings)}
        yield {key: got for key, got in found.items() if key.startswith(f"{self._key} (")}

    def add_object(self, values: Mapping[str, Any]) -> None:
        """Take a JSON object. Nested names, and positions in lists, are joined with dots."""
        self.last_error = error_in(values, self._key)
        self._add_parts(values, "", "")

    def _add_parts(self, parts: Mapping[str, Any] | list[Any], prefix: str, failure: str) -> None:
        is_list = isinstance(parts, list)
        if not isinstance(parts, list):
            failure = failure or error_in(parts, self._key.removeprefix(prefix.casefold()))
        for key, value in enumerate(parts) if isinstance(parts, list) else parts.items():
            name = prefix + str(key).strip()
            is_wanted = name.casefold() == self._key
            if is_list and int(key) >= 1000 and not self._key.startswith(name.casefold()):
                continue  # raw samples would push out every other name
            if isinstance(value, dict | list) and not is_wanted:
                if len(name) < max(MAX_NAME_LENGTH, len(self._key)):
                    self._add_parts(value, f"{name}.", failure)
                continue
            is_number = type(value) in (int, float)
            reading = finite(repr(value)) if is_number else no_number(json.dumps(value))
            self._note(name, reading, failure, is_list)

    def add_line(self, raw: str) -> None:
        """Take a line of output, which a progress bar may have drawn over many times."""
        for match in re.finditer(r"(?m)^.*", kapso.printable(raw).replace("\ufeff", "")):
            line = match[0].rstrip()
            if self.pattern:
                self.search(match[0][-MAX_TEXT_LINE:])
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

    def search(self, text: str) -> None:
        """Take the last match of `pattern`."""
        for match in self.pattern.finditer(text) if self.pattern else ():
            if match[1] is not None:
                group = match[1].strip().replace("\N{MINUS SIGN}", "-")[:MAX_TEXT_LINE]
                commas = self.commas or marks_thousands(text, match.end(1))
                self.matched = read_value(group, 0, commas)[0]

    def _add_json(self, text: str) -> bool:
        if not text.lstrip().startswith("{") or sum(map(text.count, ",[{")) > MAX_OBJECT_PARTS:
            return False
        try:
            self.add_object(json.loads(text))
        except (ValueError, RecursionError):
            return False
        self._last_line = ""
        return True

    def _add_text(self, line: str) -> None:
        line = line.strip().replace("\N{MINUS SIGN}", "-")
        if not line:
            return
        if len(line) > MAX_TEXT_LINE:
            line = line[-MAX_TEXT_LINE:].lstrip("0123456789")
        self._last_line, self.last_error, position = line, error_in_repr(line, self._key), 0
        if ":" in line or "=" in line:
            while label := self._label.search(line, position):
                reading, position = read_value(line, label.end(), self.commas)
                name = label["name"]
                if name.casefold() != self._key and (neutral := _NEUTRAL.match(name)):
                    name = name[neutral.end() :]
                is_place = _PLACE.match(line, max(0, line.rfind(".", *label.span("name"))))
                if not (is_place or _CHANGE.match(line, label.end())):
                    self._note(name, reading, self.last_error)
        if self._stem in line.casefold():
            self._add_numbers_first(line)
        if benchmark := _GO_BENCHMARK.fullmatch(line):
            for number, name in re.findall(r"(\S+) (\S+)", benchmark[1]):
                if name.casefold() != self._key:
                    self._note(name, read_value(number)[0])

    def _add_numbers_first(self, line: str) -> None:
        start = 0
        for count, match in enumerate(self._name_after.finditer(line)):
            number = "0" if match[1].lower() == "no" else match[1].partition("±")[0]
            commas = self.commas or marks_thousands(line, match.end(1))
            self.before_name = read_value(number if self.by_rows else match[1], 0, commas)[0]
            if self.by_rows and self.is_unit and len(self.table) < 5:
                words = _REPETITION.sub("", line[start : match.start()]).split()
                self.table[" ".join([str(count), *words])] = line[start : match.end()].strip()
            start = match.end()

    def _note(self, name: str, reading: Reading, failure: str = "", is_item: bool = False) -> None:
        key = name.casefold()
        if failure:
            reading = attrs.evolve(reading, failure=failure)
        if key == self._key:
            self.named = reading
        elif key in self._others or (reading.value is not None and len(name) <= MAX_NAME_LENGTH):
            self._others[key] = Named(name, reading, is_item)
            self._others.move_to_end(key)
            if len(self._others) > MAX_NAMES:
                self._others.popitem(last=False)
