"""Makes outside text safe and short enough to show."""

import difflib
import re
from collections.abc import Iterable

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return `text` without terminal escapes or control characters but newline and tab."""
    lines = _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", lines)


def clip(text: str, limit: int) -> str:
    """Shorten `text` to at most `limit` characters by leaving out its middle."""
    gap = "\n[...]\n"
    if len(text) <= limit or limit <= len(gap):
        return text[:limit]
    head = (limit - len(gap)) // 3
    return text[:head] + gap + text[head + len(gap) - limit :]


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to `word`, or else all of them."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word.lower(), [c.lower() for c in choices], n=1):
        meant = next(choice for choice in choices if choice.lower() == close[0])
        return f"Did you mean {meant!r}?{unit_hint(word)}"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."


def unit_hint(name: str) -> str:
    """For a name that ends in a unit of time: where the unit goes. A bare number is seconds."""
    unit = re.search(r"[-_](m)(?:in|ins|inutes)$|[-_](h)(?:ours)?$|[-_](d)ays$", name.lower())
    return f" Its value takes the unit, as in 60{''.join(unit.groups(''))}." if unit else ""
