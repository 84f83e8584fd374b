"""Seeds, averages that stay finite, and the assessment that some results add up to."""

import math
import random
import re
from collections.abc import Iterable, Sequence

import kapso


def seeds(purpose: str, count: int) -> list[int]:
    """Different seeds, which are the same for the same purpose."""
    return random.Random(purpose).sample(range(2**31), count)


def passed_seed(settings: kapso.Settings) -> int:
    """One on which the baseline, if it has a score, has passed."""
    return seeds(f"{settings.seed} first", 1)[0]


def value_of(result: kapso.EvaluationResult, objective: kapso.Objective) -> float:
    return result.metrics[objective.metric]


def candidate_first(pair: int) -> bool:
    """The Thue-Morse order, AB BA BA AB ..., in which a drift favours neither side."""
    return pair.bit_count() % 2 == 1


def median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return mean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1])


def mean(values: Sequence[float]) -> float:
    return values[0] if len(set(values)) == 1 else sum(value / len(values) for value in values)


def deviation(values: Sequence[float]) -> float:
    """The standard deviation, or 0 of fewer than two."""
    if len(values) < 2:
        return 0.0
    middle = mean(values)
    return min(math.hypot(*(v - middle for v in values)) / math.sqrt(len(values) - 1), 1e300)


def just_past(objective: kapso.Objective, merit: float, scale: float, back: bool = False) -> float:
    """A merit that is better, or with `back` worse, by a sliver of `scale`."""
    way = objective.utility(-1 if back else 1)
    return math.nextafter(merit + way * abs(scale) / 100, way * math.inf)


def failure(
    result: kapso.EvaluationResult, outcome: kapso.Outcome, where: str = "", seen: bool = False
) -> kapso.Assessment:
    return kapso.Assessment(
        outcome="timeout" if result.timed_out else outcome,
        error=where + (result.error or ""),
        metrics=result.metrics if seen else {},
        feedback=result.feedback,
        output=result.output,
    )


def kind_of(result: kapso.EvaluationResult) -> tuple[str, ...]:
    """What two failures of one kind share: how it ended, and the start of its last words."""
    last = (result.output.strip().splitlines() or [""])[-1].partition(":")[0]
    return result.error or "", re.sub(r"\S*[\d/]\S*", "", last)


def fails_alike(old: kapso.EvaluationResult, new: kapso.EvaluationResult) -> bool:
    return bool(old.error) and kind_of(old) == kind_of(new)


def baseline_shares(trial: kapso.Trial, failed: kapso.EvaluationResult, seed: int) -> bool:
    """Whether the baseline fails in the same way on this seed, which then shows nothing."""
    measure = trial.measure_baseline
    return bool(measure and trial.affords(1) and fails_alike(measure(seed), failed))


def scored(
    objective: kapso.Objective,
    score: float,
    counted: Sequence[kapso.EvaluationResult],
    every: Iterable[kapso.EvaluationResult],
) -> kapso.Assessment:
    """The other metrics are the medians of `counted`, and the words those of its last."""
    others = {
        name: median(result.metrics[name] for result in counted if name in result.metrics)
        for name in counted[-1].metrics
    }
    return kapso.Assessment(
        outcome="scored",
        score=score,
        samples=tuple(value_of(result, objective) for result in every),
        metrics=others | {objective.metric: score},
        feedback=counted[-1].feedback,
        output=counted[-1].output,
    )
