"""Which settings make a campaign what it is, and how a resumed call is compared with them."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from kapso.checkpoint.validation import describe_change, fingerprint
from kapso.config.layers import SECTIONS, read_section
from kapso.contracts.codec import unstructure
from kapso.contracts.settings import Settings, keys_of
from kapso.workspace.suite import suite_digests

_FREE = set(keys_of("call", "pacing", "location"))


def without_credentials(location: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", location)


def storable(settings: Settings) -> dict[str, Any]:
    """The settings as the checkpoint holds them: all that outlasts a call."""
    fields: dict[str, Any] = unstructure(settings)
    for key in ("goal", "output", "iterations"):
        del fields[key]
    fields["initial_repo"] = settings.initial_repo and without_credentials(settings.initial_repo)
    return fields


def as_wanted(settings: Settings) -> dict[str, Any]:
    """Resolved settings in the shape of what a user set."""
    fields = storable(settings) | {"goal": settings.goal}
    return {k: read_section(v, k) if k in SECTIONS and v else v for k, v in fields.items()}


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that count, under dotted keys."""
    flat = {}
    for key, value in settings.items():
        if key in _FREE or value is None:
            continue
        if key not in SECTIONS:
            flat[key] = value
            continue
        if value["type"] is not None:
            flat[f"{key}.type"] = value["type"]
        flat.update({f"{key}.params.{name}": item for name, item in value["params"].items()})
    return flat


def explicit_keys(wanted: Mapping[str, Any], resolved: Settings) -> list[str]:
    """The keys that the user set. An embedder's object counts with all of its parameters."""
    keys = set(flatten(wanted))
    for key in SECTIONS:
        if wanted.get(key) and not isinstance(wanted[key]["type"], str | None):
            keys.update(flatten({key: unstructure(getattr(resolved, key))}))
    return sorted(keys)


def attachments(settings: Settings, functions: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    """What counts besides the settings' values: the suite's content and the probes' functions."""
    found: dict[str, Any] = {}
    if settings.eval_dir:
        found["eval_dir"] = suite_digests(settings.eval_dir)
    for key, callback in functions.items():
        named = callback if hasattr(callback, "__qualname__") else getattr(callback, "func", None)
        named = named or type(callback)
        default = f"{named.__module__}.{named.__qualname__}"
        found[key] = getattr(callback, "identity", default)
    return found


def config_fingerprint(
    settings: Mapping[str, Any], explicit: list[str], attached: Mapping[str, Any]
) -> str:
    flat = flatten(settings)
    return fingerprint({"settings": {key: flat.get(key) for key in explicit}, **attached})


def differences(old: Settings, new: Settings, keys: set[str]) -> list[str]:
    """A phrase for each of `keys` whose value differs."""
    before, after = flatten(unstructure(old)), flatten(unstructure(new))
    changed = [key for key in sorted(keys) if before.get(key) != after.get(key)]
    swapped = tuple(key.removesuffix("type") + "params" for key in changed if key.endswith(".type"))
    return [
        describe_change(key, before.get(key), after.get(key))
        for key in changed
        if not key.startswith(swapped)
    ]


def attachment_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    found = []
    before, after = old.get("eval_dir"), new.get("eval_dir")
    if before and after:
        if files := sorted({name for name, _ in before.items() ^ after.items()}):
            found.append(f"eval_dir differs in {', '.join(files[:5])}")
    elif before or after:
        found.append(describe_change("eval_dir", before and "given", after and "given"))
    keys = (key for key in sorted({*old, *new} - {"eval_dir"}) if old.get(key) != new.get(key))
    return found + [describe_change(key, old.get(key), new.get(key)) for key in keys]


def as_yaml(value: Any) -> str:
    """A value as `--set` takes it."""
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w ./-]*\w", value)
    return value if plain and value.lower() != "null" else json.dumps(value, ensure_ascii=False)
