"""Starts a new campaign from the user's repository."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.files import STATE_FOLDER
from kapso.config.fingerprint import without_credentials
from kapso.config.layers import is_url
from kapso.config.plugin_set import PluginSet, assemble, preliminary
from kapso.contracts.errors import (
    ConfigurationError,
)
from kapso.contracts.evaluation import DATA_FOLDER
from kapso.contracts.events import Notice
from kapso.contracts.settings import Settings
from kapso.lifecycle.baseline import Baseline
from kapso.lifecycle.output_folder import hold_output, setting_up, setup_identity
from kapso.lifecycle.preflight import (
    check_editable,
    check_evaluable,
    check_surroundings,
    new_kernel,
)
from kapso.processes.running import run_process
from kapso.run.budget import Budget
from kapso.run.call import Call
from kapso.run.opened import Run, open_run
from kapso.state.locate import CAMPAIGNS_FOLDER, absolute
from kapso.state.nodes import CampaignState
from kapso.workspace.source import Snapshot, repository_around


def take_snapshot(settings: Settings, scratch: Path, revision: str | None = None) -> Snapshot:
    location, folder = settings.initial_repo, None
    left_out = [STATE_FOLDER, CAMPAIGNS_FOLDER]
    left_out += [DATA_FOLDER] * bool(settings.data_dir)
    if location and is_url(location):
        folder = scratch / "clone"
        command = ["git", "clone", "--quiet", "--recurse-submodules", "--", location, str(folder)]
        quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
        try:
            clone = run_process(command, cwd=scratch, env={**os.environ, **quiet})
            cause = clone.output if clone.failure else None
        except OSError as error:
            cause = f"git cannot be run ({error})"
        if cause is not None:
            raise ConfigurationError(
                without_credentials(f"Cannot clone {location}: {cause.strip()}")
            )
    elif location:
        if not (folder := absolute(Path(location))).is_dir():
            raise ConfigurationError(f"'initial_repo' names {location}, which is no folder.")
        if settings.data_dir and absolute(settings.data_dir).is_relative_to(folder):
            inside = str(absolute(settings.data_dir).relative_to(folder))
            left_out += [inside] * (not (folder / ".git").exists())
    snapshot = Snapshot(
        folder, scratch, left_out, [str(Path(path)) for path in settings.link], revision
    )
    if location and is_url(location):
        snapshot.origin = attrs.evolve(snapshot.origin, folder=None, repository=None)
    return snapshot


def _notices_on_source(snapshot: Snapshot, wanted: Mapping[str, Any]) -> Iterator[Notice]:
    if "initial_repo" not in wanted and (around := repository_around(Path.cwd())):
        text = (
            f"The campaign starts from an empty repository, and not from {around}. To improve the "
            "code here, give --initial-repo . or write a kapso.yaml with `kapso init`."
        )
        yield Notice(text, warning=True, topic="empty_start")
    yield from (Notice(text, warning=True) for text in snapshot.notes)


def start(call: Call, wanted: Mapping[str, Any]) -> Run:
    settings = PluginSet(wanted).settings if not wanted.get("coding_agent") else preliminary(wanted)
    named = hold_output(call, settings)
    snapshot = take_snapshot(settings, call.scratch)
    commit, origin = snapshot.commit, snapshot.origin
    plugins, notices = assemble(wanted, files := snapshot.workspace.files(commit))
    kernel = new_kernel(call, wanted, plugins, origin, commit)
    check_editable(plugins.settings, files)
    check_evaluable(plugins, files)
    notices += check_surroundings(call, plugins, origin, files)
    notices += _notices_on_source(snapshot, wanted)
    identity, budget = setup_identity(kernel, settings.goal, commit), Budget(settings, call.began)
    with setting_up(call, named, budget, identity, commit, snapshot.copy_to) as (lock, workspace):
        state = CampaignState(workspace.path, plugins, kernel)
        run = open_run(
            call, lock, workspace, state, budget, resumed=False, notices=notices, history=()
        )
        run = Baseline(run, identity).settle()
        plugins.strategy.objective = state.objective
        run.save()
    return run
