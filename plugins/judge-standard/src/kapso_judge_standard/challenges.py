"""Scores a candidate under noise: it leads only by beating the leader in interleaved pairs.

Its score is the median of its readings. It is ranked by an adjusted score, which stays on the
scale of the campaign's start however the machine drifts, and never contradicts the pairs.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Self

import attrs

import kapso
from kapso_judge_standard.samples import (
    candidate_first,
    failure,
    mean,
    median,
    scored,
    seeds,
    value_of,
)

# In standard deviations of one measurement, or of the mean that they are held against.
_PROMISING, _CLEAR = 0.3, 3.0
_AHEAD = 0.75
_RECENT, _STALE = 6, 4
_LARGEST = 1e150  # whose square is still finite


def _spread(values: Sequence[float]) -> float:
    """From the steps between neighbours, so that a drift counts for little."""
    steps = [min(abs(b - a), _LARGEST) for a, b in itertools.pairwise(values)]
    return math.sqrt(mean([step**2 / 2 for step in steps])) if steps else 0.0


def _pooled(old: float, new: float, count: int) -> float:
    return math.sqrt((_RECENT * old**2 + count * new**2) / (_RECENT + count))


@attrs.frozen(kw_only=True)
class Noise:
    """The judge's memory from one candidate to the next."""

    noisy: bool
    spread: float
    """The standard deviation of one measurement."""
    paired: float | None = None
    """The same as pairs show it, which share their seed and their moment."""
    leader: int | None
    anchor: float
    """The leader's mean on the campaign's scale."""
    recent: tuple[float, ...]
    """The leader's latest measurements."""
    age: int = 0
    """The candidates since the last of those."""

    @classmethod
    def of(cls, node_id: int | None, values: Sequence[float], noisy: bool) -> Self:
        return cls(
            noisy=noisy,
            spread=_spread(values),
            leader=node_id,
            anchor=median(values),
            recent=tuple(values[-_RECENT:]),
        )

    @property
    def level(self) -> float:
        return mean(self.recent)

    def seeing(self, value: float) -> Self:
        """After a measurement of the leader. One that is far off says that the machine changed."""
        steady = self.recent and abs(value - self.level) <= _CLEAR * self.spread
        return attrs.evolve(self, recent=(*self.recent, value)[-_RECENT if steady else -1 :], age=0)

    def on_scale(self, value: float, level: float) -> float:
        """What `value` would have been at the start, if the leader measures `level` beside it."""
        if abs(level - self.anchor) <= _CLEAR * self.spread:
            return value
        positive = min(value, level, self.anchor) > 0
        scaled = value * (self.anchor / level) if positive else value + (self.anchor - level)
        return scaled if math.isfinite(scaled) else value


