"""One commit before the judge: its stages, its measurements and its constraints."""

from collections.abc import Sequence

import attrs

from kapso.contracts.codec import structure, unstructure
from kapso.contracts.constraints import Constraint, Stage
from kapso.contracts.errors import PluginError
from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.judge import Assessment, Standing, Trial
from kapso.contracts.plugin import SavedState, blaming
from kapso.contracts.steps import derive_seed
from kapso.engine.job_steps import JobSteps
from kapso.plugins import load_plugin
from kapso.run.opened import Run
from kapso.run.replay import Steps
from kapso.state.schema import Record


@attrs.frozen
class Finding:
    """The judge's assessment, and what the kernel keeps beside it."""

    assessment: Assessment
    kept: Record = attrs.field(factory=Record)
    """Has the fields in `MEASURED`."""
    rival: Standing | None = None
    """The leader that the commit was measured against."""


def within_constraints(run: Run, found: Assessment) -> Assessment:
    rules, baseline = (
        map(Constraint.parse, run.settings.constraint),
        run.state.kernel.baseline_metrics,
    )
    breaches = [rule.breach(found.metrics, baseline) for rule in rules if found.score is not None]
    if not (error := " ".join(filter(None, breaches))):
        return found
    return attrs.evolve(found, outcome="infeasible", score=None, error=error, memory=None)


class Assessing:
    """Gives the judge its `Trial`, and notes what the trial's calls return."""

    def __init__(
        self,
        run: Run,
        jobs: JobSteps,
        steps: Steps,
        commit: str,
        node_id: int | None,
        parent: Record,
    ) -> None:
        self._run, self._jobs, self._steps, self._parent = run, jobs, steps, parent
        self._commit, self._node_id = commit, node_id
        self._leader = run.state.leader
        self._standing = None if node_id is None else run.state.standing(self._leader)
        self._stages: Sequence[Stage] = run.settings.stages
        self._kept, self._results = Record(), list[EvaluationResult]()
        self._pruned: Assessment | None = None
        self._rival: Standing | None = None

    def assess(self, once: bool) -> Finding:
        """With `once`, there are no stages, and no measurement after the first."""
        run, kernel, steps = self._run, self._run.state.kernel, self._steps
        self._stages = () if once else self._stages
        trial = Trial(
            node_id=self._node_id,
            seed=derive_seed(run.settings.seed, self._node_id),
            objective=run.state.objective,
            changes=run.workspace.changes(kernel.baseline_commit, self._commit),
            files=run.workspace.files(self._commit),
            leader=self._standing,
            check=self._check,
            measure=self._measure,
            compare=self._compare if self._standing and not once else None,
            affords=lambda n: not once and run.budget.affords(n - steps.unread_measurements()),
            memory=kernel.judge_memory,
        )
        with blaming(label := run.plugins.label("judge")):
            found = structure(unstructure(run.plugins.judge.assess(trial)), Assessment)
        if (found.outcome == "scored") != (found.score is not None):
            raise PluginError(f"The {label} gave {found.outcome!r} with the score {found.score}.")
        for warning in found.warnings:
            run.call.say(warning, warning=True, topic="noise")
        kept = attrs.evolve(self._kept, samples=found.samples)
        if (score := found.score) is not None and self._results:
            metric = run.settings.metric
            counted = min(self._results, key=lambda result: abs(result.metrics[metric] - score))
            kept = attrs.evolve(kept, artifacts=counted.artifacts, cases=counted.cases_id)
        found = found if self._node_id is None else within_constraints(run, self._pruned or found)
        return Finding(found, kept, self._rival)

    def _check(self) -> EvaluationResult:
        if not (checks := self._run.settings.check):
            return EvaluationResult()
        seed = derive_seed(self._run.settings.seed, self._node_id)
        fields = {"evaluator": None, "checks": checks, "exclusive": False}
        job = self._run.jobs.job(self._commit, self._node_id, seed, **fields)
        return self._jobs.perform(self._steps, "check", job)

    def _run_stages(self) -> EvaluationResult | None:
        """Returns the result with which the commit stops. All commits meet the same seed."""
        run, objective, stages = self._run, self._run.state.objective, self._stages
        self._stages, states = (), run.state.kernel.baseline.stage_states
        for number, stage in enumerate(stages):
            job = run.jobs.job(
                self._commit,
                self._node_id,
                derive_seed(run.settings.seed, "stage"),
                evaluator=stage.spec,
                baseline_state=states[number] if number < len(states) else None,
            )
            result = self._jobs.perform(self._steps, "stage", job, f"{self._commit[:12]}-{number}")
            if result.error:
                return attrs.evolve(result, error=f"At stage {number + 1}: {result.error}")
            score, before = result.metrics[objective.metric], self._parent.stage_scores
            self._kept = attrs.evolve(self._kept, stage_scores=(*self._kept.stage_scores, score))
            if self._node_id is None:
                version = load_plugin("evaluator", stage.spec.type).state_version
                saved = None if result.state is None else SavedState(version, result.state)
                self._kept = attrs.evolve(
                    self._kept, stage_states=(*self._kept.stage_states, saved)
                )
                continue
            before = before if number < len(before) else run.state.kernel.baseline.stage_scores
            bar = stage.bar(objective, before[number] if number < len(before) else None)
            if objective.beats(bar, score):
                error = (
                    f"At stage {number + 1} its {objective.metric} is {score:.10g}, "
                    f"where {bar:.10g} is needed to go on."
                )
                words = {
                    "metrics": result.metrics,
                    "feedback": result.feedback,
                    "output": result.output,
                }
                self._pruned = Assessment(outcome="pruned", error=error, **words)  # type: ignore[arg-type]
                return EvaluationResult(error=error)
        return None

    def _measure(self, seed: int, step: str = "measure", subject: str = "") -> EvaluationResult:
        if stopped := self._run_stages():
            return stopped
        run, saved = self._run, self._kept.evaluator_state
        # The baseline's first measurement sets the terms, such as a unit, for its others.
        states = {"parent_state": self._parent.evaluator_state}
        states = {"baseline_state": saved} if self._node_id is None else states
        job = run.jobs.job(
            self._commit, self._node_id, seed, artifacts=run.settings.artifact, **states
        )
        result = self._jobs.perform(self._steps, step, job, subject, keep_cases=True)
        if result.state is not None and (saved is None or (self._standing and not result.error)):
            saved = SavedState(run.plugins.records["evaluator"].state_version, result.state)
            self._kept = attrs.evolve(self._kept, evaluator_state=saved)
        self._results += [] if result.error else [result]
        return result

    def _compare(self, seed: int, of_leader: bool) -> EvaluationResult:
        leader, self._rival = self._leader, self._standing
        leading = leader.commit if leader else self._run.state.kernel.baseline_commit
        own, other = self._commit[:12], leading[:12]
        if not of_leader:
            return self._measure(seed, "compare", f"{own}-{other}")
        job = self._run.jobs.job(leading, leader.node_id if leader else None, seed)
        return self._jobs.perform(self._steps, "compare", job, f"{other}-{own}")
