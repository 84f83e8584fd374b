"""Puts a commit before the judge, and then before the probes that may fail it."""

import threading
from collections.abc import Mapping
from typing import Any

import attrs

from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import PluginError
from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.judge import Assessment, Standing, Trial
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import SavedState, blaming
from kapso.contracts.steps import derive_seed
from kapso.measuring.measurer import Measurer, Order
from kapso.measuring.probing import Probes, failure_in
from kapso.measuring.results import Finding, assessment_of
from kapso.measuring.subjects import CommitSubject
from kapso.run.opened import Run
from kapso.run.replay import Steps
from kapso.state.schema import Record

AFRESH: Mapping[str, Any] = {"keep": ()}
"""The fields of a job that gets nothing from an earlier one."""
_KEPT_OUTCOMES = ("scored", "check_failed", "eval_failed", "infeasible", "output_changed")


class Trying:
    """Gives the judge its `Trial`, and notes what the trial's calls return."""

    def __init__(
        self, subject: CommitSubject, parent_id: int | None = None, once: bool = False
    ) -> None:
        """With `once`, there is no measurement after the first, and no output is kept."""
        run, state, node_id = subject.measurer.run, subject.measurer.run.state, subject.node_id
        self._subject, self._run, self._once, self._seconds = subject, run, once, 0.0
        self._parent = state.record(parent_id)
        self._leader = None if node_id is None else state.standing(state.leader)
        self.results = list[EvaluationResult]()
        self.state: SavedState | None = None
        self.rival: Standing | None = None
        unread = subject.steps.unread_measurements
        self.trial = Trial(
            node_id=node_id,
            seed=derive_seed(run.settings.seed, node_id),
            objective=state.objective,
            changes=run.workspace.changes(state.kernel.baseline_commit, subject.commit),
            files=run.workspace.files(subject.commit),
            leader=self._leader,
            check=self._check,
            measure=self._measure,
            compare=self._compare if self._leader and not once else None,
            measure_baseline=self._measure_baseline if state.standing(None) else None,
            affords=lambda count: not once and run.budget.affords(count - unread()),
            memory=state.kernel.judge_memory,
            parent=None if node_id is None else state.standing(state.by_id.get(parent_id)),  # type: ignore[arg-type]
            baseline=None if node_id is None else state.standing(None),
            subject=subject,
            baseline_subject=subject.baseline(),
            seconds=lambda: self._seconds,
        )

    def _take(
        self, step: str, name: str, side: Standing | None, seed: int, **fields: Any
    ) -> EvaluationResult:
        subject, steps = self._subject, self._subject.steps
        job = self._run.jobs.job(
            (side or subject).commit, (side or subject).node_id, seed, **fields, **subject.fields
        )
        order = Order(steps, steps.next_key(step, name), job, keeps_outputs=not side)
        result = subject.measurer.measure(order, judged=subject.node_id is not None)
        self._seconds += steps.journal.latest(order.key).seconds * (step != "check")
        return result

    def _check(self) -> EvaluationResult:
        if not (checks := self._run.settings.check):
            return EvaluationResult()
        fields = {"evaluator": None, "checks": checks, "exclusive": False}
        return self._take("check", self._subject.commit[:12], None, self.trial.seed, **fields)

    def _measure(self, seed: int, step: str = "measure", name: str = "") -> EvaluationResult:
        run, subject = self._run, self._subject
        # The baseline's first measurement sets the terms, such as a unit, for its others.
        fields: dict[str, Any] = {"parent_state": self._parent.evaluator_state}
        fields = {"baseline_state": self.state} if subject.node_id is None else fields
        fields["artifacts"] = () if self._once else run.settings.artifact
        result = self._take(step, name or subject.commit[:12], None, seed, **fields)
        if result.state is not None and (not self.state or (self._leader and not result.error)):
            self.state = SavedState(run.plugins.records["evaluator"].state_version, result.state)
        self.results += [] if result.error else [result]
        return result

    def _measure_baseline(self, seed: int) -> EvaluationResult:
        return self._take("compare", f"main-{self._subject.commit[:12]}", self.trial.baseline, seed)

    def _compare(self, seed: int, of_leader: bool) -> EvaluationResult:
        self.rival = leader = self._leader
        assert leader
        own, other = self._subject.commit[:12], leader.commit[:12]
        if of_leader:
            return self._take("compare", f"{other}-{own}", leader, seed)
        return self._measure(seed, "compare", f"{own}-{other}")


