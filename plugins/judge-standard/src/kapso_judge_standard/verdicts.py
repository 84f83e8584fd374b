"""Decides whether the winner's gain over the baseline is real."""

import math
import random
import statistics
from collections.abc import Sequence

import kapso

CONFIDENCE = 0.99
"""Stricter than the promised 5%, since a campaign that is resumed is tested more than once."""
MIN_PAIRS = 12


def seeds(purpose: str, count: int) -> list[int]:
    """Different seeds, which are the same for the same purpose."""
    return random.Random(purpose).sample(range(2**31), count)


def value_of(result: kapso.EvaluationResult, objective: kapso.Objective) -> float:
    return result.metrics[objective.metric]


def t_quantile(confidence: float, freedom: int) -> float:
    """The half-width of Student's t distribution, for an even number of degrees of freedom."""

    def coverage(angle: float) -> float:
        term = total = 1.0
        for k in range(2, freedom, 2):
            term *= math.cos(angle) ** 2 * (k - 1) / k
            total += term
        return math.sin(angle) * total

    low, high = 0.0, math.pi / 2
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if coverage(middle) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _winner_first(pair: int) -> bool:
    """The Thue-Morse order, AB BA BA AB ..., in which a drift favours neither side."""
    return pair.bit_count() % 2 == 1


def _estimate(gains: Sequence[float]) -> tuple[float, float]:
    """The mean gain of the pairs and its margin.

    Drift adds to the pairs of one order what it takes from the others. The spread is therefore
    taken within each order, where drift does not pass for noise.
    """
    spreads = [
        statistics.stdev(gain for pair, gain in enumerate(gains) if _winner_first(pair) == order)
        for order in (False, True)
    ]
    error = math.hypot(*spreads) / math.sqrt(2 * len(gains))
    return statistics.mean(gains), t_quantile(CONFIDENCE, len(gains) - 2) * error


def _compare(
    final: kapso.Final, baseline: kapso.Standing, winner: kapso.Standing, pairs: int
) -> kapso.Verdict:
    samples: dict[str, list[float]] = {"baseline": [], "winner": []}
    sides = [("baseline", baseline), ("winner", winner)]
    for pair, seed in enumerate(seeds(f"{final.seed} final {winner.node_id}", pairs)):
        for name, side in reversed(sides) if _winner_first(pair) else sides:
            if (result := final.measure(side, seed)).error:
                note = f"The {name} failed when it was measured again: {result.error}"
                return kapso.Verdict(verdict="unconfirmed", note=note)
            samples[name].append(value_of(result, final.objective))
    before, after = samples["baseline"], samples["winner"]
    gains = [final.objective.utility(new - old) for old, new in zip(before, after, strict=True)]
    if not max(map(abs, gains)) < 1e300:
        return kapso.Verdict(verdict="unconfirmed", note="The scores are too far apart to compare.")
    gain, margin = _estimate(gains)
    # What rounding alone can make of a drift without noise.
    margin = max(margin, 4 * math.ulp(max(map(abs, before + after))))
    low, high = gain - margin, gain + margin
    finding = "" if low > 0 else " That does not show a gain."
    if low <= 0 < gain:
        finding = " That may be noise; a larger --repeats narrows the interval."
    return kapso.Verdict(
        verdict="improved" if low > 0 else "unconfirmed" if gain > 0 else "no_improvement",
        note=f"In {pairs} fresh pairs of measurements the gain is {gain:.4g} "
        f"({CONFIDENCE:.0%} interval {low:.4g} to {high:.4g}).{finding}",
        gain=gain,
        interval=(low, high),
        confidence=CONFIDENCE,
        baseline_samples=tuple(before),
        winner_samples=tuple(after),
    )


def conclude(final: kapso.Final, repeats: int, noisy: bool) -> kapso.Verdict:
    """The scores that chose the winner flatter it, so with repeats only fresh ones count."""
    baseline, winner = final.baseline, final.winner
    if winner is None:
        return kapso.Verdict(verdict="no_improvement", note="No candidate has a score.")
    if baseline is None:
        note = "The winner has a score and the baseline has none, so no gain can be measured."
        return kapso.Verdict(verdict="unconfirmed", note=note)
    if not final.objective.beats(winner.score, baseline.score):
        return kapso.Verdict(verdict="no_improvement", note="No candidate beat the baseline.")
    gain = final.objective.utility(winner.score - baseline.score)
    if not winner.samples:
        # Fresh pairs would not do: its commit never met the guards and checks.
        note = (
            "The gain rests on a score that was migrated, not measured here. `kapso fork` with "
            "another --repeats checks and measures the best nodes."
        )
    elif repeats > 1:
        return _compare(final, baseline, winner, max(MIN_PAIRS, 2 * repeats))
    else:
        note = (
            f"The gain rests on a single measurement{' by an evaluator that is noisy' * noisy}. "
            "With --repeats above 1 it is tested against noise."
        )
    return kapso.Verdict(
        verdict="improved" if winner.samples and not noisy else "unconfirmed",
        note=note,
        gain=gain if math.isfinite(gain) else None,
        baseline_samples=baseline.samples,
        winner_samples=winner.samples,
    )
