"""An open campaign: all that one call works with."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.files import STATE_FOLDER
from kapso.checkpoint.journal import Journal, Owner
from kapso.checkpoint.lock import WriterLock
from kapso.config.plugin_set import PluginSet
from kapso.contracts.codec import Duration
from kapso.contracts.evaluation import EVALUATION_FOLDER
from kapso.contracts.events import CampaignStarted, Notice
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.settings import Settings
from kapso.contracts.strategy import Proposal
from kapso.contracts.workflow import Brief
from kapso.evaluation.jobs import Jobs
from kapso.evaluation.surroundings import watching
from kapso.folders import state_folder
from kapso.run.budget import Budget
from kapso.run.call import Call
from kapso.run.replay import Steps
from kapso.run.reporters import reporting
from kapso.run.takeover import take_over
from kapso.secrets import heed_key_files
from kapso.state.nodes import CampaignState
from kapso.state.outputs import Outputs
from kapso.state.rejections import Rejections
from kapso.state.status import PLAN
from kapso.state.steering import Steering
from kapso.subagents import SubagentRegistry
from kapso.workspace import root
from kapso.workspace.branches import BranchGuard
from kapso.workspace.merging import common_base, merge
from kapso.workspace.repository import Workspace
from kapso.workspace.worktrees import WorktreePool

OPEN_WORKTREE = "kapso-open-"
"""Starts the name of the Git folder of a worktree that waits for `submit`."""


@attrs.frozen(kw_only=True)
class Run:
    call: Call
    state: CampaignState
    budget: Budget
    workspace: Workspace
    branches: BranchGuard
    worktrees: WorktreePool
    """For the agents. Evaluations have their own, in `jobs`."""
    registry: SubagentRegistry
    jobs: Jobs
    outputs: Outputs
    undo_side_effects: Callable[[], None]
    resumed: bool

    @property
    def folder(self) -> Path:
        return self.workspace.path

    @property
    def plugins(self) -> PluginSet:
        return self.state.plugins

    @property
    def settings(self) -> Settings:
        return self.state.settings

    def with_new_baseline(self) -> "Run":
        """The same run, after the set-up has changed the baseline's commit or the evaluator."""
        jobs = Jobs(
            self.plugins, self.state.kernel, self.workspace, self.call.scratch, self.call.functions
        )
        return attrs.evolve(self, jobs=jobs)

    def plan(self, iterations: int) -> None:
        """Note what the call sets out to make, for `resume --remaining`."""
        nodes = len(self.state.kernel.records) + iterations
        self.journal(PLAN).append("planned", durable=True, nodes=nodes)

    def time_limit(self, step: str, limits: Mapping[str, float] = {}) -> float:
        """The user's `eval_timeout`, or else that default or less, where it follows a duration."""
        kernel, most = self.state.kernel, self.settings.eval_timeout
        limits = {} if "eval_timeout" in kernel.explicit else limits or kernel.time_limits
        if self.settings.keep and step in limits:  # any job may be the one that has to build it
            return min(most, max(limits.values()))
        return min(most, limits.get(step, most))

    def reserve_for_verdict(self) -> None:
        with blaming(self.plugins.label("judge")):
            wanted = self.plugins.judge.verdict_measurements(self.state.kernel.judge_memory)
        self.budget.verdict_measurements = int(wanted)

    def journal(self, owner: Owner) -> Journal:
        """The open journal of this name."""
        return self.budget.journals.get(owner) or self.budget.track(Journal(self.folder, owner))

    def steps(self, owner: Owner, node_id: int | None = None) -> Steps:
        return Steps(self.call, self.budget, self.journal(owner), node_id, self.undo_side_effects)

    def base_commit(self, parent: SearchNode | None) -> str:
        """Where a child of `parent` starts: if that is inherited, on the present baseline."""
        kernel = self.state.kernel
        if parent is None:
            return kernel.baseline_commit
        if parent.node_id >= kernel.inherited_below:
            return parent.commit
        workspace, main, commit = self.workspace, kernel.baseline_commit, parent.commit
        if kernel.rebased and common_base(workspace, main, commit) != main:
            commit = merge(workspace, main, commit, f"Carry node {parent.node_id}\n").commit
        suite = workspace.folder_id(main, EVALUATION_FOLDER)
        return workspace.with_folder(commit, EVALUATION_FOLDER, suite)

    def brief(self, node_id: int | None, proposal: Proposal, **fields: Any) -> Brief:
        state, parent = self.state, proposal.parent.node_id
        guidance = Steering(self.folder).entries()
        return Brief(
            settings=attrs.evolve(self.settings, eval_timeout=Duration(self.time_limit("measure"))),
            objective=state.objective,
            node_id=node_id,
            proposal=proposal,
            parent=None if parent is None else state.by_id[parent],
            best=state.best,
            history=tuple(state.nodes),
            inspirations=tuple(state.by_id[other] for other in proposal.inspirations),
            feedback=state.feedback,
            steering=tuple(entry.text for entry in guidance if not entry.withdrawn),
            rejections=Rejections(self.folder).reasons(),
            **fields,
        )

    def save(self) -> None:
        budget, kernel = self.budget, self.state.kernel
        cost = budget.cost
        kernel.open_cost = max(0.0, round(cost - budget.settled, 10))
        kernel.unpriced_calls, kernel.seconds = budget.settled_unpriced, budget.seconds
        kernel.assumed_cost = budget.settled_assumed
        self.state.save(cost)
        if self.outputs.folder.is_dir():
            self._remove_unwanted_outputs()

    def _remove_unwanted_outputs(self) -> None:
        """Open candidates hold theirs. Of other journals, the cases stay."""
        state, held, holders = self.state, list[Any](), list[Owner]()
        for owner, journal in list(self.budget.journals.items()):
            record = state.records.get(owner.node_id, state.kernel.baseline)
            unfinished = owner.kind == "node" or owner == (
                "remeasure",
                record.node_id,
                str(record.remeasured),
            )
            if unfinished or owner.kind in ("parent", "baseline"):
                holders.append(owner)
            for step in list(journal.finished.values()):
                result = step.result if isinstance(step.result, dict) else {}
                held += [
                    result.get("cases_id"),
                    *(result.get("artifacts", {}).values() if unfinished else ()),
                ]
        self.outputs.remove_all_but(filter(None, [*state.wanted_outputs(), *held]), holders)


