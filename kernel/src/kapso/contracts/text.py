"""Makes outside text safe to show and to store."""

import difflib
import functools
import os
import re
from collections.abc import Iterable, Mapping

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = re.compile(r"(API_?KEY|_KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_SECRET = 8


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


@functools.lru_cache(1024)
def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secrets_in(environment: Mapping[str, str]) -> set[str]:
    """The values of the variables that are named like keys, tokens or passwords."""
    values = (environment[name] for name in environment if _names_a_secret(name))
    return {value for value in values if len(value) >= _SHORTEST_SECRET}


def redact(text: str, secrets: Iterable[str] | None = None) -> str:
    """Mask each of `secrets`, by default the keys in this process's environment."""
    for secret in secrets_in(os.environ) if secrets is None else secrets:
        text = text.replace(secret, "[redacted]")
    return text


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to `word`, or else all of them."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word.lower(), [c.lower() for c in choices], n=1):
        return f"Did you mean {next(c for c in choices if c.lower() == close[0])!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."
