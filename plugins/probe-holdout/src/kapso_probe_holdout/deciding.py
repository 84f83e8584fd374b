"""What the holdout's readings of the baseline and of a commit mean for the verdict."""

import math
import statistics
from collections.abc import Callable, Sequence

import attrs

from kapso.probing import ProbeRequest, ProbeResult
from kapso_plugin_support.intervals import mean_interval
from kapso_plugin_support.metric_names import after_a_gain, unit_in
from kapso_probe_holdout.figure import Figure

_LOOKS = (2, 5, 9)
"""After how many pairs a holdout that is noisy is judged. The second pair shows whether it is."""

Pair = tuple[float, float]


@attrs.frozen
class Shown:
    figure: Figure
    before: float
    after: float
    basis: str = ""
    interval: tuple[float, float] | None = None
    failure: str = ""
    """A sentence on inputs for which the baseline has a result, and the commit has none."""

    @property
    def gain(self) -> float:
        return self.figure.objective.utility(self.after - self.before)

    @property
    def is_worse(self) -> bool:
        return (self.interval[1] if self.interval else self.gain) < 0

    @property
    def holds(self) -> bool:
        return not (self.is_worse or self.failure) and (self.gain > 0 or not self.figure.is_own)

    def __str__(self) -> str:
        start = "The holdout got worse: its" if self.is_worse else "The holdout's"
        text = f"{start} {self.figure.name} went from {self.before:.10g} to {self.after:.10g}."
        if self.interval:
            (low, high), unit = self.interval, after_a_gain(unit_in(self.figure.name))
            text += f" On {self.basis} the gain is {self.gain:.4g}{unit} "
            text += f"(95% interval {low:.4g} to {high:.4g})."
        if self.failure:
            return f"{text} {self.failure}"
        return text + " That shows no gain." * (not (self.is_worse or self.holds))

    def put_into(self, result: ProbeResult, baseline: ProbeResult, advice: str = "") -> ProbeResult:
        return attrs.evolve(
            result,
            text=f"{self}{advice}",
            passed=self.holds,
            verdict="no_improvement" if self.is_worse else None if self.holds else "unconfirmed",
            data={"interval": self.interval and list(self.interval), "against": baseline.metrics},
        )


def _of_pairs(figure: Figure, pairs: Sequence[Pair], basis: str) -> Shown:
    before, after = (statistics.mean(side) for side in zip(*pairs, strict=True))
    found = mean_interval([figure.objective.utility(new - old) for old, new in pairs])
    return Shown(figure, before, after, basis, found and found[1:])


def _is_mean(figure: float | None, mean: float) -> bool:
    return figure is None or math.isclose(figure, mean, rel_tol=0.01, abs_tol=0.005)


def at_first_sight(
    request: ProbeRequest, figure: Figure, before: ProbeResult, after: ProbeResult
) -> Shown:
    """By its cases, if the figure is their mean."""
    old, new = request.cases(before.cases_id), request.cases(after.cases_id)
    pairs = [(old[name]["score"], new[name]["score"]) for name in old if name in new]
    plain = [result.metrics.get(figure.name) for result in (before, after)]
    if lost := len(old) - len(pairs):
        whole = statistics.mean(case["score"] for case in old.values())
        if pairs and _is_mean(plain[0], whole):
            failure = f"The winner has no result for {lost} of its {len(old)} cases."
            return attrs.evolve(_of_pairs(figure, pairs, "the cases of both"), failure=failure)
    if pairs:
        shown = _of_pairs(figure, pairs, f"the holdout's {len(pairs)} cases")
        if all(map(_is_mean, plain, (shown.before, shown.after))):
            return shown
    return Shown(figure, before.metrics[figure.name], after.metrics[figure.name])


def with_repeats(first: Shown, another: Callable[[int], Pair | None]) -> Shown:
    """`another` measures both with the seed of this number, or gives None if it cannot."""
    pairs, shown = [(first.before, first.after)], first
    for count in _LOOKS:
        while len(pairs) < count and (pair := another(len(pairs))):
            pairs.append(pair)
        if len(set(pairs)) == 1:
            return first
        shown = _of_pairs(first.figure, pairs, f"{len(pairs)} pairs of runs")
        if len(pairs) < count or (shown.interval and shown.interval[0] * shown.interval[1] > 0):
            break
    return shown
