"""The audit's measurements of the winner and the baseline. Every reading counts."""

from typing import Any

import attrs

import kapso
from kapso_judge_standard.pairs import Incomparable, Pairs
from kapso_judge_standard.samples import fails_alike, mean, median
from kapso_plugin_support.intervals import mean_interval
from kapso_plugin_support.metric_names import unit_in

_LISTED = 200
_TRIES_OF_THE_OLD = 6
"""How often the old side is measured, at least, to see if it fails as the new one did."""


class NewSideFailed(Exception):
    """It failed in a way in which the old side does not."""

    def __init__(self, result: kapso.EvaluationResult, count: int, runs: int) -> None:
        self.result, self.count, self.runs = result, count, runs


class FreshPairs(Pairs):
    def __init__(self, final: kapso.Final) -> None:
        assert final.winner
        super().__init__(final.objective, self._side, f"{final.seed} final {final.winner.node_id}")
        self.final = final

    def _side(self, is_new: bool, seed: int) -> kapso.EvaluationResult:
        side = self.final.winner if is_new else self.final.baseline
        assert side
        return self.final.measure(side, seed)

    @property
    def unit(self) -> str:
        given = (result.unit for result in self.new_results if result.unit)
        return next(given, unit_in(self.objective.metric))

    def extend(self, count: int) -> None:
        """A pair in which a side fails is made up for by another."""
        while len(self) < count:
            old, new = self.add()
            self._excuse(new)
            usual = {part for result in self.old_results for part in result.failed_parts}
            if not old.error and (parts := {*new.failed_parts} - usual):
                cause = f"In the evaluation `{min(parts)}` failed, which succeeds on the baseline."
                raise NewSideFailed(attrs.evolve(new, error=cause), 1, len(self.new_results))
            if (error := old.error or new.error) and self.mostly_fail:
                raise Incomparable(f"Too many of the fresh measurements failed: {error}")

    def extend_alone(self, count: int) -> None:
        """Where there is nothing to compare with."""
        while len(self.new_results) < count and self.final.affords(1):
            self.new_results.append(self._side(True, self.next_seed()))
            self._excuse(self.new_results[-1])

    def _excuse(self, result: kapso.EvaluationResult) -> None:
        """Raise unless the result is sound, or the old side has the same kind of failure."""
        if not result.error:
            return
        while not any(fails_alike(old, result) for old in self.old_results):
            may_try = self.final.baseline and len(self.old_results) < _TRIES_OF_THE_OLD
            if not (may_try and self.final.affords(1)):
                failed = sum(bool(each.error) for each in self.new_results)
                raise NewSideFailed(result, failed, len(self.new_results))
            self.old_results.append(self._side(False, self.next_seed()))

    def failures(self) -> str:
        """A sentence on those that did not count against the new side."""
        old, new = (sum(bool(r.error) for r in rs) for rs in (self.old_results, self.new_results))
        first = next((result.error for result in self.old_results if result.error), "")
        return (
            f" The baseline failed {old} of {len(self.old_results)} measurements, and the winner "
            f"{new} of {len(self.new_results)}: {kapso.clip(first, 200)}"
        ) * bool(old)

    def others(self) -> dict[str, dict[str, Any]]:
        """For `Verdict.paired_metrics`."""
        read = [[{**side.rows, **side.metrics} for side in pair] for pair in self.sound]
        names = [name for name in read[0][0] if name != self.objective.metric] if read else []
        found: dict[str, dict[str, Any]] = {}
        for name in (n for n in names[:_LISTED] if all(n in s for pair in read for s in pair)):
            before, after = ([pair[side][name] for pair in read] for side in (0, 1))
            if bounds := mean_interval([b - a for a, b in zip(before, after, strict=True)]):
                found[name] = {"before": mean(before), "after": mean(after)}
                found[name]["interval"] = list(bounds[1:])
        return found

    def metrics(self, of_new: bool) -> dict[str, float]:
        """The medians of a side's readings, the search's among them if there are few."""
        side = self.final.winner if of_new else self.final.baseline
        results = self.new_results if of_new else self.old_results
        readings = [result.metrics for result in results if not result.error]
        readings += [side.metrics] if side and side.metrics and len(readings) < 3 else []
        names = {name for reading in readings for name in reading}
        return {name: median(r[name] for r in readings if name in r) for name in names}
