"""Reads one value from a line of text: its number, its unit and the words after it."""

import math
import re

import attrs

import kapso
from kapso_evaluator_command.units import UNIT, convert

_WRAPPER = r"(?:(?:[tT]ensor|[aA]rray|(?:np|numpy|tf)\.\w+)\(|Decimal\('|[$€£])?"
_DIGITS = r"[0-9]++(?:_[0-9]++)*+"
_NUMBER = rf"[-+]?(?:{_DIGITS}(?:\.[0-9]++)?+|\.[0-9]++)(?:\.?[eE][-+]?[0-9]++)?+"
_ENDING = rf"(?:[ \t\u00a0\u202f]*+(?P<unit>{UNIT})(?![\w:=])|(?!\w|[.:/^*'-][0-9]|\.#| / ?[0-9]))"
_VALUE = re.compile(rf"{_WRAPPER}(?P<number>{_NUMBER}){_ENDING}")
_WITH_COMMAS = re.compile(
    rf"{_WRAPPER}(?P<number>[-+]?[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})++(?:\.[0-9]++)?+)"
    rf"(?!,?[0-9]){_ENDING}"
)
_THOUSANDS = r"[0-9]{1,3}(?:['\u2019 \u00a0\u2009\u202f][0-9]{3})+(?![0-9/%])"
_GROUPED = re.compile(rf"{_WRAPPER}[-+]?(?:[0-9.]+,[0-9]|{_THOUSANDS})[0-9.,]*")
_ONE_ITEM = re.compile(rf"{_WRAPPER}\[++ *(?P<number>{_NUMBER})\.? *\]++")
_ESTIMATE = rf"{_NUMBER} [^\W\d][\w/]*+"
_INTERVAL = re.compile(rf"\[{_ESTIMATE} +(?P<middle>{_ESTIMATE}) +{_ESTIMATE}\]")
_LONG_TIME = r"(?:days?|hours?|hrs?|h|minutes?|mins?|m)"
_DURATION = re.compile(
    rf"(?:[0-9]{{1,9}} ?{_LONG_TIME},? ?(?:and )?){{1,3}}"
    rf"[0-9]{{1,9}}(?:\.[0-9]++)? ?(?:{_LONG_TIME}|seconds?|secs?|s)\b"
)
_MARKS_THOUSANDS = re.compile(r" +(?:ns/iter|ops/sec)\b")
_TOKEN = re.compile(r"[0-9][^\s,;|]*+|[^\s,;|:=]++(?!\s*[:=])")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)

_NEXT_FIELD = re.compile(r"[,;|]|(?<!\S)[^\s,;|:=]*+\s*+[:=]|[:=]")
_FIGURES = re.compile(rf"(?<![^\s(\[])(?:[^\s0-9]*+[0-9]\S*+(?: (?:{UNIT})(?!\w))?|/\S+/\S*)")
_WORDS = re.compile(r"[\w%‰°$€£]+|/")


@attrs.frozen
class Reading:
    """What a program gave for one name: a finite `value`, or else a `problem`."""

    text: str
    value: float | None = None
    unit: str = ""
    problem: str = ""
    """The end of a sentence, with `{}` for the text."""
    rest: str = ""
    """What follows on the line."""
    failure: str = ""
    """The error that the program reported along with it."""

    def explanation(self) -> str:
        # Masked first, since a secret that is cut short would no longer be recognized.
        return self.problem.format(kapso.redact(self.text)[:60])

    def after(self) -> str:
        """The masked text between the unit and the line's next field."""
        return _NEXT_FIELD.split(kapso.redact(self.rest), maxsplit=1)[0].rstrip()[:200]


def words_of(text: str) -> list[str]:
    """What has to stay the same in the text after a number. Figures, paths and plurals vary."""
    words = _WORDS.findall(_FIGURES.sub(" ", text))
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]


def finite(text: str, unit: str = "", rest: str = "") -> Reading:
    if math.isfinite(value := float(text.replace(",", ""))):
        return Reading(text, value, unit, rest=rest)
    return Reading(text, problem="is {}, which is not a finite number.")


def no_number(text: str) -> Reading:
    if _NOT_FINITE.fullmatch(text):
        return finite(text)
    if text.lower() in ("true", "false"):
        return Reading(text, problem="is the boolean {}, not a number. Give 1 or 0.")
    return Reading(text, problem="is {}, not a number." if text else "has no value.")


def _rest(line: str, end: int) -> str:
    return line[end : end + 500]


def marks_thousands(line: str, end: int) -> bool:
    """Whether the unit after a number shows what a comma in it means."""
    return bool(_MARKS_THOUSANDS.match(line, end))


def read_value(line: str, start: int = 0, commas: bool = False) -> tuple[Reading, int]:
    """The value that begins at `start`, and where it ends.

    With `commas`, the program is known to mark thousands with them, so `1,234` is not in doubt.
    """
    if grouped := _GROUPED.match(line, start):
        match = _WITH_COMMAS.match(line, start)
        commas = commas or marks_thousands(line, grouped.end())
        if not (match and (commas or re.search(r",.*[,.]", match["number"]))):
            problem = (
                "is {!r}, which is ambiguous: the separator may mark thousands or decimals. "
                "Print it with a decimal point and no other separator."
            )
            return Reading(grouped[0], problem=problem), grouped.end()
    elif match := _DURATION.match(line, start):
        parts = re.findall(r"([0-9.]+) ?([a-z]+)", match[0].replace("and", ""))
        total = sum(convert(float(n), "min" if u == "m" else u, "s") or 0 for n, u in parts)
        return Reading(match[0], total, "s", rest=_rest(line, match.end())), match.end()
    else:
        match = _VALUE.match(line, start)
    if match:
        return finite(match["number"], match["unit"] or "", _rest(line, match.end())), match.end()
    if match := _ONE_ITEM.match(line, start):
        return finite(match["number"], rest=_rest(line, match.end())), match.end()
    if match := _INTERVAL.match(line, start):
        return read_value(match["middle"])[0], match.end()
    match = _TOKEN.match(line, start)
    return (no_number(match[0]), match.end()) if match else (no_number(""), start)
