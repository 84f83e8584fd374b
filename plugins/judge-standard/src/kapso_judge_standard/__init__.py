"""Guards, repeated measurement and the verdict."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal

import attrs

import kapso
from kapso.judging import Comparison, Inheritance, Pairing, Reading, Surroundings
from kapso_judge_standard import inherited, pairs, verdicts
from kapso_judge_standard.challenges import Challenge
from kapso_judge_standard.checks import Checks
from kapso_judge_standard.direction import doubt_direction
from kapso_judge_standard.environment import environment_for
from kapso_judge_standard.guards import Guards
from kapso_judge_standard.inputs import named_paths
from kapso_judge_standard.installs import Installs
from kapso_judge_standard.limits import Limits, breaches
from kapso_judge_standard.noise import Noise
from kapso_judge_standard.outages import Outages, speaks_of_outage
from kapso_judge_standard.rounds import assess_and_probe, assess_in_rounds
from kapso_judge_standard.rows import RowWatch
from kapso_judge_standard.run_off import run_off
from kapso_judge_standard.stages import run_stages
from kapso_plugin_support.metric_names import is_speed

__all__ = ["StandardJudge"]

SUSPICIOUS_TIES = 3


def _in_checkout(_: Any, __: Any, folders: tuple[str, ...] | None) -> None:
    for folder in map(PurePosixPath, folders or ()):
        if folder.is_absolute() or ".." in folder.parts:
            raise ValueError(f"'python_path' takes folders inside the repository, not '{folder}'")


class StandardJudge(kapso.Judge):
    """Admits a candidate that left the evaluation alone, and doubts a gain until it repeats."""

    applies = ("constraint", "stages")

    @attrs.frozen
    class Params:
        python_path: tuple[str, ...] | None = attrs.field(default=None, validator=_in_checkout)
        """The checkout's folders that Python searches first; by default its root and `src`."""
        confirm: bool = attrs.field(default=True, metadata={"before": False})
        """Whether to find out if the score is noisy. False takes one measurement at its word."""

    def prepare(self, survey: kapso.Survey) -> kapso.Rules:
        environment, notes = environment_for(survey, self.params.python_path)
        self._survey, self._settings = survey, survey.settings
        self._guards = Guards(survey, environment.python_path)
        self._checks, self._outages = Checks(survey.settings), Outages(self, survey.settings)
        return kapso.Rules(
            notes=(*self._guards.notes(), *notes),
            for_agents=(*self._guards.notes(for_agents=True), *notes),
            environment=environment,
            protected_files=self._guards.protected_files(),
            inputs=named_paths([*survey.commands, survey.settings.setup or ""]),
            doubts=doubt_direction(survey),
        )

    def _noise(self, memory: Any) -> Noise | None:
        return kapso.structure(memory, Noise) if memory and self.params.confirm else None

    @property
    def _confirms_only_the_verdict(self) -> bool:
        """A campaign from before `confirm` searches as it did, but its user never waived a test."""
        is_older = not self.params.confirm and "judge.params.confirm" in self._survey.defaults
        return is_older and self._settings.repeats == 1

    def guard(self, trial: kapso.Trial) -> kapso.Assessment | None:
        if not (objections := self._guards.objections(trial)):
            return None
        strays = self._guards.strays(trial)
        return kapso.Assessment(outcome="rejected", error=objections, strays=strays)

    def _rewritten(self, trial: kapso.Trial) -> kapso.Assessment | None:
        """Comes after the checks, since their failure tells a repair more."""
        error = self._guards.rewritten_tests(trial)
        return kapso.Assessment(outcome="rejected", error=error) if error else None

    def assess(self, trial: kapso.Trial) -> kapso.Assessment:
        if failure := self.guard(trial) or self._checks.failure(trial) or self._rewritten(trial):
            return failure
        staged = trial.compare or not trial.leader  # a commit that `--trim` made skips them
        scores, stopped = run_stages(trial, self._settings) if staged else ((), None)
        found = stopped or self._measure_within_limits(trial)
        return attrs.evolve(found, stage_scores=scores)

    def _measure_within_limits(self, trial: kapso.Trial) -> kapso.Assessment:
        watch, noise = RowWatch(trial, self._settings), self._noise(trial.memory)
        found = Limits(watch.trial, self._settings, noise).assess(self._measure)
        found = attrs.evolve(found, timed=self._scores_speed(watch.has_rows))
        return watch.within_limits(found, is_noisy=bool(noise and noise.noisy))

    def _measure(self, trial: kapso.Trial) -> kapso.Assessment:
        if self.params.confirm and trial.leader is None:
            return assess_and_probe(trial, self._settings, self._survey.noisy)
        if (noise := self._noise(trial.memory)) and noise.noisy and trial.compare:
            return Challenge(trial, self._settings, noise).assess()
        return assess_in_rounds(trial, self._settings)

    def _scores_speed(self, has_rows: bool) -> bool:
        evaluator = self._settings.evaluator
        timed = bool(evaluator and evaluator.type == "timing")
        return timed or has_rows or is_speed(self._settings.metric)

    def compare(self, pairing: Pairing) -> Comparison:
        return pairs.compare(pairing)

    def choose(self, final: kapso.Final) -> Mapping[int, float]:
        if not ((noise := self._noise(final.memory)) and noise.noisy):
            return {}
        start = final.baseline.metrics if final.baseline else None
        feasible = start is not None and not breaches(self._settings, start, start)
        return run_off(final, noise, with_baseline=feasible)

    def conclude(self, final: kapso.Final) -> kapso.Verdict | kapso.Assessment:
        checked = (
            self.guard(trial) or self._rewritten(trial) or self._checks.audit(trial)
            if (trial := final.trial)
            else ()
        )
        if isinstance(checked, kapso.Assessment):
            return checked
        noise = self._noise(final.memory)
        if self._confirms_only_the_verdict and final.baseline:
            noise = Noise.of(None, [final.baseline.score], self._survey.noisy)
        found = verdicts.conclude(final, self._settings, self._survey.noisy, noise)
        if isinstance(found, kapso.Assessment):
            return found
        found = verdicts.with_ratio(found, self._scores_speed(bool(final.rows)))
        return attrs.evolve(found, evidence=checked)

    def carry(self, old: Inheritance, objective: kapso.Objective) -> Sequence[kapso.SearchNode]:
        return inherited.chosen(old, self._settings, objective)

    def measures_again(self, reading: Reading) -> bool:
        return self._outages.measures_again(reading)

    def suspects(self, control: Callable[..., kapso.EvaluationResult]) -> tuple[str, Sequence[int]]:
        return self._outages.suspects(control)

    def suspects_outage(
        self, failure: kapso.EvaluationResult, in_a_row: int
    ) -> Literal["possible", "likely"] | None:
        """At the 3rd, 6th, 12th ... failure in a row, or at once if the output says so."""
        if speaks_of_outage(failure):
            return "likely"
        return "possible" if in_a_row % 3 == 0 and (in_a_row // 3).bit_count() == 1 else None

    def verdict_measurements(self, memory: Any) -> int:
        noise = self._noise(memory)
        if self._settings.repeats > 1 or (noise and noise.noisy):
            dear = noise and noise.dear and self._settings.repeats == 1
            return 2 * (pairs.FEWEST_PAIRS if dear else pairs.USUAL_PAIRS)
        return 2 * verdicts.EXACT_PAIRS * (self.params.confirm or self._confirms_only_the_verdict)

    def watch(self, surroundings: Surroundings) -> Callable[[bool], Sequence[str]]:
        return Installs(surroundings)

    def warn(self, objective: kapso.Objective, history: Sequence[kapso.SearchNode]) -> str | None:
        if any(node.score not in (None, objective.baseline_score) for node in history):
            return None
        if len({node.commit for node in history if node.score is not None}) < SUSPICIOUS_TIES:
            return None
        return (
            "Several different candidates all score exactly the baseline's "
            f"{objective.baseline_score:g}, so the evaluator may not see their changes. Check that "
            "it runs the code in its working folder, not an installed copy or an absolute path; "
            "`kapso doctor` tests this."
        )
