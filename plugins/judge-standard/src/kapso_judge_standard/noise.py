"""What the judge remembers of the noise from one candidate to the next."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Self

import attrs

from kapso_judge_standard.samples import mean, median

CLEAR = 3.0
"""In standard deviations of one measurement, or of the mean that they are held against."""
RECENT = 6
_MOVED = 2.5
_QUIETER = 5
"""How many times less than the leader's a spread has to be, to count as another."""
_LARGEST = 1e150  # whose square is still finite


def spread_of(values: Sequence[float]) -> float:
    """From the steps between neighbours, so that a drift counts for little."""
    steps = [min(abs(b - a), _LARGEST) for a, b in itertools.pairwise(values)]
    return math.sqrt(mean([step**2 / 2 for step in steps])) if steps else 0.0


def pooled(old: float, new: float, count: int, weight: int = RECENT) -> float:
    return math.sqrt((weight * old**2 + count * new**2) / (weight + count))


@attrs.frozen(kw_only=True)
class Noise:
    noisy: bool
    spread: float
    """The standard deviation of one measurement of the leader."""
    paired: float | None = None
    """The same as pairs show it, which share their seed and their moment."""
    leader: int | None
    anchor: float
    """The leader's mean on the campaign's scale."""
    recent: tuple[float, ...]
    """The leader's latest measurements."""
    age: int = 0
    """The candidates since the last of those."""
    dear: bool = False
    """Whether the baseline takes long to measure."""
    candidates: int = 0
    challenges: int = 0
    """How many have been scored, and how many of those were measured in pairs."""
    limited: Mapping[str, float] = attrs.field(factory=dict)
    """The baseline's standard deviation in each metric that a constraint limits."""

    @classmethod
    def of(cls, node_id: int | None, values: Sequence[float], noisy: bool) -> Self:
        return cls(
            noisy=noisy,
            spread=spread_of(values),
            leader=node_id,
            anchor=median(values),
            recent=tuple(values[-RECENT:]),
        )

    @property
    def level(self) -> float:
        return mean(self.recent)

    def spread_in(self, values: Sequence[float]) -> float:
        """That of a commit with these readings: the leader's, unless they show another."""
        if len(values) < 2:
            return self.spread
        own = spread_of(values)
        if len(values) > 2 and not self.spread / _QUIETER <= own <= self.spread * CLEAR:
            return own or self.spread / _QUIETER
        return pooled(self.spread, own, len(values) - 1)

    def with_spread(self, spread: float) -> Self:
        """Of another leader, whose pairs are as much quieter or noisier as it is itself."""
        share = spread / self.spread if self.spread else 1.0
        return attrs.evolve(self, spread=spread, paired=self.paired and self.paired * share)

    def seeing(self, value: float) -> Self:
        """After a measurement of the leader. One that is far off says that the machine changed."""
        steady = self.recent and abs(value - self.level) <= CLEAR * self.spread
        return attrs.evolve(self, recent=(*self.recent, value)[-RECENT if steady else -1 :], age=0)

    def on_scale(self, value: float, beside: Sequence[float]) -> float:
        """What `value` would have been at the start, if the leader measures so beside it."""
        level = mean(beside)
        if abs(level - self.anchor) <= _MOVED * self.spread * math.sqrt(1 / len(beside) + 1 / 3):
            return value
        positive = min(value, level, self.anchor) > 5 * self.spread
        scaled = value * (self.anchor / level) if positive else value + (self.anchor - level)
        return scaled if math.isfinite(scaled) else value