class Assessor:
    """Any thread may use it."""

    def __init__(self, run: Run) -> None:
        self.run, self._state, self._workspace = run, run.state, run.workspace
        self.measurer = Measurer(run)
        self.probes = Probes(self.measurer)
        self._lock = threading.Lock()
        self._by_tree: dict[Any, SearchNode] = {}
        self._indexed = (run.state.revision, 0)

    def subject(
        self, steps: Steps, commit: str, node_id: int | None, fields: Mapping[str, Any] = {}
    ) -> CommitSubject:
        return CommitSubject(self.measurer, steps, commit, node_id, fields)

    def assess(
        self, subject: CommitSubject, parent_id: int | None = None, once: bool = False
    ) -> Finding:
        run, trying = self.run, Trying(subject, parent_id, once)
        with blaming(label := run.plugins.label("judge")):
            found = structure(unstructure(run.plugins.judge.assess(trying.trial)), Assessment)
        if (found.outcome == "scored") != (found.score is not None):
            raise PluginError(f"The {label} gave {found.outcome!r} with the score {found.score}.")
        for warning in found.warnings:
            run.call.say(warning, warning=True, topic="noise")
        kept = Record(
            samples=found.samples, evaluator_state=trying.state, stage_scores=found.stage_scores
        )
        if found.samples and trying.results:
            metric = run.settings.metric
            score = found.metrics.get(metric, found.samples[0])
            counted = min(trying.results, key=lambda result: abs(result.metrics[metric] - score))
            kept = attrs.evolve(kept, artifacts=counted.artifacts, cases=counted.cases_id)
        if run.jobs.substitute and subject.node_id is not None:
            found = self._for_agents(subject, found)
        finding, trial = Finding(found, kept, trying.rival), trying.trial
        if found.score is None or subject.node_id is None:
            return finding
        rivals = (side.merit if side else None for side in (trial.parent, trial.leader))
        gains = once or any(trial.objective.beats(found.merit, rival) for rival in rivals)
        kept = self.probes.take("candidate", subject, kept, gains=gains)
        return Finding(failure_in(kept) or found, kept, trying.rival)

    def _for_agents(self, subject: CommitSubject, found: Assessment) -> Assessment:
        """Without the evaluation's words. If it failed, the probe in its place may show why."""
        if found.outcome in ("check_failed", "rejected"):
            return found
        found, name = attrs.evolve(found, feedback="", output=""), self.run.jobs.substitute
        if found.outcome not in ("eval_failed", "timeout"):
            return found
        error = f"The evaluation failed ({found.outcome}), and only the user sees its output."
        shown = self.probes.take("asked", subject, Record(), name).probe(name)
        ending = "fails too" if shown.error else "passes"
        return attrs.evolve(found, error=f"{error} The {name} {ending}.", output=shown.text)

    def duplicate(self, commit: str) -> Finding | None:
        """The result of the baseline or of a node that has the same files."""
        state, kernel, tree = self._state, self._state.kernel, self._workspace.tree(commit).id
        if tree == self._workspace.tree(kernel.baseline_commit).id and kernel.baseline.samples:
            same = Assessment(
                outcome="infeasible" if kernel.baseline_breach else "scored",
                score=None if kernel.baseline_breach else kernel.baseline_score,
                samples=kernel.baseline.samples,
                metrics=kernel.baseline_metrics,
                error=kernel.baseline_breach,
                duplicate_of="baseline",
            )
            return Finding(same, kernel.baseline)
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
        return Finding(attrs.evolve(assessment_of(twin, record), duplicate_of=twin.node_id), record)

    def _holds_today(self, node: SearchNode) -> bool:
        """Whether a node's result is that of its files under the present measurement."""
        kernel = self._state.kernel
        if node.outcome not in _KEPT_OUTCOMES or node.duplicate_of is not None:
            return False
        if node.node_id in kernel.suspects:
            return False
        if node.score is None:
            return node.node_id >= kernel.inherited_below
        return bool(self._state.record(node.node_id).samples)
