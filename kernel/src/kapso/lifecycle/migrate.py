"""Turns an older tool's workspace into a campaign, through the migration that recognizes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.journal import Journal, journal_owners
from kapso.checkpoint.lock import WriterLock
from kapso.checkpoint.store import CheckpointStore, RunCheckpoint
from kapso.checkpoint.validation import check_lineage, describe_change
from kapso.config.layers import lay_over
from kapso.config.plugin_set import assemble, preliminary
from kapso.contracts.codec import unstructure
from kapso.contracts.errors import (
    ConfigurationError,
    RunCheckpointCompletedError,
    RunCheckpointCorruptError,
    RunCheckpointIncompatibleError,
    RunCheckpointMissingError,
)
from kapso.contracts.migration import Migration, OldCampaign
from kapso.contracts.nodes import BASELINE_BRANCH, SearchNode
from kapso.contracts.plugin import PluginSpec, SavedState, blaming
from kapso.contracts.probe import ProbeResult
from kapso.lifecycle.baseline import Baseline
from kapso.lifecycle.output_folder import setup_identity
from kapso.lifecycle.preflight import check_evaluable, check_surroundings, new_kernel
from kapso.plugins import build_plugin, load_plugin, plugin_names
from kapso.run.budget import Budget
from kapso.run.call import Call
from kapso.run.opened import Run, open_run
from kapso.state.locate import old_format
from kapso.state.nodes import CampaignState
from kapso.state.schema import Record
from kapso.workspace.links import links_of
from kapso.workspace.repository import Workspace
from kapso.workspace.source import Origin


def _recognize(call: Call, folder: Path, checkpoint: RunCheckpoint | None) -> tuple[str, Migration]:
    if found := old_format(folder):
        if not call.allow_legacy_checkpoint:
            raise found.refusal
        return found.name, found.migration
    store = CheckpointStore(folder)
    if checkpoint:
        raise store.corrupt("it lacks 'kernel'")
    raise RunCheckpointMissingError(
        f"There is no checkpoint at {store.path}. To start a campaign, or to finish one whose "
        "set-up was cut off, run its `kapso evolve` command, and leave out --resume."
    )


def _check_call(old: OldCampaign, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The call's settings over what the old campaign records, which they must not contradict."""
    recorded = unstructure(old.strategy)
    declared = load_plugin("strategy", old.strategy.type).Params
    fields = attrs.fields(declared) if attrs.has(declared) else ()
    earlier = {f.name: f.metadata["before"] for f in fields if "before" in f.metadata}
    base = recorded | {"params": earlier | recorded["params"]}
    section = lay_over(base, wanted.get("search_strategy") or recorded)
    wanted = {**wanted, "search_strategy": section, "goal": wanted.get("goal") or old.goal}
    goal = preliminary(wanted).goal
    pairs = [("goal", old.goal or goal, goal), ("strategy", old.strategy.type, section["type"])]
    pairs += [
        (key, value, section["params"].get(key, value)) for key, value in recorded["params"].items()
    ]
    if changes := [
        describe_change(key, was, str(now)) for key, was, now in pairs if str(was) != str(now)
    ]:
        raise RunCheckpointIncompatibleError(f"The old campaign differs: {'; '.join(changes)}.")
    if old.completed:
        raise RunCheckpointCompletedError(
            "The old campaign is completed and cannot be resumed. To go on from its result, start "
            "a new one with its folder as --initial-repo."
        )
    return dict(wanted)


def _with_commits(old: OldCampaign, workspace: Workspace, main: str) -> list[SearchNode]:
    """A node that has neither a score nor a branch stands at its parent's commit."""
    check_lineage(old.nodes)
    commits: dict[int | None, str] = {None: main}
    for node in old.nodes:
        commit = node.commit or workspace.tip(node.branch_name)
        if not commit and (node.score is not None or not node.branch_name):
            raise ValueError(
                f"the branch {node.branch_name!r} of node {node.node_id} is gone. Restore it with "
                "`git branch`; `git reflog` or `git fsck` may show its commit"
            )
        commits[node.node_id] = commit or commits[node.parent_node_id]
    return [attrs.evolve(node, commit=commits[node.node_id]) for node in old.nodes]


def _check_links(links: Mapping[str, str], workspace: Workspace, main: str) -> None:
    for name in links:
        if name in workspace.tree(main):
            raise ConfigurationError(
                f"The old campaign's commits hold {name}, so it cannot be linked. Leave out "
                "--data-dir or --link: every checkout gets what was committed."
            )


def migrate(
    call: Call,
    lock: WriterLock,
    workspace: Workspace,
    given: Mapping[str, Any],
    checkpoint: RunCheckpoint | None,
) -> Run:
    name, migration = _recognize(call, folder := workspace.path, checkpoint)
    with blaming(f"migration {name!r}"):
        old = migration.read(folder)
    wanted = _check_call(old, given)
    try:
        if not (main := workspace.tip(BASELINE_BRANCH)):
            raise ValueError(f"it has no branch {BASELINE_BRANCH}")
        nodes = _with_commits(old, workspace, main)
    except ValueError as error:
        raise RunCheckpointCorruptError(f"{folder} cannot be migrated: {error}.") from None
    files = workspace.files(main)
    plugins, notices = assemble(wanted, files)
    origin = Origin(folder=plugins.settings.initial_repo if plugins.settings.link else None)
    kernel = new_kernel(call, given, plugins, origin, main)
    check_evaluable(plugins, files)
    _check_links(links_of(plugins.settings, origin), workspace, main)
    notices += check_surroundings(call, plugins, origin, files)
    kernel.next_node_id = max(old.next_node_id, *(node.node_id + 1 for node in nodes), 0)
    kernel.inherited_below, kernel.migration, kernel.notes = kernel.next_node_id, name, [*old.notes]
    kernel.strategy_seed = SavedState(old.state_version, dict(old.strategy_state))
    kernel.records = [
        Record(
            node_id=node.node_id,
            probes={name: ProbeResult(metrics=old.external_metrics.get(node.node_id, {}))},
            private=(name,),
        )
        for node in nodes
    ]
    unpriced = len(nodes) if old.cost is None else 0
    budget = Budget(plugins.settings, call.began, cost=old.cost or 0.0, unpriced_calls=unpriced)
    budget.refuse_if_spent("cost_budget")
    for owner in journal_owners(folder):
        budget.track(Journal(folder, owner))
    state = CampaignState(folder, plugins, kernel)
    state.take(nodes)
    state.feedback = old.feedback
    run = open_run(
        call, lock, workspace, state, budget, resumed=True, notices=notices, history=nodes
    )
    run.branches.expect({node.branch_name: node.commit for node in nodes})
    run = Baseline(run, setup_identity(kernel, plugins.settings.goal, main)).settle()
    state.replay(nodes)
    with blaming(f"migration {name!r}"):
        migration.before_save(folder)
    run.save()
    retire_old_files(run)
    return run


def retire_old_files(run: Run) -> None:
    kernel = run.state.kernel
    if kernel.migration in plugin_names("migration"):
        with blaming(f"migration {kernel.migration!r}"):
            build_plugin("migration", PluginSpec(kernel.migration)).after_save(run.folder)
        kernel.migration = None
