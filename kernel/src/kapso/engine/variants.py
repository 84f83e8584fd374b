"""Measures commits that were made from a node, on the campaign's executor and in a journal."""

import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import attrs
import pygit2

from kapso.checkpoint.encoding import encode
from kapso.checkpoint.files import STATE_FOLDER, remove_unfinished, write_atomically
from kapso.contracts.evaluation import EvaluationJob, EvaluationResult, Evaluator
from kapso.contracts.judge import Assessment, Standing, Verdict
from kapso.contracts.nodes import SearchNode
from kapso.contracts.steps import StepCancelled, derive_seed
from kapso.engine.assessing import Finding
from kapso.engine.holdout import HoldoutSteps
from kapso.engine.job_steps import JobSteps
from kapso.engine.measure_steps import MeasureSteps
from kapso.run.opened import Run
from kapso.run.replay import Steps
from kapso.state.schema import Record
from kapso.state.status import caveats_on, evidence_from
from kapso.workspace.repository import git_errors, write_commit

T = TypeVar("T")
R = TypeVar("R")
KEPT_REFS = "refs/kapso/trimmed/"


class _WithoutArtifacts(JobSteps):
    """Dozens of variants would each leave theirs on the disk."""

    def perform(
        self, steps: Steps, step: str, job: EvaluationJob, *rest: Any, **options: Any
    ) -> EvaluationResult:
        return super().perform(steps, step, attrs.evolve(job, artifacts=()), *rest, **options)


