"""Guards, repeated measurement and the verdict."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

import attrs

import kapso
from kapso.judging import Surroundings
from kapso_judge_standard import verdicts
from kapso_judge_standard.environment import environment_for
from kapso_judge_standard.guards import Guards
from kapso_judge_standard.installs import Installs

__all__ = ["StandardJudge"]

SUSPICIOUS_TIES = 3


def _in_checkout(_: Any, __: Any, folders: tuple[str, ...] | None) -> None:
    for folder in map(PurePosixPath, folders or ()):
        if folder.is_absolute() or ".." in folder.parts:
            raise ValueError(f"'python_path' takes folders inside the repository, not '{folder}'")


class StandardJudge(kapso.Judge):
    """Admits a candidate that left the evaluation alone, and doubts a gain until it repeats."""

    @attrs.frozen
    class Params:
        python_path: tuple[str, ...] | None = attrs.field(default=None, validator=_in_checkout)
        """The checkout's folders that Python searches first; by default its root and `src`."""

    def prepare(self, survey: kapso.Survey) -> kapso.Rules:
        environment, notes = environment_for(survey, self.params.python_path)
        self._survey = survey
        self._guards = Guards(survey, environment.python_path)
        return kapso.Rules(notes=(*self._guards.notes(), *notes), environment=environment)

    def assess(self, trial: kapso.Trial) -> kapso.Assessment:
        if objections := self._guards.objections(trial):
            return kapso.Assessment(outcome="rejected", error=objections)
        if self._survey.settings.check and (checked := trial.check()).error:
            return _failure(checked, "check_failed")
        return self._measure(trial)

    def _measure(self, trial: kapso.Trial) -> kapso.Assessment:
        """Score the median of a round. A would-be leader gets a second round; the worse counts.

        Every candidate meets the same seeds, so that an easy seed is never taken for a gain.
        """
        settings, objective = self._survey.settings, trial.objective
        rounds: list[list[kapso.EvaluationResult]] = []

        def score(results: Sequence[kapso.EvaluationResult]) -> float:
            return _median(verdicts.value_of(result, objective) for result in results)

        for name in ("first", "second")[: settings.repeats]:
            if (
                rounds
                and trial.leader
                and not objective.beats(score(rounds[0]), trial.leader.score)
            ):
                break
            rounds.append([])
            for seed in verdicts.seeds(f"{settings.seed} {name}", settings.repeats):
                if (result := trial.measure(seed)).error:
                    return _failure(result, "eval_failed")
                rounds[-1].append(result)
        counted = min(rounds, key=lambda results: objective.utility(score(results)))
        return kapso.Assessment(
            outcome="scored",
            score=score(counted),
            samples=tuple(verdicts.value_of(result, objective) for run in rounds for result in run),
            metrics={
                name: _median(r.metrics[name] for r in counted if name in r.metrics)
                for name in counted[-1].metrics
            },
            feedback=counted[-1].feedback,
            output=counted[-1].output,
        )

    def conclude(self, final: kapso.Final) -> kapso.Verdict:
        return verdicts.conclude(final, self._survey.settings.repeats, self._survey.noisy)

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


def _median(values: Iterable[float]) -> float:
    """The median, which stays finite also between two huge scores."""
    ordered = sorted(values)
    low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return low if low == high else low / 2 + high / 2


def _failure(result: kapso.EvaluationResult, outcome: kapso.Outcome) -> kapso.Assessment:
    return kapso.Assessment(
        outcome="timeout" if result.timed_out else outcome,
        error=result.error or "",
        feedback=result.feedback,
        output=result.output,
    )
