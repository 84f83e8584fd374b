"""Tells an error that a program reports from a metric that is called `error`."""

import json
import re
from collections.abc import Mapping
from typing import Any

_NAMES = ("error", "error_message")
_NO_ERROR = re.compile(r"|none|null|false|ok|n/a|nan|[-+]?[0-9.]+(e[-+]?[0-9]+)? ?%?", re.I)
_IN_REPR = re.compile(r"""'(error|error_message)': (['"])(.*?)\2[,}]""", re.IGNORECASE)


def _is_error(value: Any) -> bool:
    if isinstance(value, str):
        return not _NO_ERROR.fullmatch(value.strip())
    if isinstance(value, dict):
        if any(type(item) in (int, float) for item in value.values()):
            return _is_error(value.get("message"))
        return any(map(_is_error, value.values()))
    return any(map(_is_error, value)) if isinstance(value, list) else value is True


def error_in(values: Mapping[str, Any], metric: str) -> str:
    """The text of the error in a JSON object, or nothing. `metric` is in lower case."""
    for key, value in values.items():
        name = key.strip().casefold()
        if name in _NAMES and name != metric.partition(".")[0] and _is_error(value):
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return ""


def error_in_repr(line: str, metric: str) -> str:
    """The same for a dict as Python prints it."""
    if not line.startswith("{'"):
        return ""
    return error_in({name: text for name, _, text in _IN_REPR.findall(line)}, metric)
