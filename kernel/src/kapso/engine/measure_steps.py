"""Puts commits before the judge, which decides what is measured and what that shows."""

import threading
from typing import Any

from kapso.contracts.codec import structure, unstructure
from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.judge import Assessment, Final, Standing, Verdict
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.steps import derive_seed
from kapso.engine.assessing import Assessing, Finding, within_constraints
from kapso.engine.job_steps import JobSteps
from kapso.run.opened import Run
from kapso.run.replay import Steps

_KEPT_OUTCOMES = ("scored", "check_failed", "eval_failed", "infeasible")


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
            return Finding(within_constraints(self._run, same), kernel.baseline)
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
        return Finding(same, record)

    def _holds_today(self, node: SearchNode) -> bool:
        """Whether a node's result is that of its files under the present measurement."""
        kernel = self._state.kernel
        if node.outcome not in _KEPT_OUTCOMES or node.duplicate_of is not None:
            return False
        if node.score is None:
            return node.node_id >= kernel.inherited_below and node.node_id not in kernel.suspects
        return bool(self._state.record(node.node_id).samples)

    def assess(
        self,
        steps: Steps,
        commit: str,
        node_id: int | None,
        parent_id: int | None = None,
        once: bool = False,
    ) -> Finding:
        parent = self._state.records.get(parent_id) or self._state.kernel.baseline
        return Assessing(self._run, self._jobs, steps, commit, node_id, parent).assess(once)

    def conclude(self, node: SearchNode | None, more: bool = False) -> Verdict:
        """The verdict on a node. The user's wish for `more` evidence goes past the budgets."""
        return self.verdict(
            f"verdict-{node.node_id if node else 'none'}",
            node.commit if node else "",
            self._state.standing(node) if node else None,
            self._state.kernel.verdict_on(node),
            more,
            float("inf") if more else self._run.budget.left_for_verdict(),
        )

    def verdict(
        self,
        owner: str,
        commit: str,
        winner: Standing | None,
        earlier: Verdict | None,
        more: bool,
        allowed: float,
    ) -> Verdict:
        """`allowed` is the number of measurements that may be made anew."""
        run, kernel, steps = self._run, self._state.kernel, self._run.steps(owner)
        allowed, taken = allowed + steps.unread_measurements(), list[float]()

        def measure(side: Standing, seed: int) -> EvaluationResult:
            own = kernel.baseline_commit if side.node_id is None else commit
            job = run.jobs.job(own, side.node_id, seed)
            result = self._jobs.perform(steps, "confirm", job, keep_failure=False)
            taken.append(steps.journal.latest(steps.last_key).seconds)
            return result

        records = [kernel.baseline, *kernel.records]
        final = Final(
            seed=derive_seed(run.settings.seed, owner),
            objective=self._state.objective,
            baseline=self._state.standing(None),
            winner=winner,
            measure=measure,
            affords=lambda count: len(taken) + count <= allowed,
            seconds=lambda: sum(taken),
            search_measurements=sum(record.measurements for record in records),
            search_seconds=sum(record.measuring_seconds for record in records),
            memory=kernel.judge_memory,
            earlier=earlier,
            more=more,
        )
        with blaming(run.plugins.label("judge")):
            return structure(unstructure(run.plugins.judge.conclude(final)), Verdict)
