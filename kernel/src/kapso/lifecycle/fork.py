"""Starts a new campaign with the history of another, which is only read."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.files import STATE_FOLDER, sync, writing
from kapso.checkpoint.journal import Journal, Owner, journal_owners
from kapso.checkpoint.lock import WriterLock
from kapso.config.fingerprint import flatten
from kapso.config.layers import merge
from kapso.config.plugin_set import PluginRecord, PluginSet, assemble
from kapso.config.probes import probe_keys
from kapso.contracts.codec import unstructure
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.events import Notice
from kapso.contracts.settings import Settings, keys_of, reaches_target
from kapso.engine.candidate import opening_of
from kapso.lifecycle.baseline import Baseline
from kapso.lifecycle.inherited import measure_inherited
from kapso.lifecycle.output_folder import hold_output, setting_up, setup_identity
from kapso.lifecycle.preflight import (
    check_editable,
    check_surroundings,
    new_kernel,
    warn_of_changed_files,
    warn_of_unread_file,
)
from kapso.lifecycle.rebase import adopt_open_edits, snapshot_onto
from kapso.lifecycle.resume import check_commits
from kapso.run.budget import Budget
from kapso.run.call import Call
from kapso.run.opened import Run, open_run
from kapso.state.locate import absolute, open_workspace
from kapso.state.nodes import CampaignState
from kapso.state.rejections import Rejections, marked
from kapso.state.resume_check import check_state_versions, stored_wanted
from kapso.state.schema import KernelState, Stored
from kapso.workspace.links import changed_files, links_of
from kapso.workspace.repository import Workspace

_NOT_COPIED = (
    *("lock", "run_state.json*", "subagents.json*", "setup", "setup-ready"),
    *("*.tmp", "*.html", "installs", "incoming", "trimmed-*.json", "node_texts.jsonl", "scratch"),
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
        if os.stat(source).st_mode & 0o100:
            shutil.copymode(source, target)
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
    source: Path, stored: Stored, plugins: PluginSet, same_measurement: bool
) -> tuple[list[Journal], list[Journal]]:
    """The journals that no node has settled: those that the fork goes on with, and the others.

    Finished steps mean the same only to the same agents, workflow and measurement.
    """

    def makers(plugins: Mapping[str, PluginRecord]) -> dict[str, str]:
        return {key: p.name for key, p in plugins.items() if p.kind in ("agent", "workflow")}

    fits = same_measurement and makers(stored.kernel.plugins) == makers(plugins.records)
    fits = fits and not WriterLock(source).live_holder()
    settled = {Owner("node", record.node_id) for record in stored.kernel.records}
    carried: list[Journal] = []
    left: list[Journal] = []
    for owner in sorted({*journal_owners(source)} - settled, key=str):
        opening = opening_of(journal := Journal(source, owner))
        wanted = fits and opening and not opening.by_hand and journal.finished
        (carried if wanted else left).append(journal)
    return carried, left


def _carry_over(
    stored: Stored, kernel: KernelState, plugins: PluginSet, same_measurement: bool
) -> None:
    old = stored.kernel
    same = {
        key
        for key, record in plugins.records.items()
        if key in old.plugins and old.plugins[key].name == record.name
    }
    kernel.records, kernel.rebased = list(old.records), old.rebased
    kernel.notes = list(old.notes) if same_measurement else []
    if (plugins.agent_key("implement") or "") not in same:
        kernel.records = [attrs.evolve(record, agent_state=None) for record in kernel.records]
    kernel.next_node_id = kernel.inherited_below = old.next_node_id
    kernel.strategy_seed = old.strategy_seed if "search_strategy" in same else None
    if same_measurement:
        kernel.baseline, kernel.baseline_metrics = old.baseline, old.baseline_metrics
        kernel.baseline_score, kernel.linked = old.baseline_score, old.linked
        kernel.baseline_words, kernel.baseline_breach = old.baseline_words, old.baseline_breach
        kernel.baseline_states, kernel.failed_audits = old.baseline_states, old.failed_audits
        kernel.time_limits, kernel.run_off_at = old.time_limits, old.run_off_at
        kernel.outputs = old.outputs
        kernel.judge_memory, kernel.suspects = (
            old.judge_memory,
            [n for n in old.suspects if n < old.next_node_id],
        )


def _same_measurement(stored: Stored, kernel: KernelState, settings: Settings) -> bool:
    keys = (*keys_of("measurement"), "data_dir")
    keys += tuple(
        k for k in probe_keys("measurement") if k in (*stored.settings.probes, *kernel.explicit)
    )
    before, after = unstructure(stored.settings), unstructure(settings)
    suite = kernel.attachments.get("eval_dir")
    return (
        suite in (None, stored.kernel.attachments.get("eval_dir"))
        # A suite is known by its content, and data only by its place.
        and all(before.get(key) == after[key] for key in keys)
        and not changed_files(stored.kernel.linked, links_of(settings, kernel.origin))
    )


def _inherited_budget(
    call: Call, stored: Stored, settings: Settings, journals: Iterable[Journal]
) -> Budget:
    """All that the old campaign spent, with these journals of it counted for good."""
    old = stored.kernel
    budget = Budget(
        settings,
        call.began,
        cost=stored.settled_cost,
        unpriced_calls=old.unpriced_calls,
        assumed_cost=old.assumed_cost,
        seconds=old.seconds,
    )
    for journal in journals:
        budget.settle(journal)
    return budget


def fork(call: Call, source: Path, given: Mapping[str, Any], onto: str | None) -> Run:
    old_workspace = open_workspace(source := absolute(source))
    stored = Stored(source)
    nodes = marked(stored.nodes(), Rejections(source).reasons())
    main, origin = stored.kernel.baseline_commit, stored.kernel.origin
    check_commits(stored, nodes, old_workspace)
    if "initial_repo" in given:
        raise ConfigurationError("A fork starts from its campaign, so it takes no 'initial_repo'.")
    files, wanted = old_workspace.files(main), _settings(stored, given)
    plugins, notices = assemble(wanted, files)
    settings = plugins.settings
    if settings.output and absolute(settings.output).is_relative_to(source):
        raise ConfigurationError("A fork needs a folder outside the campaign that it copies.")
    named = hold_output(call, settings)
    check_state_versions(stored, plugins)
    snapshot = (
        None if onto is None else snapshot_onto(stored, settings, old_workspace, onto, call.scratch)
    )
    if snapshot:
        main, origin, files = (
            snapshot.commit,
            snapshot.origin,
            snapshot.workspace.files(snapshot.commit),
        )
        notices += [Notice(text, warning=True) for text in snapshot.notes]
    kernel = new_kernel(call, given, plugins, origin, main)
    kernel.explicit = sorted(
        flatten(kernel.settings).keys() & {*kernel.explicit, *stored.kernel.explicit}
    )
    kernel.stated = [
        key for key in kernel.stated if key in stored.kernel.stated or key.split(".")[0] in given
    ]
    same = not snapshot and _same_measurement(stored, kernel, settings)
    _carry_over(stored, kernel, plugins, same)
    carried, left = _open_work(source, stored, plugins, same)
    if snapshot:
        kernel.rebased, nodes = True, nodes + adopt_open_edits(left, old_workspace, kernel)
    best, node_ids = kernel.objective(settings).best(nodes), {str(node.node_id) for node in nodes}
    if same and best and reaches_target(settings, best.score):
        raise ConfigurationError(
            f"Node {best.node_id} reaches the target already. Give another --target, or "
            "--set target=null."
        )
    for key in ("cost_budget", "time_budget"):
        _inherited_budget(call, stored, settings, [*carried, *left]).refuse_if_spent(key)
    check_editable(settings, files)
    notices += check_surroundings(call, plugins, kernel.origin, files)
    begun = (str(j.owner) for j in left if j.owner.kind == "node" and (j.finished or j.notes[1:]))
    if behind := [owner for owner in begun if owner not in node_ids]:
        text = f"The open candidates of {source} stay there: node {', '.join(behind)}."
        notices.append(Notice(f"{text} To take them along, finish them before you fork.", True))

    owners = [journal.owner for journal in carried]

    def fill(workspace: Workspace) -> None:
        _copy(source, workspace, {*node_ids, *map(str, owners)})
        if snapshot:
            snapshot.copy_to(workspace)

    name = setup_identity(kernel, settings.goal, f"{main} {nodes[-1].commit if nodes else ''}")
    budget = _inherited_budget(call, stored, settings, left)
    with setting_up(call, named, budget, name, main, fill) as (lock, workspace):
        for owner in owners:
            budget.track(Journal(workspace.path, owner))
        state, history = CampaignState(workspace.path, plugins, kernel), nodes if same else []
        state.feedback = stored.checkpoint.current_feedback if same else None
        run = open_run(
            call, lock, workspace, state, budget, resumed=False, notices=notices, history=history
        )
        kernel.configured_at = stored.kernel.configured_at
        warn_of_unread_file(call, kernel, "add --config kapso.yaml to `kapso fork`")
        run = (baseline := Baseline(run, name)).settle(measure=not same)
        if onto is None:
            warn_of_changed_files(run)
        if not same:
            nodes = measure_inherited(baseline, nodes, stored)
        if run.jobs.substitute not in ("", *stored.kernel.explicit, *stored.kernel.attachments):
            # It quotes the evaluation, of which agents are to hear nothing from now on.
            nodes, state.feedback = [attrs.evolve(node, feedback="") for node in nodes], None
        for node in nodes:
            workspace.set_branch(node.branch_name, node.commit)
        run.branches.expect({node.branch_name: node.commit for node in nodes})
        state.replay(nodes)
        run.save()
    return run
