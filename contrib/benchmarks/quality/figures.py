"""The figures that are read from a run's calls, and their intervals."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from quality.evaluator import START
from quality.runs import Call

Run = Sequence[Call]

# Student's t for a two-sided 95% interval, by degrees of freedom. Between two, the larger is used.
_T = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 11: 2.2, 17: 2.11, 29: 2.05}


def interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and the ends of its 95% interval. A bootstrap is too narrow for so few values."""
    mean, count = statistics.fmean(values), len(values)
    if count < 2:
        return mean, -math.inf, math.inf
    half = _T[max(df for df in _T if df < count)] * statistics.stdev(values) / math.sqrt(count)
    return mean, mean - half, mean + half


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The median, and a 95% interval from the ranks alone, so a value may be infinite.

    Fewer than six values have no such interval, and get the least and the most.
    """
    ranked, count = sorted(values), len(values)
    tails = itertools.accumulate(math.comb(count, rank) / 2**count for rank in range(count))
    outside = max(0, sum(tail <= 0.025 for tail in tails) - 1)
    return statistics.median(ranked), ranked[outside], ranked[-1 - outside]


def ratio(values: Sequence[float], others: Sequence[float]) -> tuple[float, float, float]:
    """One mean over the other, for paired values, with an interval by the delta method."""
    if not (base := statistics.fmean(others)):
        return math.nan, math.nan, math.nan
    middle = statistics.fmean(values) / base
    _, low, high = interval([(a - middle * b) / base for a, b in zip(values, others, strict=True)])
    return middle, middle + low, middle + high


def dollars(run: Run) -> float:
    return sum(call.dollars for call in run)


def _spending(run: Run) -> Iterable[tuple[float, Call]]:
    return zip(itertools.accumulate(call.dollars for call in run), run, strict=True)


def best_for(run: Run, budget: float) -> float:
    return max((c.best for spent, c in _spending(run) if spent <= budget + 1e-9), default=START)


def at_equal_dollars(run: Run, other: Run) -> tuple[float, float]:
    """The best score of each when the cheaper run has ended."""
    budget = min(dollars(run), dollars(other))
    return best_for(run, budget), best_for(other, budget)


def dollars_to_reach(run: Run, score: float) -> float:
    return next((spent for spent, call in _spending(run) if call.best >= score), math.inf)


def calls_a_candidate(run: Run, candidates: int = 30) -> float:
    """A candidate is one that the model writes, so a merge without a call does not flatter it."""
    edits = [number for number, call in enumerate(run) if call.kind == "edit"]
    end = edits[candidates] if len(edits) > candidates else len(run)
    while end > 1 and run[end - 1].kind == "ideas":  # those belong to the next candidate
        end -= 1
    return end / min(len(edits), candidates) if edits else math.inf


def outcomes(runs: Iterable[Run]) -> tuple[list[float], float]:
    """The shares of first edits that fail, gain, tie and lose, and the median gain."""
    edits = [(c.before, c.after) for run in runs for c in run if c.kind == "edit"]
    changes = [None if new is None else new / old - 1 for old, new in edits if old]
    signs = Counter(None if x is None else (x > 0) - (x < 0) for x in changes)
    gains = [x for x in changes if x and x > 0]
    return [signs[sign] / len(changes) for sign in (None, 1, 0, -1)], statistics.median(
        gains or [0]
    )
