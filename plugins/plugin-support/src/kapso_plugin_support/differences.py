"""Whether two outputs agree, and the lines in which they do not."""

import difflib
import itertools
import re
from collections.abc import Sequence
from decimal import Decimal

import kapso

Lines = Sequence[str]

_EXPONENT = r"[eE][-+]?\d{1,4}(?!\d)"
_DECIMAL = re.compile(
    rf"(?<![\w.])([-+]?(?:(?:\d++\.\d*+|\.\d++)(?:{_EXPONENT})?(?!\.\d)|\d++{_EXPONENT}(?!\w)))",
    re.ASCII,
)
_SHOWN, _WIDTH, _ALIGNED = 12, 400, 1000


def same_line(old: str, new: str, tolerance: float) -> bool:
    """Numbers with a decimal point or an exponent may differ by a share of the larger."""
    before, after = _DECIMAL.split(old), _DECIMAL.split(new)
    if before[::2] != after[::2]:
        return False
    pairs = zip(map(Decimal, before[1::2]), map(Decimal, after[1::2]), strict=True)
    return all(abs(a - b) <= Decimal(tolerance) * max(abs(a), abs(b)) for a, b in pairs)


def _cut(line: str, other: str) -> str:
    """A long line's beginning, and the place where it parts from `other`."""
    differing = (n for n, (a, b) in enumerate(itertools.zip_longest(line, other)) if a != b)
    start = next(differing, 0) - _WIDTH // 4
    if len(line) > _WIDTH and start > _WIDTH // 2:
        line = f"{line[: _WIDTH // 4]} ... {line[start:]}"
    return repr(line)[1:-1][:_WIDTH] if not line.isprintable() else line[:_WIDTH]


def _pairs(old: Lines, new: Lines, tolerance: float) -> list[tuple[int, str | None, str | None]]:
    """The differing lines, each with its place in `old`. None stands for a missing one."""
    pairs = ((n, a, b) for n, (a, b) in enumerate(itertools.zip_longest(old, new)) if a != b)
    found = [(n, a, b) for n, a, b in pairs if None in (a, b) or not same_line(a, b, tolerance)]
    if len(old) == len(new):
        return found
    first, aligned = found[0][0], list[tuple[int, str | None, str | None]]()
    old, new = old[first : first + _ALIGNED], new[first : first + _ALIGNED]
    for tag, i, j, k, m in difflib.SequenceMatcher(None, old, new).get_opcodes():
        block = itertools.zip_longest(old[i:j], new[k:m]) if tag != "equal" else ()
        aligned += [(first + min(i + n, j), a, b) for n, (a, b) in enumerate(block)]
    return aligned


def differences(
    old: Lines, new: Lines, tolerance: float, sides: tuple[str, str] = ("baseline", "candidate")
) -> str:
    """The first differing lines, or nothing if the outputs agree."""
    found, text, width = _pairs(old, new, tolerance), [], max(map(len, sides)) + 1
    for place, a, b in found[:_SHOWN]:
        text.append(f"line {place + 1}")
        for side, line, other in ((sides[0], a, b), (sides[1], b, a)):
            shown = "(no such line)" if line is None else _cut(line, other or "")
            text.append(f"  {side + ':':{width}} {shown}")
    if len(found) > _SHOWN:
        text.append(f"and {len(found) - _SHOWN} more lines")
    return kapso.printable("\n".join(text))
