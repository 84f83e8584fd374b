"""Finds the parts of a diff that can go, by leaving them out in groups."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import attrs

Some = frozenset[int]
Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]

_HUNKS_PER_WORKER = 10
_MOST_GROUPS = 8
"""Tried at once for changes that may need each other, or one for each change if that is more."""


class Gauge(Protocol):
    """Asked from several threads, and gives the same answer to the same question."""

    def works(self, kept: Some) -> bool:
        """Whether these parts alone pass the guards, checks and constraints, and have a score."""

    def holds(self, kept: Some, current: Some) -> bool:
        """Whether they work, and are no worse than `current`."""


def union(sets: Iterable[Some]) -> Some:
    return frozenset[int]().union(*sets)


@attrs.frozen
class Search:
    gauge: Gauge
    hunks: Sequence[Some]
    links: Sequence[Some]
    """Parts that may need each other."""
    workers: int
    map: Map

    def run(self) -> list[Some]:
        """The changes that have to stay."""
        current = self._sweep_in_lanes()
        stay = [hunk for hunk in self.hunks if hunk <= current]
        statements = [frozenset([n]) for hunk in stay if len(hunk) > 1 for n in sorted(hunk)]
        tries = max(4 * len(stay), 40 - 2 * len(self.hunks) // 3)
        return self._settle(self._sweep(current, statements, tries))

    def _sweep(self, current: Some, units: Sequence[Some], tries: float = float("inf")) -> Some:
        """Leave out a group; if that does harm, halve it until one unit that must stay is found.

        The last units come first, since a use tends to follow its definition. The fewer have had
        to stay so far, the larger the groups are.
        """
        left, gone, stayed = list(reversed(units)), 0, 0
        while left and tries > 0:
            size = max(1, (gone + len(units) // 5) // (stayed + 1))
            group, harmful = left[: 1 << size.bit_length() - 1], False
            while group and tries > 0 and not (harmful and len(group) == 1):
                trial, tries = group[: len(group) // 2] if harmful else group, tries - 1
                if self.gauge.holds(current - union(trial), current):
                    current, gone = current - union(trial), gone + len(trial)
                    group, left = group[len(trial) :], left[len(trial) :]
                else:
                    group, harmful = trial, True
            if harmful:
                left, stayed = left[1:], stayed + 1
        return current

    def _sweep_in_lanes(self) -> Some:
        """Each worker sweeps a stretch of the hunks, while all others are in place."""
        hunks, current = self.hunks, union(self.hunks)
        count = max(1, min(self.workers, -(-len(hunks) // _HUNKS_PER_WORKER)))
        cuts = [len(hunks) * n // count for n in range(count + 1)]
        lanes = [hunks[a:b] for a, b in itertools.pairwise(cuts)]
        swept: list[Some] = self.map(lambda lane: self._sweep(union(hunks), lane), lanes)
        if (together := current.intersection(*swept)) in swept or self.gauge.holds(
            together, current
        ):
            return together
        for lane, kept in zip(lanes, swept, strict=True):  # such as two that do the same good
            if self.gauge.holds(current & kept, current):
                current &= kept
            else:
                current = self._sweep(current, [hunk for hunk in lane if not hunk <= kept])
        return current

    def _groups(self, changes: list[Some], needed: list[Some]) -> Iterator[Some]:
        """Changes that may only be able to go together, the likeliest first."""
        linked = [union(c for c in changes if c & link) for link in self.links]
        linked = sorted((group for group in linked if group and group not in changes), key=len)
        yield from (group for group in linked if group & union(needed))
        for group in linked:
            yield union(other for other in linked if other & group)
        yield union(needed)
        yield from (a | b for a, b in itertools.combinations(needed, 2))
        yield from linked

    def _settle(self, current: Some) -> list[Some]:
        """Try each change alone, and some together, until none can go."""
        gauge = self.gauge
        while True:
            start, changes = current, [hunk & current for hunk in self.hunks if hunk & current]
            groups, needed = [], []
            if not (free := self._free(changes, current)):
                needed = [change for change in changes if not gauge.works(current - change)]
                fresh = (g for g in self._groups(changes, needed) if g and g not in changes)
                groups = list(dict.fromkeys(fresh))[: max(_MOST_GROUPS, len(changes))]
                free = self._free(groups, current)
            for group in free:
                current = current - group if gauge.holds(current - group, current) else current
            if current == start:
                return _joined(changes, needed, [g for g in groups if gauge.works(current - g)])

    def _free(self, groups: list[Some], current: Some) -> list[Some]:
        answers = self.map(lambda group: self.gauge.holds(current - group, current), groups)
        return list(itertools.compress(groups, answers))


def _joined(changes: list[Some], needed: list[Some], groups: list[Some]) -> list[Some]:
    """A change that cannot go alone joins those that need it, unless that hides their worth."""
    for group in sorted(groups, key=len):
        inside = [change for change in changes if change & group]
        if union(inside) == group and sum(change not in needed for change in inside) <= 1:
            changes = [change for change in changes if change not in inside] + [group]
    return sorted(changes, key=min)
