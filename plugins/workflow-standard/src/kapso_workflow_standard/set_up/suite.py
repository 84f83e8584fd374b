"""Reads what an agent wrote in `kapso_evaluation/`."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import attrs

import kapso
from kapso_plugin_support.metric_names import Direction

SETTINGS = f"{kapso.EVALUATION_FOLDER}/settings.json"
_LISTS = ("check", "compare", "keep", "protect")


@attrs.frozen(kw_only=True)
class Stated:
    """`settings.json`. None leaves a choice to Kapso."""

    metric: str | None = None
    direction: Direction | None = None
    setup: str | None = None
    keep: tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    compare: tuple[str, ...] | None = None
    protect: tuple[str, ...] | None = None


def can_be_kept(path: str, files: Mapping[str, bytes]) -> bool:
    own = PurePosixPath(path)
    inside = bool(own.parts) and not (own.is_absolute() or {"..", ".git"} & {*own.parts})
    return inside and not any(f"{name}/".startswith(f"{own}/") for name in files)


def read(files: Mapping[str, bytes]) -> Stated:
    """Raises ConfigurationError with words for the agent."""
    try:
        fields = json.loads(files.get(SETTINGS, b"{}"))
    except (ValueError, RecursionError) as error:
        raise kapso.ConfigurationError(f"It is no JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise kapso.ConfigurationError("It has to be one JSON object.")
    given = {key: value for key, value in fields.items() if value not in (None, "")}
    lone = {key: [given[key]] for key in _LISTS if isinstance(given.get(key), str)}
    stated = kapso.structure(given | lone, Stated)
    if not all(text.strip() for text in (*stated.check, *(stated.compare or ()))):
        raise kapso.ConfigurationError("One of its commands is empty.")
    if wrong := [path for path in stated.keep if not can_be_kept(path, files)]:
        raise kapso.ConfigurationError(
            f"'keep' takes paths in the repository that are not committed, and not {wrong[0]!r}."
        )
    return stated


def command(files: Mapping[str, bytes], name: str, python: str = "python3") -> str | None:
    """The one that runs the entry point of this name."""
    for suffix, program in ((".sh", "sh"), (".py", python)):
        if (path := f"{kapso.EVALUATION_FOLDER}/{name}{suffix}") in files:
            return shlex.join([program, path])
    return None


def evaluator(
    files: Mapping[str, bytes], python: str = "python3", protect: Sequence[str] = ()
) -> kapso.PluginSpec | None:
    if not (found := command(files, "evaluate", python)):
        return None
    params = {"command": found, "protect": list(protect)}
    return kapso.structure({"type": "command", "params": params}, kapso.PluginSpec)
