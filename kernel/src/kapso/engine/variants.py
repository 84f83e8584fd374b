"""Measures commits that were made from a node, on the campaign's executor and in a journal."""

from typing import Any

from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.judge import Assessment, Standing
from kapso.contracts.nodes import SearchNode
from kapso.engine.job_steps import JobSteps
from kapso.engine.measure_steps import MeasureSteps
from kapso.run.opened import Run
from kapso.state.status import evidence_from


class Variants:
    """Get one from `Kapso.variants`. Up to `workers` threads may use it at once.

    Each call is journalled by its arguments, so that none is paid for twice; none is held back by
    a budget. A stop raises StepCancelled. Write the commits into the campaign's own repository.
    """

    def __init__(self, run: Run, node: SearchNode) -> None:
        self.node, self.repository = node, run.folder
        self.workers = run.settings.eval_workers or run.settings.workers
        self._run, self._jobs, self._owner = run, JobSteps(run), f"variants-{node.node_id}"
        self._measures = MeasureSteps(run, self._jobs)

    def admit(self, commit: str) -> Assessment:
        """Put a commit through the guards, the checks, one measurement and the constraints."""
        steps = self._run.steps(self._owner, self.node.node_id)
        return self._measures.assess(steps, commit, self.node.node_id, once=True).assessment

    def measure(self, commit: str, seed: int) -> EvaluationResult:
        """Only the evaluator, so only for a commit that has been admitted."""
        steps = self._run.steps(self._owner, self.node.node_id)
        job = self._run.jobs.job(commit, self.node.node_id, seed)
        return self._jobs.perform(steps, "compare", job, f"{commit[:12]}-{seed}")

    def conclude(self, commit: str, thorough: bool) -> dict[str, Any]:
        """A commit's own verdict against the baseline, in the fields of `status`.

        With `thorough`, it is tested in pairs as by `kapso confirm`.
        """
        if (found := self.admit(commit)).score is None:
            raise ValueError(f"the commit {commit[:12]} has no score: {found.error}")
        standing = Standing(node_id=self.node.node_id, score=found.score, samples=found.samples)
        owner = f"verdict-{self.node.node_id}-{commit[:12]}"
        verdict = self._measures.verdict(owner, commit, standing, None, thorough, float("inf"))
        return evidence_from(verdict, self._run.state.kernel.baseline_score)
