"""The units that may follow a number, and the conversion between them."""

import contextlib
import re
from collections.abc import Iterator
from fractions import Fraction

_SECONDS = {
    "ps picosecond picoseconds": Fraction(1, 10**12),
    "ns nsec nsecs nanosecond nanoseconds": Fraction(1, 10**9),
    "us \u00b5s \u03bcs usec usecs microsecond microseconds": Fraction(1, 10**6),
    "ms msec msecs millis millisecond milliseconds": Fraction(1, 1000),
    "s sec secs second seconds": Fraction(1),
    "min mins minute minutes": Fraction(60),
    "h hr hrs hour hours": Fraction(3600),
    "day days": Fraction(86400),
}
_PREFIXES = {"kK": "kilo kibi", "M": "mega mebi", "G": "giga gibi", "T": "tera tebi"}


def _table() -> Iterator[tuple[str, str, Fraction | int]]:
    """Spellings, with what they measure and how much of it."""
    yield from ((names, "time", seconds) for names, seconds in _SECONDS.items())
    yield "B byte bytes", "size", 1
    for power, (letters, words) in enumerate(_PREFIXES.items(), 1):
        for word, base in zip(words.split(), (1000, 1024), strict=True):
            yield f"{word}byte {word}bytes", "size", base**power
        for letter in letters:
            yield f"{letter}B", "size", 1000**power
            yield f"{letter}iB", "size", 1024**power
            yield letter, "count", 1000**power
            yield f"{letter}i", "count", 1024**power
            # Some mean bits by these and some bytes, so they convert only among themselves.
            yield f"{letter}b {letter.lower()}b", "bits or bytes", 1000**power
    for power, word in enumerate(("thousand", "million", "billion"), 1):
        yield word, "count", 1000**power
    yield "%", "percent", 1
    yield "x \u00d7", "times", 1
    yield "m", "minutes, metres or millions", 1


_UNITS = {"": ("count", Fraction(1))} | {
    spelling: (kind, Fraction(size))
    for names, kind, size in _table()
    for name in names.split()
    for spelling in ((name, name.title(), name.upper()) if len(name) > 3 else (name,))
}

UNIT = "|".join(re.escape(name) for name in sorted(_UNITS, key=len, reverse=True) if name)
"""A regular expression for any of them."""


def convert(value: float, unit: str, wanted: str) -> float | None:
    """`value` in the unit `wanted`, or None if the two do not measure the same thing."""
    (kind, size), (wanted_kind, wanted_size) = _UNITS[unit], _UNITS[wanted]
    if kind == wanted_kind:
        with contextlib.suppress(OverflowError):
            # From the decimal digits, so that 1.1 s is exactly 1100 ms.
            return float(Fraction(repr(value)) * size / wanted_size)
    return None


TIME, RATE = "time", "rate"


def _measure(unit: str) -> tuple[str, Fraction]:
    """What a benchmark's unit measures, and how much of it."""
    above, bar, below = {"hz": "ops/s", "Hz": "ops/s"}.get(unit, unit).partition("/")
    kind, size = _UNITS.get(above.removesuffix("elem"), (repr(above), Fraction(1)))
    per_kind, per_size = _UNITS.get(below, ("", Fraction(1)))
    if not bar or below in ("op", "iter"):
        return kind, size
    if per_kind != TIME:
        return f"{kind}/{below}", size
    return RATE if above in ("op", "ops") else f"{kind}/s", size / per_size


def kind_of(unit: str) -> str:
    return _measure(unit)[0]


def convert_figure(value: float, unit: str, wanted: str) -> float | None:
    """Like `convert`, also for `ns/op` or `MB/s`, and between a time and its rate."""
    (kind, size), (wanted_kind, wanted_size) = _measure(unit), _measure(wanted)
    amount = Fraction(repr(float(value))) * size
    with contextlib.suppress(OverflowError):
        if kind == wanted_kind:
            return float(amount / wanted_size)
        if {kind, wanted_kind} == {TIME, RATE} and (amount or kind == TIME):
            return float(1 / (amount or _UNITS["ps"][1]) / wanted_size)
    return None
