"""Finds the migration that knows a folder of an older tool."""

from pathlib import Path
from typing import NamedTuple

from kapso.contracts.errors import PluginError, RunCheckpointError
from kapso.contracts.migration import Migration
from kapso.contracts.plugin import PluginSpec, blaming
from kapso.plugins import build_plugin, plugin_names


class OldFormat(NamedTuple):
    name: str
    migration: Migration
    refusal: RunCheckpointError
    """What to raise unless the user allows the migration."""


def old_format(folder: Path) -> OldFormat | None:
    for name in plugin_names("migration"):
        try:
            migration: Migration = build_plugin("migration", PluginSpec(name))
        except PluginError:  # which `kapso plugins` shows, and which stops nothing else
            continue
        with blaming(f"migration {name!r}"):
            if refusal := migration.recognize(folder):
                return OldFormat(name, migration, refusal)
    return None
