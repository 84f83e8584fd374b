"""Puts commits before the judge, which decides what is measured and what that shows."""

import threading
from typing import Any

import attrs

from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import PluginError
from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.judge import Assessment, Final, Standing, Trial, Verdict
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import SavedState, blaming
from kapso.contracts.steps import derive_seed
from kapso.engine.job_steps import JobSteps
from kapso.run.opened import Run
from kapso.run.replay import Steps

_KEPT_OUTCOMES = ("scored", "check_failed", "eval_failed")


@attrs.frozen
class Finding:
    """The judge's assessment, and what the kernel keeps beside it."""

    assessment: Assessment
    evaluator_state: SavedState | None = None
    rival: Standing | None = None
    """The leader that the commit was measured against."""


class MeasureSteps:
    """Any thread may use it."""

    def __init__(self, run: Run, jobs: JobSteps) -> None:
        self._run, self._state, self._jobs, self._workspace = run, run.state, jobs, run.workspace
        self._lock = threading.Lock()
        self._by_tree: dict[Any, SearchNode] = {}
        self._indexed = (run.state.revision, 0)

    def duplicate(self, commit: str) -> Finding | None:
        """The result of the baseline or of a node that has the same files."""
        state, kernel, tree = self._state, self._state.kernel, self._workspace.tree(commit).id
        if tree == self._workspace.tree(kernel.baseline_commit).id and kernel.baseline.samples:
            same = Assessment(
                outcome="scored",
                score=kernel.baseline_score,
                samples=kernel.baseline.samples,
                metrics=kernel.baseline_metrics,
                duplicate_of="baseline",
            )
            return Finding(same, kernel.baseline.evaluator_state)
        with self._lock:
            revision, seen = self._indexed
            if revision != state.revision:
                self._by_tree, seen = {}, 0
            nodes = state.nodes[seen:]
            self._indexed = state.revision, seen + len(nodes)
            for node in filter(self._holds_today, nodes):
                self._by_tree.setdefault(self._workspace.tree(node.commit).id, node)
            if (twin := self._by_tree.get(tree)) is None:
                return None
        record = state.record(twin.node_id)
        same = Assessment(
            outcome=twin.outcome,
            score=twin.score,
            samples=record.samples,
            metrics=dict(twin.metrics),
            error=twin.error,
            feedback=twin.feedback if twin.score is None else "",
            duplicate_of=twin.node_id,
        )
        return Finding(same, record.evaluator_state)

    def _holds_today(self, node: SearchNode) -> bool:
        """Whether a node's result is that of its files under the present measurement."""
        kernel = self._state.kernel
        if node.outcome not in _KEPT_OUTCOMES or node.duplicate_of is not None:
            return False
        if node.score is None:
            return node.node_id >= kernel.inherited_below and node.node_id not in kernel.suspects
        return bool(self._state.record(node.node_id).samples)

    def assess(
        self, steps: Steps, commit: str, node_id: int | None, parent_state: SavedState | None = None
    ) -> Finding:
        run, state, job = self._run, self._state, self._run.jobs.job
        seed, leader = derive_seed(run.settings.seed, node_id), state.leader
        standing = None if node_id is None else state.standing(leader)
        leading = leader.commit if leader else state.kernel.baseline_commit
        saved: SavedState | None = None
        rival: Standing | None = None

        def check() -> EvaluationResult:
            if not (checks := run.settings.check):
                return EvaluationResult()
            fields = {"evaluator": None, "checks": checks, "exclusive": False}
            return self._jobs.perform(steps, "check", job(commit, node_id, seed, **fields))

        def measure(seed: int, step: str = "measure", subject: str = "") -> EvaluationResult:
            nonlocal saved
            # The baseline's first measurement sets the terms, such as a unit, for its others.
            states = (
                {"baseline_state": saved} if node_id is None else {"parent_state": parent_state}
            )
            result = self._jobs.perform(steps, step, job(commit, node_id, seed, **states), subject)
            first = saved is None or (node_id is not None and not result.error)
            if result.state is not None and first:
                saved = SavedState(run.plugins.records["evaluator"].state_version, result.state)
            return result

        def compare(seed: int, of_leader: bool) -> EvaluationResult:
            nonlocal rival
            rival = standing
            if not of_leader:
                return measure(seed, "compare", f"{commit[:12]}-{leading[:12]}")
            other = job(leading, leader and leader.node_id, seed)  # type: ignore[arg-type]
            return self._jobs.perform(steps, "compare", other, f"{leading[:12]}-{commit[:12]}")

        trial = Trial(
            node_id=node_id,
            seed=seed,
            objective=state.objective,
            changes=self._workspace.changes(state.kernel.baseline_commit, commit),
            files=self._workspace.files(commit),
            leader=standing,
            check=check,
            measure=measure,
            compare=compare if standing else None,
            affords=lambda count: run.budget.affords(count - steps.unread_measurements()),
            memory=state.kernel.judge_memory,
        )
        with blaming(label := run.plugins.label("judge")):
            found = structure(unstructure(run.plugins.judge.assess(trial)), Assessment)
        if (found.outcome == "scored") != (found.score is not None):
            raise PluginError(f"The {label} gave {found.outcome!r} with the score {found.score}.")
        for warning in found.warnings:
            run.call.say(warning, warning=True, topic="noise")
        return Finding(found, saved, rival)

    def conclude(self, node: SearchNode | None, more: bool = False) -> Verdict:
        """The verdict on a node. The user's wish for `more` evidence goes past the budgets."""
        run, state, kernel = self._run, self._state, self._state.kernel
        steps = run.steps(owner := f"verdict-{node.node_id if node else 'none'}")
        allowed, taken = run.budget.left_for_verdict() + steps.unread_measurements(), list[float]()

        def measure(side: Standing, seed: int) -> EvaluationResult:
            commit = node.commit if node and side.node_id is not None else kernel.baseline_commit
            job = run.jobs.job(commit, side.node_id, seed)
            result = self._jobs.perform(steps, "confirm", job, keep_failure=False)
            taken.append(steps.journal.latest(steps.last_key).seconds)
            return result

        records = [kernel.baseline, *kernel.records]
        final = Final(
            seed=derive_seed(run.settings.seed, owner),
            objective=state.objective,
            baseline=state.standing(None),
            winner=state.standing(node) if node else None,
            measure=measure,
            affords=lambda count: more or len(taken) + count <= allowed,
            seconds=lambda: sum(taken),
            search_measurements=sum(record.measurements for record in records),
            search_seconds=sum(record.measuring_seconds for record in records),
            memory=kernel.judge_memory,
            earlier=kernel.verdict_on(node),
            more=more,
        )
        with blaming(run.plugins.label("judge")):
            return structure(unstructure(run.plugins.judge.conclude(final)), Verdict)
