"""Decides whether leaving parts out loses anything, for an exact score and for a noisy one."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import attrs

from kapso_command_apply.keeping import smallest
from kapso_command_apply.search import Map, Search, Some, union

Merits = tuple[float, ...]
"""The score and then the `trade_off` metrics, each with its sign set so that more is better."""

SMALL_LOSS = 0.05
"""The share of the gain that trimming may cost under noise."""
_CALIBRATION_PAIRS, _WORTH_PAIRS = 12, 4
FEWEST_PAIRS, _MOST_PAIRS = 3, 24
"""For one try of the search."""
_LOOKS = (6, 12, 24, 40, 64)
_ONE_SIDED_95 = 1.67
_UNCLEAR = "Nothing was dropped: the noise hides whether the changes of least worth are needed."


class Meter(Protocol):
    """Measures the code that has only these parts. None stands for any failure."""

    def admit(self, kept: Some) -> Merits | None: ...

    def measure(self, kept: Some, seed: int, again: bool) -> Merits | None:
        """Gives the same for the same arguments, so `again` asks for a second measurement."""


@attrs.frozen
class Found:
    changes: list[tuple[Some, float | None]]
    """Those that stay, each with its worth. None if the rest fails without it, or if unmeasured."""
    note: str = ""
    loss_bound: float | None = None
    """The most that the score has lost; under noise, at 95%."""


@attrs.frozen
class _Exact:
    meter: Meter

    def works(self, kept: Some) -> bool:
        return self.meter.admit(kept) is not None

    def holds(self, kept: Some, current: Some) -> bool:
        new, old = self.meter.admit(kept), self.meter.admit(current)
        return bool(new and old and all(a >= b for a, b in zip(new, old, strict=True)))


class _Loss(NamedTuple):
    mean: float
    spread: float
    """The standard deviation of one pair's."""


@attrs.frozen
class _Pairs:
    meter: Meter
    map: Map

    def losses(self, kept: Some, other: Some, count: int, purpose: str) -> list[_Loss] | None:
        """For each merit, what `kept` lacks. A pair shares a seed, and its order alternates."""

        def pair(number: int) -> list[float] | None:
            name = f"{purpose} {sorted(kept)} {sorted(other)} {number}"
            seed, sides = random.Random(name).randrange(2**31), [(kept, False), (other, True)]
            order = -1 if number.bit_count() % 2 else 1
            new, old = [self.meter.measure(s, seed, again) for s, again in sides[::order]][::order]
            return [b - a for a, b in zip(new, old, strict=True)] if new and old else None

        pairs = self.map(pair, range(count))
        if None in pairs or not all(abs(loss) < 1e150 for losses in pairs for loss in losses):
            return None
        columns = zip(*pairs, strict=True)
        return [_Loss(statistics.fmean(c), statistics.stdev(c) if c[1:] else 0.0) for c in columns]


@attrs.frozen
class _Screen:
    """A few pairs, which only propose. All are against the whole, so that losses cannot add up."""

    pairs: _Pairs
    whole: Some
    settled: Some
    """What an earlier search found to be clearly worth something."""
    spreads: Sequence[float]
    bar: float
    """The loss up to which a try passes."""
    count: int
    """The most pairs for a try. It takes fewer once it is clearly on one side of the bar."""

    def works(self, kept: Some) -> bool:
        return self.pairs.meter.admit(kept) is not None

    def holds(self, kept: Some, current: Some) -> bool:
        if not (self.settled <= kept and self.works(kept)):
            return False
        for count in range(1 if self.spreads[0] else self.count, self.count + 1):
            if not (losses := self.pairs.losses(kept, self.whole, count, "screen")):
                return False
            errors = [spread / math.sqrt(count) for spread in self.spreads]
            if any(loss.mean > 3 * e for loss, e in zip(losses[1:], errors[1:], strict=True)):
                return False
            if not -2 * errors[0] < (excess := losses[0].mean - self.bar) < 2.5 * errors[0]:
                break
        return excess <= 0


