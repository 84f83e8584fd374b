"""Hands Codex the settings of one call, as a profile that it lays over the user's own."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kapso_agent_codex.events import codex_home

_PREFIX, _SUFFIX = "kapso-call-", ".config.toml"


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _lay_over(below: Any, above: Any) -> Any:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    return {**below, **{key: _lay_over(below.get(key), value) for key, value in above.items()}}


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """One table, in which later layers win. A dot in a layer's own key leads into a table."""
    table: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        for name in reversed(key.split(".")):
            value = {name: value}
        table = _lay_over(table, value)
    return table


@contextlib.contextmanager
def profile(settings: Mapping[str, Any], scratch: Path) -> Iterator[str]:
    """The name for `--profile`, good until the context ends.

    Codex looks only in its home. That gets a link to a file in `scratch`, so that what a killed
    call leaves there holds nothing, and is known by leading nowhere.
    """
    home, name = codex_home(), f"{_PREFIX}{uuid.uuid4().hex}"
    home.mkdir(parents=True, exist_ok=True)
    for left in home.glob(f"{_PREFIX}{'?' * 32}{_SUFFIX}"):
        if not os.path.exists(left):
            left.unlink(missing_ok=True)
    file, link = scratch.absolute() / f"{name}.toml", home / f"{name}{_SUFFIX}"
    file.touch(0o600)
    file.write_text("".join(f"{_toml(k)} = {_toml(v)}\n" for k, v in settings.items()), "utf-8")
    link.symlink_to(file)
    try:
        yield name
    finally:
        link.unlink(missing_ok=True)
