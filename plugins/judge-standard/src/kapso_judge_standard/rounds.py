"""Scores a commit by its own measurements alone: the baseline, and any score that is exact."""

import attrs

import kapso
from kapso.judging import reaches_target
from kapso_judge_standard import limits, prices
from kapso_judge_standard.noise import Noise
from kapso_judge_standard.outages import speaks_of_outage
from kapso_judge_standard.samples import failure, median, scored, seeds, value_of

BASELINE_MEASUREMENTS = 3


def assess_in_rounds(trial: kapso.Trial, settings: kapso.Settings) -> kapso.Assessment:
    """Measure a round. A would-be leader gets a second, and is ranked by the worse median.

    Every candidate meets the same seeds, so that an easy seed is never taken for a gain.
    """
    objective, rounds = trial.objective, list[list[kapso.EvaluationResult]]()

    def score(results: list[kapso.EvaluationResult]) -> float:
        return median(value_of(result, objective) for result in results)

    for name in ("first", "second")[: settings.repeats]:
        behind = (
            rounds and trial.leader and not objective.beats(score(rounds[0]), trial.leader.merit)
        )
        if behind or (rounds and not trial.affords(settings.repeats)):
            break
        rounds.append([])
        for seed in seeds(f"{settings.seed} {name}", settings.repeats):
            if rounds[-1] and not trial.affords(1):
                break
            if (result := trial.measure(seed)).error:
                return failure(result, "eval_failed", seen=trial.node_id is None)
            rounds[-1].append(result)
    worse, every = (
        min(map(score, rounds), key=objective.utility),
        [r for run in rounds for r in run],
    )
    found = scored(objective, score(every), every, every)
    return found if worse == found.score else attrs.evolve(found, adjusted_score=worse)


def assess_and_probe(trial: kapso.Trial, settings: kapso.Settings, noisy: bool) -> kapso.Assessment:
    """Score the first commit that has a score, and find out whether that score is exact."""
    results: list[kapso.EvaluationResult] = []
    for seed in seeds(f"{settings.seed} first", max(BASELINE_MEASUREMENTS, 2 * settings.repeats)):
        if results and not trial.affords(2):  # which leaves one for a candidate
            break
        if (result := trial.measure(seed)).error:
            return failure(result, "eval_failed", seen=trial.node_id is None)
        zero_ends = trial.node_id is None and reaches_target(settings, 0)
        if zero_ends and not value_of(result, trial.objective) and speaks_of_outage(result):
            error = "It read 0, which would reach the target, beside words of an outage."
            return failure(attrs.evolve(result, error=error), "eval_failed")
        results.append(result)
    values = [value_of(result, trial.objective) for result in results]
    found, varies = scored(trial.objective, median(values), results, results), len(set(values)) > 1
    warning = (
        f"The score is noisy: the same code gave {min(values):.10g} to {max(values):.10g}. So a "
        "candidate that looks better is measured in turn with the best, and the verdict comes "
        "from fresh pairs."
    )
    noise = Noise.of(trial.node_id, values, varies or noisy or settings.repeats > 1)
    noise = attrs.evolve(
        noise,
        dear=prices.is_dear(trial.seconds() / len(results)),
        limited=limits.spreads(settings, [result.metrics for result in results]),
    )
    return attrs.evolve(
        found,
        memory=kapso.unstructure(noise),
        warnings=(warning,) * (varies and settings.repeats == 1),
    )
