"""Measures commits that are no nodes, on the campaign's executor and in a journal."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import attrs
import pygit2

from kapso.checkpoint.encoding import encode
from kapso.checkpoint.files import STATE_FOLDER, remove_unfinished, write_atomically
from kapso.checkpoint.journal import Owner
from kapso.contracts.errors import KapsoError
from kapso.contracts.evaluation import EvaluationResult, Evaluator
from kapso.contracts.judge import Assessment, Comparison, Pairing, Standing
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.steps import StepCancelled
from kapso.measuring.assessing import AFRESH, Assessor
from kapso.measuring.measurer import Order
from kapso.measuring.results import Finding
from kapso.measuring.verdicts import Auditor
from kapso.state.schema import Record
from kapso.state.status import evidence_from, evidence_of, with_probes
from kapso.workspace.repository import git_errors, write_commit

T = TypeVar("T")
R = TypeVar("R")
KEPT_REFS = "refs/kapso/trimmed/"


class Variants:
    """Get one from `Kapso.variants`. Any thread may use it.

    Each call is journalled by its arguments, so that none is paid for twice; none is held back by
    a budget. A stop raises StepCancelled. Write the trees into the campaign's own repository.
    """

    def __init__(self, assessor: Assessor, node: SearchNode | None) -> None:
        self._assessor, self._run = assessor, (run := assessor.run)
        self._owner = Owner("variants", node.node_id if node else None)
        samples = [run.state.record(each).samples for each in (None, self._owner.node_id)]
        node = node or SearchNode(node_id=-1, commit=run.state.kernel.baseline_commit)
        self.node, self.repository, self.commit = node, run.folder, run.base_commit(node)
        self.workers = run.settings.eval_workers or run.settings.workers
        run.journal(self._owner)
        evaluator = run.plugins.evaluator or Evaluator
        self.exclusive = evaluator.exclusive
        self.noisy = evaluator.noisy or any(len(set(s)) > 1 for s in samples)
        """Whether the campaign has reason to think so."""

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
        steps = self._run.steps(self._owner, self.node.node_id)
        subject = self._assessor.subject(steps, commit, self.node.node_id)
        return self._assessor.assess(subject, once=True)

    def admit(self, commit: str) -> Assessment:
        """Put a commit through the guards, the checks, one measurement and the constraints."""
        return self._find(commit).assessment

    def limit_time(self) -> None:
        """From now on, time limits follow the baseline's jobs and those of the admitted node."""
        run, measurer = self._run, self._assessor.measurer
        sides = run.state.record(None), run.state.record(self._owner.node_id)
        limits = measurer.time_limits_from(run.journal(self._owner), self.commit)
        slowest = max(record.measuring_seconds / (record.measurements or 1) for record in sides)
        usual = run.plugins.judge.time_limit(slowest)
        measurer.time_limits = {step: max(limit, usual) for step, limit in limits.items()}

    def check(self, commit: str) -> EvaluationResult:
        """Only the checks, for a commit that the guards are not meant for."""
        steps, checks = self._run.steps(self._owner, self.node.node_id), self._run.settings.check
        subject = self._assessor.subject(steps, commit, self.node.node_id, AFRESH)
        return subject.run("check", checks) if checks else EvaluationResult()

    def measure(self, commit: str, seed: int, again: bool = False) -> EvaluationResult:
        """Only the evaluator, so only for an admitted commit. `again` is a second measurement."""
        steps = self._run.steps(self._owner, self.node.node_id)
        key = f"compare.{commit[:12]}-{seed}{'-again' * again}.1"
        job = self._run.jobs.job(commit, self.node.node_id, seed)
        return self._assessor.measurer.measure(Order(steps, key, job))

    def compare(self, old: str, new: str, purpose: str, **fields: Any) -> Comparison:
        """The judge's comparison of two admitted commits. `fields` are those of `Pairing`."""
        run, baseline = self._run, self._run.state.standing(None)
        objective = fields.pop("objective", run.state.objective)

        def measure(is_new: bool, seed: int) -> EvaluationResult:
            result = self.measure(new if is_new else old, seed, again=not is_new)
            sound = result.error or objective.metric in result.metrics
            return result if sound else attrs.evolve(result, error=f"No {objective.metric}.")

        pairing = Pairing(
            objective=objective,
            measure=measure,
            purpose=f"{purpose} {old} {new}",
            seconds=baseline.seconds if baseline else 0.0,
        )
        with blaming(run.plugins.label("judge")):
            return run.plugins.judge.compare(attrs.evolve(pairing, **fields))

    def conclude(self, commit: str, thorough: bool) -> dict[str, Any]:
        """Audit a commit, and give its verdict against the baseline in the fields of `status`.

        With it come its `score`, `metrics`, the metrics of its `probes` and the scores of its
        `cases`. With `thorough`, it is tested in pairs as by `kapso confirm`.
        """
        run, state, node, finding = self._run, self._run.state, self.node, self._find(commit)
        auditor, own = Auditor(self._assessor), finding.assessment
        if own.score is None:
            raise KapsoError(f"The commit {commit[:12]} has no score. {own.error}")
        if commit == node.commit and node.eligible:  # whose verdict is the campaign's
            known = state.kernel.verdict_on(node)
            more = thorough and not (known and known.interval and known.verdict != "unconfirmed")
            while not auditor.judge(node := state.node(node.node_id), more, budgeted=False):
                if not (node := state.node(node.node_id)).eligible:
                    raise KapsoError(f"Node {node.node_id} failed its audit. {node.error}")
            run.save()
            record = state.record(node.node_id)
            fields = evidence_of(state.kernel, run.settings, node)
        else:
            steps = run.steps(Owner("verdict", node.node_id, commit[:12]))
            side = Standing(
                node_id=node.node_id, score=own.score, samples=own.samples, commit=commit
            )
            final = attrs.evolve(auditor.final(steps, side, budgeted=False), more=thorough)
            final = attrs.evolve(final, renewed=frozenset([None, node.node_id]))
            found, record = auditor.audit(steps, final, Record(node_id=node.node_id), None, False)
            if isinstance(found, Assessment):
                raise KapsoError(f"The commit {commit[:12]} failed its audit. {found.error}")
            fields = evidence_from(with_probes(found, state.kernel, record), state.kernel, record)
        return fields | {
            "score": own.score,
            "metrics": dict(own.metrics),
            "probes": {name: dict(probe.metrics) for name, probe in record.probes.items()},
            "cases": {n: c["score"] for n, c in run.outputs.cases(finding.kept.cases).items()},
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
