"""Reads `tune:` markers in a text, and writes new values in place of the marked literals."""

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import attrs

import kapso

Value = float | int | str

FORMS = "Write a range (0..4, 1e-5..0.1 log, 1..8 int) or choices (first | best)."

_MARKER = re.compile(r"(#|//|--|;|%|/\*|<!--)\s*tune:", re.IGNORECASE)
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_STRING = r""""[^"]*"|(?<!\w)'[^']*'|`[^`]*`"""
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_UNSIGNED = rf"(?:{_DIGITS}(?:\.(?!\.)(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"
# A sign straight after an operand is an operator. What follows the digits, as in `4px` or
# `0.5f32`, belongs to the literal's text but not to its value.
_LITERAL = re.compile(rf"((?:(?<![\w)\]-])-)?(?<![\w.]){_UNSIGNED})([\w.]*)")
_UNIT = re.compile(r"(?![xXbBoO][0-9a-fA-F])(?:_?[^\W\d_]\w*)?")
_WORDS = r"((?:[\s,(]*(?:log|int|float)\b[\s,)]*)*)"
_RANGE = re.compile(
    rf"{_WORDS}([-+]?{_UNSIGNED})\s*\.\.(?!\.)\s*([-+]?{_UNSIGNED}){_WORDS}", re.IGNORECASE
)
_CHOICE = re.compile(r"""\s*("[^"]*"|'[^']*'|'?[^|,"'`]+?)\s*(?:[|,]|\Z)""")
_END = re.compile(rf"{_STRING}|(\*/|-->|\s(?:#|//|--|;|%)+(?:\s|$))")
_ASSIGNED = re.compile(r"""(?<!\w)([^\W\d]\w{0,59})["']?\s*(?::[\w ]*)?[:=][\s"']*$""")
_LONGEST_LINE = 2000


@attrs.frozen(kw_only=True)
class Tunable:
    """A marked literal: one of `choices` if there are any, else a number from `low` to `high`."""

    path: str
    line: int
    value: Value
    low: float = 0
    high: float = 0
    log: bool = False
    integer: bool = False
    choices: tuple[str, ...] = ()
    span: tuple[int, int] = (0, 0)
    """Where the literal stands in the file's text."""
    variable: str = ""
    """What the literal is assigned to, where the line shows that."""

    @property
    def name(self) -> str:
        return f"{self.path}:{self.line}"


def _outside_strings(pattern: re.Pattern[str], text: str) -> str:
    """`text` up to the first match of the pattern's one group; its other branch skips strings."""
    return next((text[: m.start()] for m in pattern.finditer(text) if m[1]), text)


def _number(text: str) -> float:
    if not abs(float(text)) < 1e300:
        raise ValueError(f"{text} is too large.")
    return int(text) if text.lstrip("+-").replace("_", "").isdigit() else float(text)


def _read_range(code: str, spec: re.Match[str]) -> dict[str, Any]:
    words, low, high = (spec[1] + spec[4]).lower(), _number(spec[2]), _number(spec[3])
    if not low < high:
        raise ValueError("the range must go from a lower to a higher number.")
    if "log" in words and low <= 0:
        raise ValueError("a log range must start above zero.")
    if "int" in words and "float" in words:
        raise ValueError("a range is either int or float.")
    literals = list(_LITERAL.finditer(code))
    if not literals:
        raise ValueError("there is no number before the marker. Put it on the line of the value.")
    literal = literals[-1]
    if not _UNIT.fullmatch(literal[2]):
        raise ValueError(f"{literal[0]} is not a decimal number. Use choices (a | b) for it.")
    value = _number(literal[1])
    if not low <= value <= high:
        raise ValueError(
            f"{literal[1]}, the last number before the marker, is outside {spec[2]}..{spec[3]}. "
            "Widen the range, or give the value a line of its own."
        )
    if low < 0 and code[: literal.start()].endswith("-"):
        raise ValueError("a negative value would make `--`. Put a space after the minus sign.")
    whole = all(isinstance(number, int) for number in (value, low, high))
    if integer := "int" in words or (whole and "float" not in words):
        if any(number % 1 for number in (value, low, high)):
            raise ValueError("an int range needs whole numbers, also as its present value.")
        value, low, high = int(value), int(low), int(high)
    else:
        value, low, high = float(value), float(low), float(high)
    found = {"value": value, "low": low, "high": high, "span": literal.span(1)}
    return {**found, "log": "log" in words, "integer": integer}


