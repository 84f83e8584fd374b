"""What every profiler gives: stacks, each with a weight."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_DECORATION = re.compile(r"::h[0-9a-f]{16}$|(?<=[\w>])\([^()]*\)(?: const)?$")
_LINKED_IN = re.compile(
    r"(?:void |<)?(?:(?:std|core|alloc|hashbrown|test|criterion|benchmark|__gnu_cxx)::|__)"
    r"|<\S+ as (?:std|core|alloc)::(?:ops::arith|iter::range|iter::traits::accum)|\(below main"
)


class Frame(NamedTuple):
    file: str
    """The source, or for native code without debug information the program or library."""
    function: str
    line: int
    """Where it was running. 0 if that is not known."""
    start: int = 0
    """The line on which the function begins, if the profiler tells."""


Stack = tuple[Frame, ...]
"""The innermost frame first."""

Samples = Iterable[tuple[Stack, float]]


def native_frame(file: str, symbol: str, line: int) -> Frame:
    """Without debug information, only its name tells that a function is a library's."""
    is_library = not line and _LINKED_IN.match(symbol)
    return Frame("" if is_library else file, _DECORATION.sub("", symbol), line)