def open_run(
    call: Call,
    lock: WriterLock,
    workspace: Workspace,
    state: CampaignState,
    budget: Budget,
    *,
    resumed: bool,
    notices: Sequence[Notice],
    history: Sequence[SearchNode],
) -> Run:
    """Take the campaign over, and announce the call. All validation comes before this."""
    plugins, settings, kernel = state.plugins, state.settings, state.kernel
    heed_key_files(kernel.origin.folder or "")
    jobs, folder = (
        Jobs(plugins, kernel, workspace, call.scratch, call.functions),
        workspace.path / STATE_FOLDER,
    )
    # The runs of the roles are kept in the step journals; only profiles need a store.
    registry = SubagentRegistry(
        plugins.profiles,
        limits=settings.subagent_limits,
        subagent_state_path=folder / "subagents.json" if settings.profiles else None,
    )
    call.stack.enter_context(registry)
    earlier_scratch = take_over(call, lock, budget)
    root.recover(workspace, keep_worktrees=OPEN_WORKTREE)
    workspace.configure(jobs.left_out, kernel.origin.ignored)
    (outputs := Outputs(workspace.path)).remove_incoming()
    if call.purpose != "amend":
        call.stack.enter_context(reporting(call, settings.reporters))
    call.emit(
        CampaignStarted(
            path=workspace.path,
            settings=settings,
            resumed=resumed,
            history=tuple(history),
            cumulative_cost=budget.cost,
            unpriced_calls=budget.unpriced_calls,
            seconds=budget.earlier_seconds,
        )
    )
    for notice in notices:
        call.say(notice.text, notice.warning, notice.topic)
    checkouts = tuple(filter(None, [call.scratch, earlier_scratch, state_folder() / "node-"]))
    files = workspace.files(kernel.baseline_commit)
    watch = watching(plugins, kernel.origin, files, checkouts, folder, call.warn)
    run = Run(
        call=call,
        state=state,
        budget=budget,
        workspace=workspace,
        branches=BranchGuard(workspace, call.warn),
        worktrees=WorktreePool(workspace, call.scratch),
        registry=registry,
        jobs=jobs,
        outputs=outputs,
        undo_side_effects=call.stack.enter_context(watch),
        resumed=resumed,
    )
    each_node = {"finalized", "parent"}
    budget.other_steps += [name for name, p in jobs.probes.items() if each_node & {*p.occasions}]
    kernel.doubts = list(jobs.rules.doubts)
    for doubt in kernel.doubts:
        call.say(doubt, warning=True, topic="doubt")
    if settings.iterations and call.searches:
        run.plan(settings.iterations)
    run.reserve_for_verdict()
    return run
