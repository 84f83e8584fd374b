"""JSON out of what agents and their programs say."""

import contextlib
import json
import math
import re
from typing import Any

_MAX_TRIES = 50
_OBJECT = re.compile(r'\{\s*"')


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} cannot be stored as JSON")
    return value


def parse_json(text: str | bytes) -> Any:
    """The value that `text` is, or None if it is no JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def last_json(text: str) -> Any:
    """The value that `text` is, or else the last outermost object in it, or None."""
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    with contextlib.suppress(ValueError, RecursionError):
        return decoder.decode(text)
    found, position, misses = None, 0, 0
    while misses < _MAX_TRIES and (opening := _OBJECT.search(text, position)):
        try:
            found, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            position, misses = opening.end(), misses + 1
    return found


def object_with(key: str, text: str, result: Any = None) -> dict[str, Any]:
    """`result` if it is an object with `key`, or else the last such object in `text`, or {}."""
    decoder, end = json.JSONDecoder(), len(text)
    found = result
    for _ in range(_MAX_TRIES):
        if isinstance(found, dict) and key in found:
            return found
        if (end := text.rfind("{", 0, end)) < 0:
            break
        try:
            found = decoder.raw_decode(text, end)[0]
        except (ValueError, RecursionError):
            found = None
    return {}
