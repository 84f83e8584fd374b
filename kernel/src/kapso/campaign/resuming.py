"""Opens an existing campaign. Everything is validated before anything is written."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.campaign import identity
from kapso.campaign.campaign import Campaign
from kapso.campaign.candidates import opening_of
from kapso.campaign.config import SECTIONS, merge
from kapso.campaign.ledger import Ledger
from kapso.campaign.links import changed_files, data_difference, links_of
from kapso.campaign.migrating import migrate, retire_old_files
from kapso.campaign.preparing import (
    absolute,
    as_wanted,
    check_surroundings,
    refuse_spent_budget,
    storable,
    warn_of_unread_file,
)
from kapso.campaign.results import fork_hint, resume_hint, typed_path
from kapso.campaign.session import Session
from kapso.campaign.state import Stored
from kapso.campaign.team import Team
from kapso.checkpoint.journal import journal_owners
from kapso.checkpoint.store import CheckpointStore, RunCheckpoint
from kapso.checkpoint.validation import describe_change, validate_resume
from kapso.contracts.codec import unstructure
from kapso.contracts.errors import (
    ConfigurationError,
    KapsoError,
    RunCheckpointCompletedError,
    RunCheckpointError,
    RunCheckpointIncompatibleError,
    RunCheckpointMissingError,
    WorkspaceError,
)
from kapso.contracts.nodes import BASELINE_BRANCH, SearchNode
from kapso.contracts.plugin import Plugin
from kapso.contracts.settings import Settings
from kapso.plugins import plugin_names
from kapso.workspace.repository import Workspace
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


def stored_wanted(stored: Stored, given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings, with the caller's objects in the places of their identities."""
    wanted = as_wanted(stored.settings)
    for key, record in stored.kernel.plugins.items():
        offered = (given.get(key) or {}).get("type")
        if record.distribution is None and isinstance(offered, Plugin):
            wanted[key] = {"type": offered, "params": {}}
        elif key in SECTIONS and offered not in (None, record.name):
            wanted[key] = None  # about to be replaced, so it need not be installed
        elif record.distribution is None:
            raise RunCheckpointIncompatibleError(
                f"The campaign's {record.kind} is the object {record.name}. "
                "Pass it again from Python."
            )
        elif record.name not in plugin_names(record.kind):
            raise RunCheckpointIncompatibleError(
                f"The campaign needs the {record.kind} {record.name!r}, which is not installed. "
                f"Install the distribution {record.distribution} (it had {record.version})."
            )
    return wanted


def check_state_versions(stored: Stored, team: Team) -> None:
    for key, old in stored.kernel.plugins.items():
        new = team.records.get(key)
        if new and new.name == old.name and new.state_version < old.state_version:
            raise RunCheckpointIncompatibleError(
                f"The {team.label(key)} reads state version {new.state_version}, and the campaign "
                f"has version {old.state_version}. Install {old.distribution or old.name} "
                f"{old.version or ''} or later."
            )


def _fork_options(old: Stored, new: Team, given: Mapping[str, Any]) -> str:
    """The options with which `fork` gives what this call asked for."""
    before, after = (
        identity.flatten(old.kernel.settings),
        identity.flatten(unstructure(new.settings)),
    )
    options = [["--goal", new.settings.goal]] * (new.settings.goal != old.settings.goal)
    for key in sorted({*identity.flatten(given), *old.kernel.explicit}):
        section = key.partition(".")[0] + ".type"
        swapped = key != section and before.get(section) != after.get(section)
        if before.get(key) != after.get(key) and not (swapped and key not in after):
            options.append(["--set", f"{key}={identity.as_yaml(after.get(key))}"])
    options.sort(key=lambda option: ".params." in option[1])
    if new.settings.eval_dir:
        options.append(["--eval-dir", str(new.settings.eval_dir)])
    if new.settings.data_dir and new.settings.data_dir != old.settings.data_dir:
        options.append(["--data-dir", str(new.settings.data_dir)])
    return shlex.join(word for option in options for word in option)


def _unstated(key: str, section: Mapping[str, Any], explicit: list[str]) -> dict[str, Any]:
    params = {k: v for k, v in section["params"].items() if f"{key}.params.{k}" not in explicit}
    return {"type": section["type"], "params": params}


