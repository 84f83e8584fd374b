"""Fresh measurements of two commits, in pairs that share a seed. Every reading counts."""

import math
import statistics

import kapso
from kapso_judge_standard.samples import candidate_first, kind_of, median, seeds, value_of
from kapso_plugin_support.intervals import t_quantile

USUAL_PAIRS = 12
_TRIES_OF_THE_OLD = 6
"""How often the old side is measured, at least, to see if it fails as the new one did."""


class Incomparable(Exception):
    """The pairs show nothing, for the reason given."""


class NewSideFailed(Exception):
    """It failed in a way in which the old side does not."""

    def __init__(self, result: kapso.EvaluationResult, count: int, runs: int) -> None:
        self.result, self.count, self.runs = result, count, runs


class Pairs:
    def __init__(self, final: kapso.Final, old: kapso.Standing | None, new: kapso.Standing):
        self.final, self._old, self._new = final, old, new
        self.before: list[float] = []
        self.after: list[float] = []
        self.old_results: list[kapso.EvaluationResult] = []
        self.new_results: list[kapso.EvaluationResult] = []

    def __len__(self) -> int:
        return len(self.before)

    def _seed(self, number: int) -> int:
        return seeds(f"{self.final.seed} final {self._new.node_id}", number + 1)[-1]

    def extend(self, count: int) -> None:
        """A pair in which a side fails is made up for by another."""
        while len(self) < count:
            seed = self._seed(len(self.new_results))
            sides = [(self._old, self.old_results), (self._new, self.new_results)]
            for side, results in sides[:: -1 if candidate_first(len(self)) else 1]:
                assert side
                results.append(self.final.measure(side, seed))
            old, new = self.old_results[-1], self.new_results[-1]
            self._excuse(new)
            if not (old.error or new.error):
                self.before.append(value_of(old, self.final.objective))
                self.after.append(value_of(new, self.final.objective))
            elif len(self.new_results) - len(self) > max(4, 2 * len(self)):
                raise Incomparable(
                    f"Too many of the fresh measurements failed: {old.error or new.error}"
                )

    def extend_alone(self, count: int) -> None:
        """Where there is nothing to compare with."""
        while len(self.new_results) < count and self.final.affords(1):
            self.new_results.append(
                self.final.measure(self._new, self._seed(len(self.new_results)))
            )
            self._excuse(self.new_results[-1])

    def _excuse(self, result: kapso.EvaluationResult) -> None:
        """Raise unless the result is sound, or the old side has the same kind of failure."""
        if not result.error:
            return
        while kind_of(result) not in (kind_of(old) for old in self.old_results if old.error):
            tries = len(self.old_results)
            if not (self._old and tries < _TRIES_OF_THE_OLD and self.final.affords(1)):
                failed = sum(bool(each.error) for each in self.new_results)
                raise NewSideFailed(result, failed, len(self.new_results))
            self.old_results.append(self.final.measure(self._old, self._seed(tries)))

    def failures(self) -> str:
        """A sentence on those that did not count against the new side."""
        old, new = (sum(bool(r.error) for r in rs) for rs in (self.old_results, self.new_results))
        first = next((result.error for result in self.old_results if result.error), "")
        return (
            f" The baseline failed {old} of {len(self.old_results)} measurements, and the winner "
            f"{new} of {len(self.new_results)}: {kapso.clip(first, 200)}"
        ) * bool(old)

    def metrics(self, of_new: bool) -> dict[str, float]:
        """The medians of a side's readings, the search's among them if there are few."""
        side, results = (self._new, self.new_results) if of_new else (self._old, self.old_results)
        readings = [result.metrics for result in results if not result.error]
        readings += [side.metrics] if side and side.metrics and len(readings) < 3 else []
        names = {name for reading in readings for name in reading}
        return {name: median(r[name] for r in readings if name in r) for name in names}

    def estimate(self, chance: float) -> tuple[float, float]:
        """The mean gain, and the margin that it is off by with that chance."""
        utility = self.final.objective.utility
        gains = [utility(new - old) for old, new in zip(self.before, self.after, strict=True)]
        if not max(map(abs, gains)) < 1e300:
            raise Incomparable("The scores are too far apart to compare.")
        spread = statistics.stdev(gains)
        # Drift adds to the pairs of one order what it takes from the others, so within each it
        # does not pass for noise. But a few pairs of one order may well agree by chance.
        if len(gains) >= USUAL_PAIRS:
            orders = ([g for n, g in enumerate(gains) if candidate_first(n) == o] for o in (0, 1))
            spread = math.hypot(*map(statistics.stdev, orders)) / math.sqrt(2)
        margin = t_quantile(1 - chance, len(gains) - 2) * spread / math.sqrt(len(gains))
        # What rounding alone can make of a drift without noise.
        rounding = 4 * math.ulp(max(map(abs, self.before + self.after)))
        return statistics.mean(gains), max(margin, rounding)
