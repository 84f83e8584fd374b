"""Decides whether leaving parts out loses anything, for an exact score and for a noisy one."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import attrs

from kapso.judging import Comparison
from kapso_command_apply.keeping import smallest
from kapso_command_apply.search import Map, Search, Some, union

Merits = tuple[float, ...]
"""The score and then the `trade_off` metrics, each with its sign set so that more is better."""

SMALL_LOSS = 0.05
"""The share of the gain that trimming may cost under noise."""
_CALIBRATION_PAIRS, _WORTH_PAIRS, _TEST_PAIRS = 12, 4, 64
FEWEST_PAIRS, _MOST_PAIRS = 3, 24
"""For one try of the search."""
_SCREEN, _TEST, _TRADE_OFF = 0.975, 0.9, 0.997
"""The confidence of each comparison. That of the test leaves 5% on the side of a loss."""
_MOST_NOISE = 8
"""The spread of a pair, in tolerable losses, beyond which the test's pairs can show nothing."""
_UNCLEAR = "Nothing was dropped: the noise hides whether the changes of least worth are needed."


class Meter(Protocol):
    """Measures the code that has only these parts. None stands for any failure."""

    def admit(self, kept: Some) -> Merits | None: ...

    def compare(self, old: Some, new: Some, purpose: str, merit: int, **fields: Any) -> Comparison:
        """The judge's, in the merit of this number. One purpose's pairs are measured once."""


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


def _others_hold(
    meter: Meter, whole: Some, kept: Some, purpose: str, count: int, spreads: Sequence[float]
) -> bool:
    """Whether the pairs that were measured for the score show no loss in a `trade_off` metric."""
    found = (
        meter.compare(whole, kept, purpose, n, most=count, spread=spread, confidence=_TRADE_OFF)
        for n, spread in enumerate(spreads)
        if n
    )
    return all(not each.error and each.interval[1] >= 0 for each in found)


