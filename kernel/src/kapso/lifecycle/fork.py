"""Starts a new campaign with the history of another, which is only read."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.files import STATE_FOLDER, sync, writing
from kapso.checkpoint.journal import Journal, journal_owners
from kapso.checkpoint.lock import WriterLock
from kapso.config import fingerprint as identity
from kapso.config.layers import merge
from kapso.config.plugin_set import PluginRecord, Team
from kapso.contracts.codec import unstructure
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.nodes import BASELINE_BRANCH, SearchNode
from kapso.engine.call import Session
from kapso.engine.candidate import opening_of
from kapso.engine.replay import Steps
from kapso.engine.run import Campaign
from kapso.lifecycle.baseline import Baseline
from kapso.lifecycle.migrate import replay
from kapso.lifecycle.preflight import (
    absolute,
    assemble,
    check_surroundings,
    new_kernel,
    refuse_spent_budget,
    warn_of_unread_file,
)
from kapso.lifecycle.resume import check_commits, open_workspace
from kapso.lifecycle.start import check_output, mark_ready, setting_up, setup_identity
from kapso.state.nodes import Ledger
from kapso.state.resume_check import check_state_versions, stored_wanted
from kapso.state.schema import KernelState, Record, Stored, best_of, reaches_target
from kapso.workspace.links import changed_files, links_of
from kapso.workspace.repository import Workspace
from kapso.workspace.root import populate

REMEASURED = 5
_MEASUREMENT = (
    *("evaluator", "judge", "metric", "check", "editable", "setup", "keep", "link", "pass_env"),
    *("repeats", "eval_timeout", "data_dir", "holdout", "seed"),
)
_NOT_COPIED = (
    *("lock", "run_state.json*", "subagents.json*", "setup", "setup-ready"),
    *("*.tmp", "*.html", "installs"),
)


def _settings(stored: Stored, given: Mapping[str, Any]) -> dict[str, Any]:
    base = stored_wanted(stored, given)
    if base["evaluator"] is None:  # these two follow the evaluator, unless the user set them
        base.update({k: None for k in ("metric", "direction") if k not in stored.kernel.explicit})
    if stored.settings.eval_dir and not stored.settings.eval_dir.is_dir():
        base["eval_dir"] = None  # `main` has its copy
    return merge(base, given)


def _copy(old: Path, workspace: Workspace, node_ids: set[str]) -> None:
    """The Git objects, and the files under `.kapso/` that tell of these candidates."""

    def durable_copy(source: str, target: str) -> None:
        shutil.copyfile(source, target)
        sync(Path(target))

    def unwanted(folder: str, names: list[str]) -> set[str]:
        if Path(folder) == old / STATE_FOLDER / "steps":
            return {name for name in names if name.partition(".")[0] not in node_ids}
        return shutil.ignore_patterns(*_NOT_COPIED, "tmp_*")(folder, names)

    with writing(workspace.path):
        for part in (".git/objects", STATE_FOLDER):
            shutil.copytree(
                old / part, workspace.path / part, True, unwanted, durable_copy, dirs_exist_ok=True
            )


def _open_work(
    source: Path, stored: Stored, team: Team, same_measurement: bool
) -> tuple[list[Journal], list[Journal]]:
    """The journals that no node has settled: those that the fork goes on with, and the others.

    Finished steps mean the same only to the same agents, workflow and measurement.
    """

    def makers(plugins: Mapping[str, PluginRecord]) -> dict[str, str]:
        return {key: p.name for key, p in plugins.items() if p.kind in ("agent", "workflow")}

    fits = same_measurement and makers(stored.kernel.plugins) == makers(team.records)
    fits = fits and not WriterLock(source).live_holder()
    settled = {str(record.node_id) for record in stored.kernel.records}
    carried: list[Journal] = []
    left: list[Journal] = []
    for owner in sorted({*journal_owners(source)} - settled):
        opening = opening_of(journal := Journal(source, owner))
        wanted = fits and opening and not opening.by_hand and journal.finished
        (carried if wanted else left).append(journal)
    return carried, left


def _carry_over(stored: Stored, kernel: KernelState, team: Team, same_measurement: bool) -> None:
    old = stored.kernel
    same = {
        key
        for key, record in team.records.items()
        if key in old.plugins and old.plugins[key].name == record.name
    }
    kernel.records, kernel.notes = list(old.records), list(old.notes)
    if (team.agent_key("implement") or "") not in same:
        kernel.records = [attrs.evolve(record, agent_state=None) for record in kernel.records]
    kernel.next_node_id = kernel.inherited_below = old.next_node_id
    kernel.strategy_seed = old.strategy_seed if "search_strategy" in same else None
    if same_measurement:
        kernel.baseline, kernel.baseline_metrics = old.baseline, old.baseline_metrics
        kernel.baseline_score, kernel.linked = old.baseline_score, old.linked


def _remeasure(
    campaign: Campaign, steps: Steps, nodes: list[SearchNode], stored: Stored
) -> list[SearchNode]:
    """Measure the best few again. The others lose their scores, so that none are mixed."""
    ledger, kernel = campaign.ledger, campaign.ledger.kernel
    ranking = (
        ledger.objective if stored.settings.metric == ledger.objective.metric else stored.objective
    )
    ranked = sorted(
        (n for n in nodes if n.eligible), key=lambda n: -ranking.utility(n.score or 0.0)
    )
    lost: dict[str, Any] = {"outcome": "unmeasured", "score": None, "metrics": {}}
    fresh = {n.node_id: attrs.evolve(n, **lost) if n.outcome == "scored" else n for n in nodes}
    blank: dict[str, Any] = {"samples": (), "holdout": {}, "evaluator_state": None}
    records: dict[int | None, Record] = {
        r.node_id: attrs.evolve(r, **blank) for r in kernel.records
    }
    for node in ranked[:REMEASURED]:
        kernel.records = list(records.values())
        ledger.take(list(fresh.values()))
        commit = campaign.base_commit(node)
        found, state = campaign.lab.assess(steps, commit, node.node_id)
        fresh[node.node_id] = attrs.evolve(
            node,
            commit=commit,
            outcome=found.outcome,
            score=found.score,
            metrics=found.metrics,
            error=found.error,
            had_error=found.score is None,
        )
        record = attrs.evolve(records[node.node_id], samples=found.samples, evaluator_state=state)
        records[node.node_id] = campaign.observer.holdout(steps, record, commit)
    kernel.records = list(records.values())
    kernel.notes = [
        f"The measurement changed when this campaign was forked. The baseline and the best "
        f"{min(len(ranked), REMEASURED)} nodes were measured again; the others have no score."
    ]
    return list(fresh.values())


def fork(session: Session, source: Path, given: Mapping[str, Any]) -> Campaign:
    old_workspace = open_workspace(source := absolute(source))
    stored = Stored(source)
    nodes, main = stored.nodes(), stored.kernel.baseline_commit
    check_commits(stored, nodes, old_workspace)
    if "initial_repo" in given:
        raise ConfigurationError("A fork starts from its campaign, so it takes no 'initial_repo'.")
    files, wanted = old_workspace.files(main), _settings(stored, given)
    team, notes = assemble(wanted, files)
    settings = team.settings
    if settings.output:
        if absolute(settings.output).is_relative_to(source):
            raise ConfigurationError("A fork needs a folder outside the campaign that it copies.")
        check_output(session, absolute(settings.output))
    check_state_versions(stored, team)
    kernel = new_kernel(session, given, team, stored.kernel.origin)
    present = identity.flatten(kernel.settings)
    kernel.explicit = sorted(present.keys() & {*kernel.explicit, *stored.kernel.explicit})
    before, after = unstructure(stored.settings), unstructure(settings)
    same_suite = kernel.attachments.get("eval_dir") in (
        None,
        stored.kernel.attachments.get("eval_dir"),
    )
    same = same_suite and all(before[key] == after[key] for key in _MEASUREMENT)
    same = same and not changed_files(stored.kernel.linked, links_of(settings, kernel.origin))
    _carry_over(stored, kernel, team, same)
    carried, left = _open_work(source, stored, team, same)
    best = best_of(nodes, kernel.objective(settings))
    if same and best and reaches_target(settings, best.score):
        raise ConfigurationError(
            f"Node {best.node_id} reaches the target already. Give another --target, or "
            "--set target=null."
        )
    accounts, finalized = session.accounts, stored.checkpoint.cumulative_cost
    accounts.settled = max(0.0, round(finalized - stored.kernel.open_cost, 10))
    accounts.settled_unpriced = stored.kernel.unpriced_calls
    accounts.open = {journal.owner: journal for journal in (*carried, *left)}
    for journal in left:
        accounts.settle(journal)
    session.earlier_seconds = stored.kernel.seconds
    for key in ("cost_budget", "time_budget"):
        refuse_spent_budget(session, settings, key)
    notes += check_surroundings(session, team, kernel.origin, files)
    accounts.open.clear()  # the copies take their places

    owners = [journal.owner for journal in carried]
    name = setup_identity(kernel, settings.goal, f"{main} {nodes[-1].commit if nodes else ''}")
    with setting_up(session, settings, name) as ready:
        workspace = Workspace(session.folder) if ready else Workspace.create(session.folder)
        if not ready:
            workspace.configure(())
            _copy(source, workspace, {*(str(n.node_id) for n in nodes), *owners})
            populate(workspace, main)
            mark_ready(session)
        for owner in owners:
            session.journal(owner)
        ledger = Ledger(session.folder, team, kernel)
        ledger.feedback = stored.checkpoint.current_feedback if same else None
        campaign = Campaign(session, ledger, workspace, resumed=False)
        campaign.begin(main, notes, history=nodes if same else [])
        if behind := [j.owner for j in left if j.owner.isdigit() and (j.finished or j.notes[1:])]:
            text = f"The open candidates of {source} stay there: node {', '.join(behind)}."
            session.say(f"{text} To take them along, finish them before you fork.", warning=True)
        kernel.configured_at = stored.kernel.configured_at
        warn_of_unread_file(session, kernel, "add --config kapso.yaml to `kapso fork`")
        baseline = Baseline(campaign, session.journal(f"setup-{name}"), main)
        baseline.settle(measure=not same)
        if not same:
            nodes = _remeasure(campaign, baseline.steps, nodes, stored)
        for node in nodes:
            workspace.set_branch(node.branch_name, node.commit)
        campaign.guard.expect({node.branch_name: node.commit for node in nodes})
        campaign.guard.expect({BASELINE_BRANCH: kernel.baseline_commit})
        replay(ledger, nodes)
        campaign.save()
    return campaign