def _compare(session: Session, stored: Stored, given: Mapping[str, Any], restated: bool) -> Team:
    """The team to go on with, if the call's settings agree with the stored ones.

    A call that is `restated` has to give all that the first call gave; any other adds to it.
    """
    kernel, base = stored.kernel, stored_wanted(stored, given)
    asked = merge(base, given)
    if restated:
        # What no user set, such as the agent that was chosen or the evaluator that was written.
        chosen = {
            key: _unstated(key, base[key], kernel.explicit)
            for key in SECTIONS
            if base[key] and f"{key}.type" not in kernel.explicit
        }
        asked = merge(chosen, given) | {"executor": asked["executor"]}
        if asked.get("goal") is None:
            raise ConfigurationError(
                f"There is no goal. To use the stored one: {resume_hint(session.folder)}"
            )
    new = Team(asked)
    free = (*identity.PACING, *identity.LOCATIONS, "iterations")
    kept = merge(base, {key: given[key] for key in free if key in given})
    replaced = any(
        base[key] is None and kernel.settings[key] for key in SECTIONS if key != "executor"
    )
    team = None if replaced else Team(kept)
    keys = {*kernel.explicit, *identity.explicit_keys(given, new.settings)}
    # The caller's objects stand in both teams, so only the checkpoint knows the old ones.
    objects = {
        key: getattr(stored.settings, key)
        for key, record in kernel.plugins.items()
        if record.distribution is None
    }
    old = attrs.evolve(team.settings, **objects) if team else stored.settings
    changes = identity.differences(old, new.settings, keys)
    if new.settings.goal != stored.settings.goal:
        changes.insert(0, describe_change("goal", stored.settings.goal, new.settings.goal))
    suite = new.settings.eval_dir
    trusted = suite and "eval_dir" not in given and not suite.is_dir()  # `main` has its copy
    attached = identity.attachments(
        attrs.evolve(new.settings, eval_dir=None if trusted else suite),
        session.call.iteration_evaluator,
    )
    attached |= {"eval_dir": kernel.attachments["eval_dir"]} if trusted else {}
    changes += identity.attachment_differences(kernel.attachments, attached)
    if new.settings.data_dir and not stored.settings.data_dir:
        changes.append(describe_change("data_dir", None, str(new.settings.data_dir)))
    elif new.settings.data_dir != stored.settings.data_dir and new.settings.data_dir:
        assert stored.settings.data_dir
        if name := data_difference(stored.settings.data_dir, new.settings.data_dir):
            changes.append(f"data_dir differs in {name}")
    if changes or team is None:
        raise RunCheckpointIncompatibleError(
            f"The campaign was started with other settings: {'; '.join(changes)}.\n"
            f"To go on as it was: {resume_hint(session.folder)}\n"
            "To go on with the change: "
            + fork_hint(session.folder, _fork_options(stored, new, given))
        )
    return team


def _refuse_completed(
    folder: Path, stored: Stored, settings: Settings
) -> RunCheckpointCompletedError:
    """The hint has the budgets of the call's `settings`, or as much again where they are spent."""
    kernel, spent = stored.kernel, stored.checkpoint.cumulative_cost
    options = ""
    if kernel.ending == "goal_achieved":
        options = "--set target=null" if settings.target is not None else ""
    if (cost := settings.cost_budget) and (spent >= cost or cost != stored.settings.cost_budget):
        options += f" --cost-budget {cost + spent * (spent >= cost):.4g}"
    used = kernel.seconds
    if (time := settings.time_budget) and (used >= time or time != stored.settings.time_budget):
        options += f" --time-budget {time + (used + 1) * (used >= time):.0f}s"
    return RunCheckpointCompletedError(
        f"The campaign is completed ({kernel.ending or 'marked so'}) and cannot be resumed.\n"
        f"To go on from it: {fork_hint(folder, options.strip())}"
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
    kernel, team = stored.kernel, _compare(session, stored, given, restated)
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
        raise _refuse_completed(folder, stored, team.settings) from None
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

    campaign.begin([*notes, *campaign.lab.instruments.rules.notes])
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