@attrs.frozen
class _Screen:
    """A few pairs, which only propose. All are against the whole, so that losses cannot add up."""

    meter: Meter
    whole: Some
    settled: Some
    """What an earlier search found to be clearly worth something."""
    spreads: Sequence[float]
    bar: float
    """The loss up to which a try passes."""
    count: int
    """The most pairs for a try. It takes fewer once it is clearly on one side of the bar."""

    def works(self, kept: Some) -> bool:
        return self.meter.admit(kept) is not None

    def holds(self, kept: Some, current: Some) -> bool:
        if not (self.settled <= kept and self.works(kept)):
            return False
        fields: dict[str, Any] = {"bar": -self.bar, "spread": self.spreads[0]}
        fields = fields if self.spreads[0] else {}
        sides = self.whole, kept, "screen"
        found = self.meter.compare(*sides, 0, most=self.count, confidence=_SCREEN, **fields)
        if found.error or found.gain < -self.bar:
            return False
        return _others_hold(self.meter, *sides, len(found.pairs), self.spreads)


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
        whole = union(self.hunks)

        def loss(kept: Some) -> float:
            new, old = self.meter.admit(kept), self.meter.admit(whole)
            if not (new and old):
                return math.inf
            if noisy:
                bound = self._loss_bound(kept, allowed, "keep")
                return math.inf if bound is None else bound
            others_hold = all(a >= b for a, b in zip(new[1:], old[1:], strict=True))
            return max(0.0, old[0] - new[0]) if others_hold else math.inf

        worths = found.changes
        if noisy and all(worth is None for _, worth in worths):
            worths = self._ranked([change for change, _ in worths], None).changes
        kept = smallest(worths, size, allowed, lambda some: loss(some) <= allowed)
        if kept == union(change for change, _ in worths):
            return found
        if noisy:
            return self._ranked([c & kept for c, _ in worths if c & kept], loss(kept))
        found = attrs.evolve(self, hunks=[h & kept for h in self.hunks if h & kept]).exact()
        return attrs.evolve(found, loss_bound=loss(union(c for c, _ in found.changes)) or None)

    def noisy(self, score: float, gain: float, allowed: float = math.inf) -> Found:
        """Search with few pairs, then test the result with fresh ones; in doubt, search again."""
        self.tell("Measuring the noise.")
        if not (spreads := self._spreads()):
            return self._untouched("the node failed when it was measured again")
        # After a tenfold speed-up, a twentieth of the gain is half of the time that is left.
        small = min(SMALL_LOSS * abs(gain), allowed / 2, max(SMALL_LOSS * abs(score), spreads[0]))
        if spreads[0] > _MOST_NOISE * small:
            return self._untouched("the score is too noisy to show that little would be lost")
        wanted = max(FEWEST_PAIRS, math.ceil(3 * (spreads[0] / small) ** 2) if small else 0)
        rounds = [(min(wanted, _MOST_PAIRS // 2), 1.7), (min(3 * wanted, _MOST_PAIRS), 1.3)]
        whole, changes = union(self.hunks), list[Some]()
        found = self._untouched("no smaller diff could be shown to lose little")
        for count, errors in rounds[: 1 if wanted > 3 * _MOST_PAIRS else 2]:
            self.foresee(count)
            bar = max(small / 4, errors * spreads[0] / math.sqrt(count)) if spreads[0] else 0.0
            worths = self._ranked(changes, None).changes if changes else []
            settled = union(change for change, worth in worths if (worth or 0) > spreads[0])
            screen = _Screen(self.meter, whole, settled, spreads, bar, count)
            changes = Search(screen, self.hunks, self.links, self.workers, self.map).run()
            if (kept := union(changes)) == whole:
                found = self._ranked(changes, None)
                if all(worth is None or worth > spreads[0] for _, worth in found.changes):
                    break
                found = attrs.evolve(found, note=_UNCLEAR)
                continue
            self.tell("Testing what is left against the whole node, in fresh pairs.")
            if (bound := self._loss_bound(kept, small, f"test {count}")) is not None:
                return self._ranked(changes, bound)
            self.tell("That may have lost too much.")
        return found

    def _untouched(self, reason: str) -> Found:
        return Found([(hunk, None) for hunk in self.hunks], f"Nothing was dropped: {reason}.")

    def _spreads(self) -> list[float]:
        """Of one pair, for each merit, from the whole node against itself."""
        whole = union(self.hunks)
        found = [
            self.meter.compare(whole, whole, "noise", merit, most=_CALIBRATION_PAIRS)
            for merit in range(len(self.meter.admit(whole) or ()))
        ]
        sound = not any(each.error or each.spread > 1e150 for each in found)
        return [math.hypot(each.gain, each.spread) for each in found] if sound else []

    def _ranked(self, changes: list[Some], bound: float | None) -> Found:
        def worth(change: Some) -> float | None:
            if not self.meter.admit(rest := (kept := union(changes)) - change):
                return None
            found = self.meter.compare(rest, kept, "worth", 0, most=_WORTH_PAIRS)
            return None if found.error else found.gain

        self.tell("Measuring what each change is worth.")
        return Found(list(zip(changes, self.map(worth, changes), strict=True)), loss_bound=bound)

    def _loss_bound(self, kept: Some, small: float, purpose: str) -> float | None:
        """The most that `kept` has lost, if fresh pairs show that to be little."""
        sides = union(self.hunks), kept, purpose
        found = self.meter.compare(*sides, 0, most=_TEST_PAIRS, bar=-small, confidence=_TEST)
        loss, bound = -found.gain, max(0.0, -found.interval[0] if found.spread else -found.gain)
        if found.error or not (bound <= small or (loss <= small / 2 and bound <= 2 * small)):
            return None
        return (
            bound if _others_hold(self.meter, *sides, len(found.pairs), self._spreads()) else None
        )
