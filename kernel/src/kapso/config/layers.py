"""Merges what the user set: the file's top level, then its mode, then options, then `--set`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kapso.config.probes import probe_keys
from kapso.config.yaml_input import parse_yaml
from kapso.contracts.codec import Scalar, Unparsed, read_input, structure, unstructure
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.plugin import Plugin, PluginSpec
from kapso.contracts.settings import Settings
from kapso.contracts.text import nearest

SECTIONS = {
    "search_strategy": "strategy",
    "coding_agent": "agent",
    "evaluator": "evaluator",
    "workflow": "workflow",
    "judge": "judge",
    "executor": "executor",
}
"""The keys that name one plugin, with its kind."""

_SYNONYMS = {
    "strategy": "search_strategy",
    "output_path": "output",
    "max_iterations": "iterations",
    "eval_command": "eval",
}
_SHORTHANDS = {
    "model": ("coding_agent", "model"),
    "agent_command": ("coding_agent", "command"),
    "eval": ("evaluator", "command"),
}
_KEYS = {*attrs.fields_dict(Settings), *_SYNONYMS, *_SHORTHANDS, "goal_file", "notify"} - {"probes"}
_URL = re.compile(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:")


@attrs.frozen
class _Section:
    type: str | None = None
    params: Mapping[str, Unparsed] | None = None

    from_shorthand = staticmethod(PluginSpec.from_shorthand)


def _known_keys() -> set[str]:
    return {*_KEYS, *probe_keys()}


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def read_section(value: Any, key: str) -> dict[str, Any]:
    """A plugin section as `{type, params}`. The type may be None, or the caller's own object."""
    if isinstance(value, Plugin):
        return {"type": value, "params": {}}
    if isinstance(value, PluginSpec):
        value = unstructure(value)
    if not isinstance(value, str | Mapping):
        raise ConfigurationError(
            f"{key!r} must be a name, a mapping of type and params, or an instance of a "
            f"plugin's class, not {value!r}."
        )
    section = structure(value, _Section, key)
    return {"type": section.type, "params": dict(section.params or {})}


def lay_over(lower: Mapping[str, Any] | None, upper: Mapping[str, Any]) -> dict[str, Any]:
    """One plugin section over another. Parameters do not carry over to another plugin."""
    if not lower or (upper["type"] and lower["type"] not in (None, upper["type"])):
        return dict(upper)
    return {"type": upper["type"] or lower["type"], "params": lower["params"] | upper["params"]}


def _layer(given: Any, name: str) -> dict[str, Any]:
    """One source of settings under the keys of `Settings`. None takes a lower value back."""
    if not isinstance(given, Mapping):
        raise ConfigurationError(f"{name} must be a mapping of keys to values.")
    layer: dict[str, Any] = {}
    for key, value in given.items():
        if key not in _known_keys():
            raise ConfigurationError(
                f"Unknown key {key!r} in {name}. {nearest(key, _known_keys())}"
            )
        if (key := _SYNONYMS.get(key) or key) in layer:
            raise ConfigurationError(f"{key!r} is given twice in {name}, under two names.")
        layer[key] = read_section(value, key) if key in SECTIONS and value is not None else value
    for key, (section, parameter) in _SHORTHANDS.items():
        if (value := layer.pop(key, None)) is not None:
            spec = layer[section] = layer.get(section) or {"type": None, "params": {}}
            if isinstance(spec["type"], Plugin):
                raise ConfigurationError(f"{key!r} cannot go with an object as {section!r}.")
            spec["params"][parameter] = value
            if parameter == "command":
                spec["type"] = spec["type"] or "command"
    if (command := layer.pop("notify", None)) is not None:
        others = structure(layer.get("reporters") or [], list[Unparsed], "reporters")
        layer["reporters"] = [*others, {"type": "command", "params": {"command": command}}]
    if (path := layer.pop("goal_file", None)) is not None:
        if layer.get("goal") is not None:
            raise ConfigurationError(f"{name} has both a goal and a goal file. Keep one.")
        layer["goal"] = read_input(path := structure(path, Path, "goal_file")).strip()
        if not layer["goal"]:
            raise ConfigurationError(f"The goal file {path} is empty.")
    source = layer.get("initial_repo")
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not is_url(source)):
        layer["initial_repo"] = os.path.normpath(structure(source, Path, "initial_repo"))
    return layer


def _assignment(text: Any) -> dict[str, Any]:
    key, equals, value = str(text).partition("=")
    if not equals or not key.strip():
        raise ConfigurationError(f"--set takes KEY=VALUE, not {text!r}.")
    nested = parse_yaml(value, f"--set {key}", getattr(text, "folder", Path()))
    for part in reversed(key.strip().split(".")):
        nested = {part: nested}
    return _layer(nested, "--set")


def _deep(lower: Any, upper: Any) -> Any:
    if isinstance(lower, Mapping) and isinstance(upper, Mapping):
        return {**lower, **{key: _deep(lower.get(key), value) for key, value in upper.items()}}
    return upper


def merge(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in upper.items():
        if key in SECTIONS and value is not None:
            merged[key] = lay_over(merged.get(key), value)
        else:
            merged[key] = _deep(merged.get(key), value)
    return merged


def _file_layers(path: Path, mode: str | None) -> Iterator[dict[str, Any]]:
    top = parse_yaml(read_input(path), str(path), path.parent) or {}
    if not isinstance(top, dict):
        raise ConfigurationError(f"{path} must hold keys with values, such as `goal: ...`.")
    modes = structure(top.pop("modes", None) or {}, dict[str, Unparsed], "modes")
    default_mode = top.pop("default_mode", None)
    assignments = structure(top.pop("set", None) or [], list[Unparsed], "set")
    if typo := next((key for key in top if key not in _known_keys()), None):
        hint = nearest(typo, {*_known_keys(), "modes", "default_mode"})
        raise ConfigurationError(f"Unknown key {typo!r} in {path}. {hint}")
    yield _layer(top, str(path))
    layers = {name: _layer(body or {}, f"the mode {name!r}") for name, body in modes.items()}
    if (mode := mode or top.get("mode") or default_mode) is not None:
        if (mode := structure(mode, str, "mode")) not in layers:
            raise ConfigurationError(f"{path} has no mode {mode!r}. {nearest(mode, layers)}")
        yield layers[mode] | {"mode": mode}
    yield from map(_assignment, assignments)


def gather(
    config_path: Path | None, options: Mapping[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """All that the user set, and no default. Options of None count as not given."""
    # A lone text where a list is wanted, such as check="pytest", means a list of one.
    given = {k: Scalar(v, quoted=True) if type(v) is str else v for k, v in options.items()}
    own = _layer({key: value for key, value in given.items() if value is not None}, "the options")
    for layer in map(_assignment, overrides):
        own = merge(own, layer)
    merged: dict[str, Any] = {}
    if config_path:
        for layer in _file_layers(config_path, own.get("mode")):
            merged = merge(merged, layer)
    elif own.get("mode"):
        raise ConfigurationError(f"There is no mode {own['mode']!r}, as there is no kapso.yaml.")
    return merge(merged, own)
