"""Opens an existing campaign. Everything is validated before anything is written."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.journal import journal_owners
from kapso.checkpoint.store import CheckpointStore, RunCheckpoint
from kapso.checkpoint.validation import validate_resume
from kapso.config import fingerprint as identity
from kapso.config.plugin_set import Team
from kapso.contracts.errors import (
    KapsoError,
    RunCheckpointCompletedError,
    RunCheckpointError,
    RunCheckpointIncompatibleError,
    RunCheckpointMissingError,
    WorkspaceError,
)
from kapso.contracts.nodes import BASELINE_BRANCH, SearchNode
from kapso.engine.call import Session
from kapso.engine.candidate import opening_of
from kapso.engine.run import Campaign
from kapso.lifecycle.migrate import migrate, retire_old_files
from kapso.lifecycle.preflight import (
    absolute,
    check_surroundings,
    refuse_spent_budget,
    storable,
    warn_of_unread_file,
)
from kapso.state.nodes import Ledger
from kapso.state.resume_check import check_state_versions, compare, completed_error
from kapso.state.schema import Stored
from kapso.state.status import fork_hint, typed_path
from kapso.workspace.links import changed_files, links_of
from kapso.workspace.repository import Workspace, is_branch_name
from kapso.workspace.worktrees import make_links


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


def _load_strategy(stored: Stored, team: Team) -> list[SearchNode]:
    strategy, state = team.strategy, dict(stored.checkpoint.strategy_state)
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
        label = team.label("search_strategy")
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


def _open_accounts(session: Session, stored: Stored, ledger: Ledger) -> None:
    kernel, accounts = stored.kernel, session.accounts
    accounts.settled = max(0.0, round(stored.checkpoint.cumulative_cost - kernel.open_cost, 10))
    accounts.settled_unpriced = kernel.unpriced_calls
    session.earlier_seconds = max(kernel.seconds, session.lock.holder().seconds)
    for owner in journal_owners(session.folder):
        if not owner.isdigit() or int(owner) not in ledger.by_id:
            opening = opening_of(session.journal(owner))
            if opening and opening.proposal.parent.node_id not in (None, *ledger.by_id):
                raise stored.store.corrupt(f"it is older than the journal of node {owner}")


def resume(session: Session, folder: Path, given: Mapping[str, Any], restated: bool) -> Campaign:
    workspace = open_workspace(folder := absolute(folder))
    session.attach(folder)
    try:
        checkpoint: RunCheckpoint | None = CheckpointStore(folder).load()
    except RunCheckpointMissingError:
        checkpoint = None
    if checkpoint is None or checkpoint.kernel is None:
        return migrate(session, workspace, given, checkpoint)
    stored = Stored(folder, checkpoint)
    kernel, team = stored.kernel, compare(session, stored, given, restated)
    try:
        validate_resume(
            checkpoint,
            goal=team.settings.goal,
            strategy_type=team.settings.search_strategy.type,
            config_fingerprint=identity.config_fingerprint(
                kernel.settings, kernel.explicit, kernel.attachments
            ),
        )
    except RunCheckpointCompletedError:
        raise completed_error(folder, stored, team.settings) from None
    check_state_versions(stored, team)
    ledger = Ledger(folder, team, kernel)
    ledger.take(_load_strategy(stored, team))
    ledger.feedback = checkpoint.current_feedback
    commits = check_commits(stored, ledger.nodes, workspace)
    _open_accounts(session, stored, ledger)
    for key in ("cost_budget", "time_budget"):
        if getattr(team.settings, key) != getattr(stored.settings, key):
            refuse_spent_budget(session, team.settings, key)
    moved = given.get("initial_repo")
    if (
        moved
        and kernel.origin.folder
        and Path(moved).is_dir()
        and not Path(kernel.origin.folder).exists()
    ):
        kernel.origin = attrs.evolve(kernel.origin, folder=moved)
    agents = bool(team.settings.iterations) and not session.call.by_hand and not kernel.ending
    notes = check_surroundings(
        session, team, kernel.origin, workspace.files(kernel.baseline_commit), agents
    )
    if changed := changed_files(kernel.linked, links_of(team.settings, kernel.origin)):
        raise RunCheckpointIncompatibleError(
            f"The linked file {changed[0]} has changed since the baseline was measured. Restore "
            f"it, or measure afresh with: {fork_hint(folder, '')}"
        )
    campaign = Campaign(session, ledger, workspace, resumed=True)
    campaign.equip()

    campaign.begin(kernel.baseline_commit, [*notes, *campaign.lab.instruments.rules.notes])
    warn_of_unread_file(session, kernel, f"kapso evolve --resume -o {typed_path(folder)}")
    campaign.guard.expect(commits)
    campaign.guard.restore()
    make_links(folder, campaign.desk.links)
    before = kernel.settings, kernel.plugins, kernel.migration
    kernel.settings, kernel.plugins = storable(team.settings), team.records
    retire_old_files(campaign)
    if before != (kernel.settings, kernel.plugins, kernel.migration):
        campaign.save()
    return campaign
