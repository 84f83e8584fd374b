"""Opens an existing campaign. Everything is validated before anything is written."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.journal import Journal, Owner, journal_owners
from kapso.checkpoint.lock import WriterLock
from kapso.checkpoint.store import CheckpointStore, RunCheckpoint
from kapso.checkpoint.validation import validate_resume
from kapso.config.absent import AbsentStrategy
from kapso.config.fingerprint import config_fingerprint, storable
from kapso.config.plugin_set import PluginRecord, PluginSet
from kapso.contracts.errors import (
    ConfigurationError,
    KapsoError,
    RunCheckpointCompletedError,
    RunCheckpointCorruptError,
    RunCheckpointError,
    RunCheckpointIncompatibleError,
    RunCheckpointMissingError,
)
from kapso.contracts.nodes import BASELINE_BRANCH, SearchNode
from kapso.contracts.plugin import changed_shape
from kapso.engine.candidate import opening_of
from kapso.lifecycle.migrate import migrate, retire_old_files
from kapso.lifecycle.preflight import check_surroundings, warn_of_changed_files, warn_of_unread_file
from kapso.measuring.measurer import Measurer
from kapso.run.budget import RECENT, Budget
from kapso.run.call import Call
from kapso.run.opened import Run, open_run
from kapso.run.takeover import hold
from kapso.state.locate import absolute, fork_hint, open_workspace, typed_path
from kapso.state.nodes import CampaignState, state_shape
from kapso.state.resume_check import check_state_versions, compare, completed_error
from kapso.state.schema import Stored
from kapso.state.status import PLAN, remaining_iterations
from kapso.workspace.linking import make_links
from kapso.workspace.links import changed_files, linked_data, links_of
from kapso.workspace.repository import Workspace, is_branch_name


def _has_other_shape(stored: Stored, strategy: Any, was: PluginRecord, now: PluginRecord) -> bool:
    """Whether the nodes are sound, so that the plugin and not the checkpoint has changed."""
    stored.nodes()
    return was.version != now.version or stored.kernel.state_shape not in (
        "",
        state_shape(strategy),
    )


def _load_strategy(stored: Stored, plugins: PluginSet) -> list[SearchNode]:
    strategy, state = plugins.strategy, dict(stored.checkpoint.strategy_state)
    if isinstance(strategy, AbsentStrategy):
        strategy.state = state
        return stored.nodes()
    strategy.objective = stored.objective
    try:
        version = stored.kernel.plugins["search_strategy"].state_version
        if version < strategy.state_version:
            state = strategy.upgrade_state(state, version)
        strategy.load_state(state)
        nodes = list(strategy.node_history)
        if not all(isinstance(node, SearchNode) for node in nodes):
            raise TypeError("node_history holds something other than nodes")
        if strategy.iteration_count < 0:
            raise ValueError(f"iteration_count is {strategy.iteration_count}")
    except RunCheckpointError:
        raise
    except Exception as error:
        cause = error if isinstance(error, KapsoError) else f"{type(error).__name__}: {error}"
        label = plugins.label("search_strategy")
        was, now = stored.kernel.plugins["search_strategy"], plugins.records["search_strategy"]
        if was.state_version == now.state_version and _has_other_shape(stored, strategy, was, now):
            raise changed_shape(label, cause) from error
        raise stored.store.corrupt(f"the {label} cannot load its state. {cause}") from error
    return stored.ordered(nodes)


def check_commits(stored: Stored, nodes: list[SearchNode], workspace: Workspace) -> dict[str, str]:
    """The commit of each branch, all of which have to exist."""
    commits = {BASELINE_BRANCH: stored.kernel.baseline_commit}
    commits.update({node.branch_name: node.commit for node in nodes})
    for branch, commit in commits.items():
        if not is_branch_name(branch):
            raise stored.store.corrupt(f"{branch!r} is no name for a branch")
        if not workspace.has(commit):
            raise stored.store.corrupt(f"the commit {commit} of {branch} is not in the repository")
    return commits


def _budget(call: Call, lock: WriterLock, stored: Stored, state: CampaignState) -> Budget:
    budget = Budget(
        state.settings,
        call.began,
        cost=stored.settled_cost,
        unpriced_calls=stored.kernel.unpriced_calls,
        assumed_cost=stored.kernel.assumed_cost,
        seconds=max(stored.kernel.seconds, lock.holder().seconds),
    )
    for node in state.nodes[-RECENT:]:
        if node.node_id >= stored.kernel.inherited_below:
            with contextlib.suppress(RunCheckpointCorruptError):  # its node is in the checkpoint
                budget.learn_prices(Journal(lock.campaign, Owner("node", node.node_id)))
    for owner in journal_owners(lock.campaign):
        if owner.candidate not in state.by_id:
            opening = opening_of(budget.track(Journal(lock.campaign, owner)))
            if opening and opening.proposal.parent.node_id not in (None, *state.by_id):
                raise stored.store.corrupt(f"it is older than the journal of node {owner}")
    for key in ("cost_budget", "time_budget"):
        if getattr(state.settings, key) != getattr(stored.settings, key):
            budget.refuse_if_spent(key)
    return budget


def resume(
    call: Call, folder: Path, given: Mapping[str, Any], restated: bool, remaining: bool = False
) -> Run:
    workspace = open_workspace(folder := absolute(folder))
    lock = hold(call, folder)
    try:
        checkpoint: RunCheckpoint | None = CheckpointStore(folder).load()
    except RunCheckpointMissingError:
        checkpoint = None
    if checkpoint is None or checkpoint.kernel is None:
        return migrate(call, lock, workspace, given, checkpoint)
    stored = Stored(folder, checkpoint)
    kernel, amends = stored.kernel, call.purpose == "amend"
    plugins = compare(folder, stored, given, restated, call.functions, amends)
    try:
        validate_resume(
            checkpoint,
            goal=plugins.settings.goal,
            strategy_type=plugins.settings.search_strategy.type,
            config_fingerprint=config_fingerprint(
                kernel.settings, kernel.explicit, kernel.attachments
            ),
        )
    except RunCheckpointCompletedError:
        if call.purpose != "amend":
            raise completed_error(folder, stored, plugins.settings) from None
    check_state_versions(stored, plugins)
    state = CampaignState(folder, plugins, kernel, stored.long_texts)
    state.take(_load_strategy(stored, plugins))
    state.feedback, state.status = checkpoint.current_feedback, checkpoint.status
    commits = check_commits(stored, state.nodes, workspace)
    budget = _budget(call, lock, stored, state)
    if remaining:
        if (
            PLAN not in budget.journals
            and state.nodes
            and kernel.stopped_reason != "max_iterations"
        ):
            raise ConfigurationError(
                "The release that last ran this campaign did not record how many candidates it was "
                f"to make, so --remaining cannot tell. It has {len(state.nodes)}. Give "
                "--iterations N for N more."
            )
        owed = remaining_iterations(kernel, budget.journals.values())
        plugins.settings = attrs.evolve(plugins.settings, iterations=owed)
    moved = given.get("initial_repo")
    if (
        moved
        and kernel.origin.folder
        and Path(moved).is_dir()
        and not Path(kernel.origin.folder).exists()
    ):
        kernel.origin = attrs.evolve(kernel.origin, folder=moved)
    agents = bool(plugins.settings.iterations) and call.searches and not kernel.ending
    notices = check_surroundings(
        call, plugins, kernel.origin, workspace.files(kernel.baseline_commit), agents
    )
    if changed := changed_files(kernel.linked, links_of(plugins.settings, kernel.origin)):
        raise RunCheckpointIncompatibleError(
            f"The linked {changed[0]} has changed since the baseline was measured. Restore "
            f"it, or measure afresh with: {fork_hint(folder, '')}"
        )
    run = open_run(
        call, lock, workspace, state, budget, resumed=True, notices=notices, history=state.nodes
    )
    for note in run.jobs.rules.notes:
        call.say(note, topic="guards")
    warn_of_unread_file(call, kernel, f"kapso evolve --resume -o {typed_path(folder)}")
    if call.purpose != "amend":
        warn_of_changed_files(run)
    run.branches.expect(commits)
    run.branches.restore()
    make_links(folder, run.jobs.links)
    newly_fenced = plugins.settings.fence and not kernel.settings.get("fence")
    if agents and newly_fenced and not plugins.settings.writable:
        Measurer(run).try_fence()
    older = kernel.outputs is None and not any(name.endswith("/") for name in kernel.linked)
    if older and plugins.settings.fence:  # without which its evaluation may write there
        kernel.linked = {**kernel.linked, **linked_data(run.jobs.links, plugins.settings.writable)}
    before = kernel.settings, kernel.plugins, kernel.migration
    kernel.settings, kernel.plugins = storable(plugins.settings), plugins.records
    retire_old_files(run)
    if before != (kernel.settings, kernel.plugins, kernel.migration):
        run.save()
    return run