@attrs.frozen
class Trimmer:
    meter: Meter
    hunks: Sequence[Some]
    links: Sequence[Some]
    workers: int = 1
    map: Map = lambda function, items: [function(item) for item in items]
    tell: Callable[[str], object] = lambda text: None
    foresee: Callable[[int], object] = lambda pairs: None
    """Is told, before each search under noise, the most pairs that a try will take."""

    def exact(self) -> Found:
        changes = Search(_Exact(self.meter), self.hunks, self.links, self.workers, self.map).run()
        with_all = self.meter.admit(kept := union(changes))
        without = (self.meter.admit(kept - change) for change in changes)
        worths = (with_all[0] - merits[0] if merits and with_all else None for merits in without)
        return Found(list(zip(changes, worths, strict=True)))

    def keeping(
        self, found: Found, size: Callable[[Some], int], allowed: float, noisy: bool
    ) -> Found:
        """Fewer lines still, for a loss against the whole node of at most `allowed`."""
        whole, pairs = union(self.hunks), _Pairs(self.meter, self.map)

        def loss(kept: Some) -> float:
            new, old = self.meter.admit(kept), self.meter.admit(whole)
            if not (new and old):
                return math.inf
            if noisy:
                bound = _loss_bound(pairs, kept, whole, allowed, "keep", allowed)
                return math.inf if bound is None else bound
            others_hold = all(a >= b for a, b in zip(new[1:], old[1:], strict=True))
            return max(0.0, old[0] - new[0]) if others_hold else math.inf

        worths = found.changes
        if noisy and all(worth is None for _, worth in worths):
            worths = self._ranked(pairs, [change for change, _ in worths], None).changes
        kept = smallest(worths, size, allowed, lambda some: loss(some) <= allowed)
        if kept == union(change for change, _ in worths):
            return found
        if noisy:
            return self._ranked(pairs, [c & kept for c, _ in worths if c & kept], loss(kept))
        found = attrs.evolve(self, hunks=[h & kept for h in self.hunks if h & kept]).exact()
        return attrs.evolve(found, loss_bound=loss(union(c for c, _ in found.changes)) or None)

    def noisy(self, score: float, gain: float, allowed: float = math.inf) -> Found:
        """Search with few pairs, then test the result with fresh ones; in doubt, search again."""
        whole, pairs = union(self.hunks), _Pairs(self.meter, self.map)
        self.tell("Measuring the noise.")
        if not (noise := pairs.losses(whole, whole, _CALIBRATION_PAIRS, "noise")):
            return self._untouched("the node failed when it was measured again")
        spreads = [math.hypot(*loss) for loss in noise]
        # After a tenfold speed-up, a twentieth of the gain is half of the time that is left.
        small = min(SMALL_LOSS * abs(gain), allowed / 2, max(SMALL_LOSS * abs(score), spreads[0]))
        if _ONE_SIDED_95 * spreads[0] / math.sqrt(_LOOKS[-1]) > 2 * small:
            return self._untouched("the score is too noisy to show that little would be lost")
        wanted = max(FEWEST_PAIRS, math.ceil(3 * (spreads[0] / small) ** 2) if small else 0)
        rounds = [(min(wanted, _MOST_PAIRS // 2), 1.7), (min(3 * wanted, _MOST_PAIRS), 1.3)]
        changes: list[Some] = []
        found = self._untouched("no smaller diff could be shown to lose little")
        for count, errors in rounds[: 1 if wanted > 3 * _MOST_PAIRS else 2]:
            self.foresee(count)
            bar = max(small / 4, errors * spreads[0] / math.sqrt(count)) if spreads[0] else 0.0
            worths = self._ranked(pairs, changes, None).changes if changes else []
            settled = union(change for change, worth in worths if (worth or 0) > spreads[0])
            screen = _Screen(pairs, whole, settled, spreads, bar, count)
            changes = Search(screen, self.hunks, self.links, self.workers, self.map).run()
            if (kept := union(changes)) == whole:
                found = self._ranked(pairs, changes, None)
                if all(worth is None or worth > spreads[0] for _, worth in found.changes):
                    break
                found = attrs.evolve(found, note=_UNCLEAR)
                continue
            self.tell("Testing what is left against the whole node, in fresh pairs.")
            if (bound := _loss_bound(pairs, kept, whole, small, f"test {count}")) is not None:
                return self._ranked(pairs, changes, bound)
            self.tell("That may have lost too much.")
        return found

    def _untouched(self, reason: str) -> Found:
        return Found([(hunk, None) for hunk in self.hunks], f"Nothing was dropped: {reason}.")

    def _ranked(self, pairs: _Pairs, changes: list[Some], bound: float | None) -> Found:
        self.tell("Measuring what each change is worth.")
        kept, worths = union(changes), []
        for change in changes:
            works = self.meter.admit(kept - change)
            losses = works and pairs.losses(kept - change, kept, _WORTH_PAIRS, "worth")
            worths.append(losses[0].mean if losses else None)
        return Found(list(zip(changes, worths, strict=True)), loss_bound=bound)


def _loss_bound(
    pairs: _Pairs,
    kept: Some,
    whole: Some,
    small: float,
    purpose: str,
    hopeless: float | None = None,
) -> float | None:
    """The most that `kept` has lost, if fresh pairs show that to be little."""
    for count in _LOOKS:
        if not (losses := pairs.losses(kept, whole, count, purpose)):
            return None
        root, (loss, spread) = math.sqrt(count), losses[0]
        margin = (2 + 5 / count) * spread / root  # wide enough for five looks at few pairs
        too_much = loss - margin > (hopeless or small / 2)
        if too_much or any(o.mean > 4 * o.spread / root for o in losses[1:]):
            return None
        if loss + margin <= small:
            return max(0.0, loss + margin)
    bound = loss + _ONE_SIDED_95 * spread / root
    return max(0.0, bound) if loss <= small / 2 and bound <= 2 * small else None