class Variants:
    """Get one from `Kapso.variants`. Any thread may use it.

    Each call is journalled by its arguments, so that none is paid for twice; none is held back by
    a budget. A stop raises StepCancelled. Write the trees into the campaign's own repository.
    """

    def __init__(self, run: Run, node: SearchNode) -> None:
        self.node, self.repository, self.commit = node, run.folder, run.base_commit(node)
        self.workers = run.settings.eval_workers or run.settings.workers
        self._run, self._jobs, self._owner = run, _WithoutArtifacts(run), f"variants-{node.node_id}"
        self._measures = MeasureSteps(run, self._jobs)
        run.journal(self._owner)
        evaluator = run.plugins.evaluator or Evaluator
        self.exclusive = evaluator.exclusive
        samples = (run.state.record(each).samples for each in (None, node.node_id))
        self.noisy = evaluator.noisy or any(len(set(s)) > 1 for s in samples)
        """Whether the campaign has reason to think so."""

    def _steps(self) -> Steps:
        return self._run.steps(self._owner, self.node.node_id)

    def write(self, tree: str) -> str:
        """A commit on top of the baseline, which is the same for the same tree."""
        workspace, base = self._run.workspace, self._run.state.kernel.baseline_commit
        with git_errors("write a variant"):
            if tree == str(workspace.tree(self.commit).id):
                return self.commit
            return write_commit(workspace.repo, pygit2.Oid(hex=tree), "A variant\n", base)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Call `function` in `workers` threads. After an error, no further step starts."""

        def call(item: T) -> R:
            try:
                return function(item)
            except BaseException:
                self._run.call.draining = True
                raise

        if self.workers == 1:
            return list(map(function, items))
        with ThreadPoolExecutor(self.workers, "kapso-variant") as pool:
            futures = [pool.submit(call, item) for item in items]
        for error in (future.exception() for future in futures):
            if error and not isinstance(error, StepCancelled):
                raise error
        return [future.result() for future in futures]

    def _find(self, commit: str) -> Finding:
        return self._measures.assess(self._steps(), commit, self.node.node_id, once=True)

    def admit(self, commit: str) -> Assessment:
        """Put a commit through the guards, the checks, one measurement and the constraints."""
        return self._find(commit).assessment

    def measure(self, commit: str, seed: int, again: bool = False) -> EvaluationResult:
        """Only the evaluator, so only for an admitted commit. `again` is a second measurement."""
        job = self._run.jobs.job(commit, self.node.node_id, seed)
        subject = f"{commit[:12]}-{seed}{'-again' * again}"
        return self._jobs.perform(self._steps(), "compare", job, subject)

    def _holdout(self, steps: Steps, commit: str) -> Record:
        run, jobs, record = self._run, JobSteps(self._run), Record(node_id=self.node.node_id)
        if run.settings.holdout and run.settings.artifact:
            seed = derive_seed(run.settings.seed, record.node_id)
            job = run.jobs.job(commit, record.node_id, seed, artifacts=run.settings.artifact)
            record = attrs.evolve(record, artifacts=jobs.perform(steps, "measure", job).artifacts)
        return HoldoutSteps(run, jobs).holdout(steps, record, commit, again=True)

    def _verdict(self, commit: str, standing: Standing, thorough: bool) -> Verdict:
        """That on the node itself is the campaign's, which `kapso confirm` adds to."""
        node, state, owner = self.node, self._run.state, f"verdict-{self.node.node_id}"
        if commit != node.commit or not node.eligible:
            owner += f"-{commit[:12]}"
            return self._measures.verdict(owner, commit, standing, None, thorough, math.inf)
        known = state.kernel.verdict_on(node)
        if known and known.verdict != "unconfirmed" and (known.interval or not thorough):
            return known
        own = state.standing(node)
        verdict = self._measures.verdict(owner, commit, own, known, thorough, math.inf)
        state.kernel.note_verdict(node, verdict, state.best)
        return verdict

    def conclude(self, commit: str, thorough: bool) -> dict[str, Any]:
        """A commit's own verdict against the baseline, in the fields of `status`.

        With it come its `score`, `metrics`, `holdout` and the scores of its `cases`. With
        `thorough`, it is tested in pairs as by `kapso confirm`.
        """
        run, kernel, finding = self._run, self._run.state.kernel, self._find(commit)
        if (found := finding.assessment).score is None:
            raise ValueError(f"the commit {commit[:12]} has no score: {found.error}")
        standing = Standing(node_id=self.node.node_id, score=found.score, samples=found.samples)
        verdict = self._verdict(commit, standing, thorough)
        steps = run.steps(f"{self._owner}-{commit[:12]}", self.node.node_id)
        if not steps.journal.note("concluded"):  # the files of cases and artifacts do not last
            cases = {name: c["score"] for name, c in run.outputs.cases(finding.kept.cases).items()}
            record = run.state.record(self.node.node_id)
            if commit != self.commit or not (record.holdout or record.holdout_cases):
                record = self._holdout(steps, commit)
            held = {"holdout": dict(record.holdout), "external_error": record.external_error}
            paired = HoldoutSteps(run, self._jobs).verdict_on_cases(record)
            remarks = [paired.note] if paired else []
            steps.journal.append("concluded", durable=True, cases=cases, held=held, remarks=remarks)
        note = steps.journal.note("concluded") or {}
        if commit == self.node.commit:
            run.save()
        own = attrs.evolve(kernel, records=[Record(node_id=self.node.node_id, **note["held"])])
        caveats = caveats_on(own, run.settings, attrs.evolve(self.node, score=found.score))
        verdict = attrs.evolve(
            verdict, note="\n".join([verdict.note, *note.get("remarks", ()), *caveats])
        )
        return evidence_from(verdict, kernel.baseline_score) | {
            "caveats": caveats,
            "score": found.score,
            "metrics": dict(found.metrics),
            "holdout": note["held"]["holdout"],
            "cases": note["cases"],
        }

    def keep(self, commit: str, outcome: Mapping[str, Any]) -> None:
        """Keep a commit reachable, and store `outcome` as `.kapso/trimmed-NODE.json`."""
        with git_errors("keep the trimmed commit"):
            references = self._run.workspace.repo.references
            if f"{KEPT_REFS}{commit}" not in references:
                references.create(f"{KEPT_REFS}{commit}", commit)
        path = self.repository / STATE_FOLDER / f"trimmed-{self.node.node_id}.json"
        remove_unfinished(path)
        write_atomically(path, encode(outcome))
