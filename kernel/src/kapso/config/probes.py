"""The top-level keys that the installed probes claim, and the probes that a campaign wants."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from kapso.contracts.codec import plain_json, structure, unstructure
from kapso.contracts.errors import ConfigurationError, PluginError
from kapso.contracts.evaluation import Evaluator
from kapso.contracts.plugin import blaming
from kapso.contracts.probe import Probe
from kapso.contracts.settings import Settings
from kapso.plugins import load_plugin, plugin_names


@functools.cache
def installed_probes() -> dict[str, type[Probe]]:
    """One that does not load stops only a campaign that sets its keys."""
    found = {}
    for name in plugin_names("probe"):
        with contextlib.suppress(PluginError):
            found[name] = load_plugin("probe", name)
    return found


def probe_keys(kind: str = "") -> dict[str, "attrs.Attribute[Any]"]:
    """Their fields by name, or only those of this kind."""
    fields = (f for probe in installed_probes().values() for f in attrs.fields(probe.Params))
    return {f.name: f for f in fields if kind in ("", f.metadata.get("kind", "search"))}


def take_functions(options: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    """Take the functions that are meant for probes out of the keywords of a call."""
    found = {}
    for key in {key for probe in installed_probes().values() for key in probe.functions} & {
        *options
    }:
        if isinstance(options[key], Evaluator) if key in probe_keys() else callable(options[key]):
            found[key] = options.pop(key)
        elif key not in probe_keys() and options.pop(key) is not None:
            raise ConfigurationError(f"{key!r} must be callable.")
    return found


def build_probes(settings: Settings) -> tuple[dict[str, Probe], dict[str, Any]]:
    """Every probe, and the values of their keys with each default spelled out."""
    probes, values = {}, dict(settings.probes)
    for name, kind in installed_probes().items():
        own = {key: values[key] for key in attrs.fields_dict(kind.Params) if key in values}
        with blaming(f"probe {name!r}"):
            probes[name] = kind(structure(own, kind.Params))
            values |= plain_json(unstructure(probes[name].params))
    return probes, values


def probes_of(settings: Settings, functions: Mapping[str, object] = {}) -> dict[str, Probe]:
    """Those that have anything to do in a campaign with these settings."""
    wanted: dict[str, Probe] = {}
    for name, probe in build_probes(settings)[0].items():
        with blaming(f"probe {name!r}"):
            own = {key: functions[key] for key in probe.functions if key in functions}
            wanted |= {name: probe} if probe.is_wanted(settings, own) else {}
    return wanted
