"""Finds a campaign, or the migration that knows its folder, and names it in commands."""

import itertools
import os
import shlex
from pathlib import Path
from typing import NamedTuple

from kapso.checkpoint.files import STATE_FOLDER
from kapso.contracts.errors import (
    PluginError,
    RunCheckpointError,
    RunCheckpointMissingError,
    WorkspaceError,
)
from kapso.contracts.migration import Migration
from kapso.contracts.plugin import PluginSpec, blaming
from kapso.plugins import build_plugin, plugin_names
from kapso.workspace.repository import Workspace

CAMPAIGNS_FOLDER = ".kapso-campaigns"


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


def absolute(path: Path) -> Path:
    return Path(os.path.realpath(path))


def find_campaign(path: str | os.PathLike[str] | None = None) -> Path:
    """`path`, or else the current folder if it is a campaign, or else the newest one under it."""
    if path is not None or Path(STATE_FOLDER, "run_state.json").exists():
        return absolute(Path(path or "").expanduser())
    if found := list(Path(CAMPAIGNS_FOLDER).glob(f"*/{STATE_FOLDER}/lock")):
        return absolute(max(found, key=lambda lock: lock.stat().st_mtime_ns).parents[1])
    raise RunCheckpointMissingError(
        f"There is no campaign here or under {CAMPAIGNS_FOLDER}/. Name its folder, or start one "
        "with `kapso evolve`."
    )


def open_workspace(folder: Path) -> Workspace:
    if not folder.is_dir():
        raise RunCheckpointMissingError(f"There is no campaign at {folder}: it is no folder.")
    try:
        workspace = Workspace(folder)
        if not workspace.repo.is_bare and absolute(Path(workspace.repo.workdir)) == folder:
            return workspace
    except WorkspaceError:
        pass
    raise RunCheckpointMissingError(
        f"There is no campaign at {folder}: it is no Git repository with a checkout."
    )


def typed_path(path: Path) -> str:
    """A path as the user would type it here."""
    near = path.is_relative_to(Path.cwd()) and not path.name.startswith("-")
    return shlex.quote(str(path.relative_to(Path.cwd()) if near else path))


def resume_hint(folder: Path, remaining: bool = False) -> str:
    return f"kapso resume {typed_path(folder)}{' --remaining' * remaining}"


def fork_hint(folder: Path, options: str) -> str:
    names = (Path(f"{folder}-fork{n if n > 1 else ''}") for n in itertools.count(1))
    output = next(name for name in names if not name.exists())
    return f"kapso fork {typed_path(folder)} -o {typed_path(output)} {options}".strip()