class Challenge:
    """One candidate against the leader."""

    def __init__(self, trial: kapso.Trial, settings: kapso.Settings, noise: Noise) -> None:
        assert trial.leader and trial.compare
        self._trial, self._leader, self._compare = trial, trial.leader, trial.compare
        self._objective, self._repeats = trial.objective, settings.repeats
        self._seeds = seeds(f"{settings.seed} node {trial.node_id}", 1 + max(4, settings.repeats))
        if noise.leader != self._leader.node_id:
            noise = attrs.evolve(
                noise, leader=self._leader.node_id, anchor=self._leader.merit, recent=()
            )
        self._noise = attrs.evolve(noise, age=noise.age + 1)
        self._own: list[kapso.EvaluationResult] = []
        self._pairs: list[tuple[float, float]] = []
        """The candidate's value and the leader's."""

    def assess(self) -> kapso.Assessment:
        if (first := self._trial.measure(self._seeds[0])).error:
            return failure(first, "eval_failed")
        self._own.append(first)
        value = value_of(first, self._objective)
        if not self._is_promising(value):
            return self._assessment(leads=False)
        for number, seed in enumerate(self._seeds[1:]):
            if not self._trial.affords(2):
                break
            if failed := self._measure_pair(seed, candidate_first(number)):
                return failure(failed, "eval_failed")
            if self._pairs and (ahead := self._settled()) is not None:
                return self._assessment(ahead)
        if not self._pairs:
            return self._assessment(self._lead(value) > _CLEAR * self._noise.spread)
        return self._assessment(self._gain() > _AHEAD * self._error())

    def _lead(self, value: float) -> float:
        level = self._noise.level if self._noise.recent else self._leader.score
        return self._objective.utility(value - level)

    def _is_promising(self, value: float) -> bool:
        noise = self._noise
        far_behind = self._lead(value) < -_CLEAR * noise.spread
        # Seeds or the moment may make most of the noise, which only a pair takes out.
        pairs_see_more = noise.paired is None or noise.paired < noise.spread / 3
        if noise.spread and pairs_see_more and not far_behind:
            return True
        least = (_PROMISING - max(0, self._repeats - 3) / 4) * noise.spread
        # A candidate may look bad because the machine has become slower.
        doubtful = (far_behind or noise.age > _STALE) and self._lead(value) <= least
        if (doubtful or not noise.recent) and self._trial.affords(1):
            result = self._compare(self._seeds[0], True)
            self._noise = noise if result.error else noise.seeing(value_of(result, self._objective))
        return self._lead(value) > least

    def _measure_pair(self, seed: int, own_first: bool) -> kapso.EvaluationResult | None:
        """Returns the candidate's failure. One of the leader's only loses the pair."""
        results = {side: self._compare(seed, side) for side in (not own_first, own_first)}
        own, other = results[False], results[True]
        if own.error:
            return own
        self._own.append(own)
        if not other.error:
            self._pairs.append((value_of(own, self._objective), value_of(other, self._objective)))
            self._noise = self._noise.seeing(self._pairs[-1][1])
        return None

    def _gains(self) -> list[float]:
        return [self._objective.utility(own - other) for own, other in self._pairs]

    def _gain(self) -> float:
        return mean(self._gains())

    def _error(self) -> float:
        """The standard error of the mean gain."""
        noise = self._noise
        spread = noise.spread if noise.paired is None else min(noise.spread, 2 * noise.paired)
        return spread * math.sqrt(2 / len(self._pairs))

    def _settled(self) -> bool | None:
        """Whether the candidate is ahead, once more pairs would hardly change that."""
        gain, error, count = self._gain(), self._error(), len(self._pairs)
        if count > 1 and gain > 2 * error and min(self._gains()) > 0:
            return True
        if gain <= (-0.25 if count == 1 else 0.25) * error and (
            count > 1 or self._noise.paired is not None
        ):
            return False
        return None

    def _assessment(self, leads: bool) -> kapso.Assessment:
        noise, objective, record = self._noise, self._objective, self._leader.merit
        # The first measurement chose the candidate for its pairs, and so flatters it.
        counted = self._own[1:] or self._own
        values = [value_of(result, objective) for result in counted]
        others = [other for _, other in self._pairs] or noise.recent or [noise.anchor]
        score = estimate = noise.on_scale(mean(values), mean(others))
        if leads and not objective.beats(score, record):
            step = abs(self._gain() if self._pairs else noise.spread) / 100
            score = math.nextafter(record + objective.utility(step), objective.utility(math.inf))
        elif not leads and objective.beats(score, record):
            score = record
        if len(values) > 1:
            noise = attrs.evolve(
                noise, spread=_pooled(noise.spread, _spread(values), len(values) - 1)
            )
        if len(self._pairs) > 1:
            paired = _spread(self._gains()) / math.sqrt(2)
            before = paired if noise.paired is None else noise.paired
            noise = attrs.evolve(noise, paired=_pooled(before, paired, len(self._pairs) - 1))
        if leads:
            # The noise of a time or a loss shrinks with it.
            shrunk = min(1.0, abs(mean(values) / mean(others))) if mean(others) else 1.0
            shrunk = shrunk if min(abs(mean(values)), abs(mean(others))) > 5 * noise.spread else 1.0
            noise = attrs.evolve(
                noise,
                leader=self._trial.node_id,
                anchor=estimate,
                recent=tuple(values[-_RECENT:]),
                spread=noise.spread * shrunk,
                paired=noise.paired and noise.paired * shrunk,
            )
        own = median(value_of(result, objective) for result in self._own)
        found = scored(objective, own, self._own, self._own)
        return attrs.evolve(found, adjusted_score=score, memory=kapso.unstructure(noise))