def _read_choices(code: str, spec: str) -> dict[str, Any]:
    listed = spec[1:-1] if spec[:1] + spec[-1:] in ("[]", "{}") else spec
    found = list(_CHOICE.finditer(listed))
    choices = tuple(dict.fromkeys(match[1].strip() for match in found))
    whole = "".join(match[0] for match in found) == listed and "" not in choices
    if not whole or len(choices) < 2 or re.search(r"[0-9]\s*\.\.", spec):  # a range, mistyped
        raise ValueError(f"cannot read the marker {kapso.clip(spec, 80)!r}. {FORMS}")
    readings = [choices]
    if all(len(choice) > 2 and choice[0] == choice[-1] in "\"'" for choice in choices):
        readings.append(tuple(choice[1:-1] for choice in choices))  # the code quotes otherwise
    for reading in readings:
        longest_first = "|".join(map(re.escape, sorted(reading, key=len, reverse=True)))
        # A name that is being assigned to is not the value, even if it is spelled like a choice.
        token = rf"(?<!\w)(?<!\d\.)(?!(?<=[-.])\d)(?:{longest_first})(?!\w|\.\d|\s*=(?!=))"
        if present := list(re.finditer(token, code)):
            return {"value": present[-1][0], "choices": reading, "span": present[-1].span()}
    raise ValueError(
        f"none of the choices {kapso.clip(spec, 80)!r} stands before the marker. "
        f"The present value must be one of them. {FORMS}"
    )


def _read_line(line: str, marker: re.Match[str]) -> dict[str, Any] | None:
    """The fields of the line's Tunable, or None if the marker is only talked about."""
    opener, before = marker[1], line[: marker.start()].replace("\ufeff", " ")
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"a marked line may have at most {_LONGEST_LINE} characters.")
    spec = _outside_strings(_END, line[marker.end() :]).strip()
    bounds = _RANGE.fullmatch(spec)
    if not before.strip().strip(opener):
        if bounds or "|" in spec:
            raise ValueError("the marker stands alone. Put it on the line of the value.")
        return None  # prose, such as the heading "# Tune: a guide"
    if before.lstrip().startswith(opener):
        return None  # commented out
    code = _outside_strings(re.compile(rf"{_STRING}|(\s{re.escape(opener)})"), before)
    try:
        if len(_MARKER.findall(line)) > 1:
            raise ValueError("there are two markers. Give each value a line of its own.")
        return _read_range(code, bounds) if bounds else _read_choices(code, spec)
    except ValueError:
        if any(s.start() < marker.start() < s.end() for s in re.finditer(_STRING, line)):
            return None  # quoted in a string or in a document
        raise


def read_markers(path: str, text: str) -> Iterator[Tunable]:
    """The marked literals of one file. A ConfigurationError names the line of a bad marker."""
    for number, line in enumerate(_LINE.finditer(text), 1):
        if not (marker := _MARKER.search(line[1])):
            continue
        try:
            fields = _read_line(line[1], marker)
        except ValueError as error:
            raise kapso.ConfigurationError(f"{path}, line {number}: {error}") from None
        if fields:
            if assigned := _ASSIGNED.search(line[1][: fields["span"][0]]):
                fields["variable"] = assigned[1]
            fields["span"] = tuple(line.start() + column for column in fields["span"])
            yield Tunable(path=path, line=number, **fields)


def spell(tunable: Tunable, value: Value) -> str:
    """The literal for `value`. A float always has a point, which C and YAML need."""
    if tunable.choices:
        if value in tunable.choices:
            return str(value)
    elif not isinstance(value, str) and tunable.low <= value <= tunable.high:
        if tunable.integer and value % 1 == 0:
            return str(int(value))
        if not tunable.integer:
            modest = value == 0 or abs(math.log10(abs(value))) < 10
            digits = format(Decimal(repr(float(value) + 0.0)), "f" if modest else "e")
            return digits if "." in digits else digits.replace("e", ".0e")
    raise ValueError(f"The marker at {tunable.name} does not allow {value!r}.")


def rewrite(text: str, values: Mapping[Tunable, Value]) -> str:
    """`text` with the literals replaced whose value differs, and all else as it was."""
    for tunable in sorted(values, key=lambda tunable: tunable.span, reverse=True):
        if values[tunable] != tunable.value:
            start, end = tunable.span
            text = text[:start] + spell(tunable, values[tunable]) + text[end:]
    return text
