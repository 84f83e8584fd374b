"""Chooses the next point: random steps from the parent, screened by a model of past scores.

A point is a tuple of numbers, one for each tunable, with a choice as its index.
"""

import bisect
import itertools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from random import Random

from kapso_agent_tune.markers import Tunable

Point = tuple[float, ...]

WIDEST_STEP = 0.5
_FINEST_STEP = 1e-4
_CANDIDATES = 32
_NEIGHBOURS = 24
_MOVED_AT_ONCE = 4
_LONG_JUMPS = 0.1


def adapt(step: float, gain: float) -> float:
    """The step size to follow one that gained or lost. It starts afresh once it has run out."""
    # A tie means a plateau, which only a longer step leaves.
    step *= 1.25 if gain > 0 else 1.4 if gain == 0 else 0.84
    return WIDEST_STEP if step < _FINEST_STEP else min(step, WIDEST_STEP)


def _scale(tunable: Tunable, value: float) -> float:
    return math.log(value) if tunable.log else value


def _width(tunable: Tunable) -> float:
    return _scale(tunable, tunable.high) - _scale(tunable, tunable.low)


def _move(tunable: Tunable, value: float, step: float, random: Random) -> float:
    if tunable.choices:
        return (value + random.randrange(1, len(tunable.choices))) % len(tunable.choices)
    reach = step * _width(tunable)
    low, high = _scale(tunable, tunable.low), _scale(tunable, tunable.high)
    shift = random.gauss(0, reach)
    moved = min(max(_scale(tunable, value) + shift, low), high)
    if tunable.log:
        moved = math.exp(moved)
        reach *= moved
    if tunable.integer:
        moved = round(moved) if round(moved) != value else value + (1 if shift > 0 else -1)
    elif reach > 0:  # no more digits than the step can tell apart
        moved = round(moved, 2 - math.floor(math.log10(reach)))
    return min(max(moved, tunable.low), tunable.high)


def _neighbour(tunables: Sequence[Tunable], start: Point, step: float, random: Random) -> Point:
    point = list(start)
    count = random.randint(1, min(len(point), max(_MOVED_AT_ONCE, len(point) // 4)))
    for order, index in enumerate(random.sample(range(len(point)), count)):
        tunable = tunables[index]
        # A choice or a small integer has no small step, so it seldom moves along with others.
        coarse = tunable.choices or (tunable.integer and step * (tunable.high - tunable.low) < 0.5)
        if not (coarse and order and random.random() > step):
            point[index] = _move(tunable, point[index], step, random)
    return tuple(point)


class _Model:
    """A Gaussian process over the ranks of nearby scores, so their scale does not matter."""

    def __init__(self, tunables: Sequence[Tunable], start: Point, known: Mapping[Point, float]):
        self.tunables = tunables
        centre = self._embed(start)
        near = sorted(known, key=lambda point: math.dist(self._embed(point), centre))[:_NEIGHBOURS]
        self.places = [self._embed(point) for point in near]
        distances = [math.dist(place, centre) for place in self.places]
        self.length = 2 * distances[len(distances) // 2] or 1.0
        self.factor: list[list[float]] = []  # Cholesky's, of the covariance with some noise
        for place in self.places:
            row = self._solve(self._covariance(place))
            self.factor.append([*row, math.sqrt(max(1.01 - _dot(row, row), 0.01))])
        order = sorted(known[point] for point in near)
        ranks = [
            (bisect.bisect_left(order, known[point]) + bisect.bisect(order, known[point]))
            / len(order)
            for point in near
        ]
        self.weights = self._solve([1.7 * (rank - 1) for rank in ranks])  # mean 0, deviation 1

    def _embed(self, point: Point) -> list[float]:
        place: list[float] = []
        for tunable, value in zip(self.tunables, point, strict=True):
            if tunable.choices:
                place += [0.3 * (value == index) for index in range(len(tunable.choices))]
            else:
                place.append(_scale(tunable, value) / (_width(tunable) or 1))
        return place

    def _covariance(self, place: list[float]) -> list[float]:
        gaps = (math.dist(place, other) * 3**0.5 / self.length for other in self.places)
        return [(1 + gap) * math.exp(-gap) for gap in gaps]

    def _solve(self, vector: list[float]) -> list[float]:
        solved: list[float] = []
        for row, value in zip(self.factor, vector, strict=False):
            solved.append((value - _dot(row, solved)) / row[-1])
        return solved

    def promise(self, point: Point) -> float:
        """The expected rank, with a bonus for being unknown."""
        row = self._solve(self._covariance(self._embed(point)))
        return _dot(row, self.weights) + math.sqrt(max(1 - _dot(row, row), 0))


def _dot(left: Sequence[float], right: Sequence[float]) -> float:
    return float(sum(map(operator.mul, left, right)))


def _any_untried(tunables: Sequence[Tunable], tried: Collection[Point]) -> Point | None:
    enough = len(tried) + 1
    axes = [
        range(len(t.choices))
        if t.choices
        else range(int(t.low), int(t.high) + 1)[:enough]
        if t.integer
        else (t.low, t.high)
        for t in tunables
    ]
    return next((point for point in itertools.product(*axes) if point not in tried), None)


def next_point(
    tunables: Sequence[Tunable],
    start: Point,
    step: float,
    known: Mapping[Point, float],
    tried: Collection[Point],
    random: Random,
) -> Point | None:
    """A point near `start` that is not in `tried`, or None if there is none anywhere.

    `known` has utilities, with minus infinity for a failure. `step` is a share of each range.
    """
    if random.random() < _LONG_JUMPS:  # the way out of a local optimum
        step = WIDEST_STEP
    for _ in range(8):
        drawn = [_neighbour(tunables, start, step, random) for _ in range(_CANDIDATES)]
        if fresh := [point for point in drawn if point not in tried]:
            if len(known) < 2:
                return fresh[0]
            return max(fresh, key=_Model(tunables, start, known).promise)
        step = min(4 * step, WIDEST_STEP)
    return _any_untried(tunables, tried)
