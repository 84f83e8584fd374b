"""Chooses the next move. Here scores are only ever compared, so their scale does not matter."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from random import Random
from typing import Literal

from kapso import Objective, SearchNode

Move = Literal["draft", "refine", "scout", "follow_up"]

_FRONTIER = 16
_RECENT = 30
_MENDABLE = ("check_failed", "eval_failed", "timeout", "infeasible", "output_changed")


class Selection:
    """Holds the few nodes that can still become parents, so no choice scans the history.

    None stands for the baseline throughout.
    """

    def __init__(self, objective: Objective, drafts: int, patience: int, follow_up_depth: int):
        self.objective = objective
        self.nodes: dict[int, SearchNode] = {}
        self.children: dict[int | None, list[SearchNode]] = defaultdict(list)
        self._drafts, self._patience, self._follow_up_depth = drafts, patience, follow_up_depth
        self._merits: dict[int | None, float] = {None: self._merit(objective.baseline_score)}
        self._record = self._merits[None]
        self._records = self._stall = 0
        self._frontier: list[int | None] = [] if objective.baseline_score is None else [None]
        self._recent: deque[int] = deque(maxlen=_RECENT)
        self._scout: int | None = None
        self._broken: deque[int | None] = deque(maxlen=3)
        self._failures_in_line: dict[int | None, int] = {}
        self._results: Counter[tuple[bool, bool]] = Counter()

    @property
    def leader(self) -> int | None:
        return self._frontier[0] if self._frontier else None

    def merit_of(self, node_id: int | None) -> float:
        """More is better, and a node that is not eligible has the least."""
        return self._merits.get(node_id, -math.inf)

    def alive(self) -> set[int]:
        """The nodes that are not pruned."""
        held = (*self._frontier, *self._recent, *self._broken, self._scout)
        return {node_id for node_id in held if node_id is not None}

    def lacks_drafts(self, in_flight: Sequence[int | None]) -> bool:
        return len(self.children.get(None, ())) + in_flight.count(None) < self._drafts

    def choose(self, random: Random, in_flight: Sequence[int | None]) -> tuple[Move, int | None]:
        """The move and its parent, given the parents of the candidates in flight."""
        running = Counter(in_flight)

        def tries(node_id: int | None) -> int:
            return len(self.children.get(node_id, ())) + running[node_id]

        if self.lacks_drafts(in_flight):
            return "draft", None
        broken = [node_id for node_id in self._broken if not tries(node_id)]
        if broken and self._chance(random, follow_up=True) > self._chance(random, follow_up=False):
            return "follow_up", broken[-1]
        # A search that has gained often has earned more patience, up to four times as much.
        patience = min(max(self._patience, self._records * 2 / 3), 4 * self._patience)
        if self._stall >= 2.5 * patience and random.random() < 0.5:
            if self._scout is not None and tries(self._scout) < self._patience:
                return "scout", self._scout
            # The lowest score is the best sign we have that a node took another approach.
            untried = [node_id for node_id in self._recent if not tries(node_id)]
            if untried and random.random() < 2 / 3:
                return "scout", min(untried, key=self._merits.__getitem__)
            return "scout", None
        parent = self.leader
        if self._frontier and tries(parent) >= patience:
            # A node's share of the children falls with the square root of its rank.
            loads = [(4 + tries(each)) * rank**0.5 for rank, each in enumerate(self._frontier, 1)]
            parent = self._frontier[loads.index(min(loads))]
        return ("draft" if parent is None else "refine"), parent

    def observe(self, node: SearchNode, closed: bool) -> None:
        """Learn from a node. One that is `closed` never becomes a parent."""
        self.nodes[node.node_id] = node
        if node.outcome == "unmeasured":
            return
        parent = node.parent_node_id
        self.children[parent].append(node)
        self._results[parent in self._failures_in_line, node.eligible] += 1
        if parent in self._broken:
            self._broken.remove(parent)
        if parent in self._frontier and len(self.children[parent]) >= 8 * self._patience:
            self._frontier.remove(parent)
        merit = self._merits[node.node_id] = self._merit(node.merit if node.eligible else None)
        if node.data.get("move") == "scout":
            self._follow_scout(node)
        if node.eligible and not closed:
            self._rank(node.node_id, merit)
        elif (node.outcome in _MENDABLE or node.must_fix) and not (closed or node.rejected_by_user):
            depth = self._failures_in_line[node.node_id] = self._failures_in_line.get(parent, 0) + 1
            if depth <= self._follow_up_depth:
                self._broken.append(node.node_id)

    def _rank(self, node_id: int, merit: float) -> None:
        self._stall += 1
        if merit > self._record:
            self._record, self._stall, self._scout = merit, 0, None
            self._records += 1
            self._broken.clear()
        self._recent.append(node_id)
        # Ahead of its equals, so that the search drifts across a plateau.
        self._frontier.insert(0, node_id)
        self._frontier.sort(key=self._merits.__getitem__, reverse=True)
        del self._frontier[_FRONTIER:]

    def _follow_scout(self, node: SearchNode) -> None:
        """A scout climbs on its own, however far it is behind, for as long as it gains."""
        parent, scout = node.parent_node_id, self._scout
        if scout in (None, parent) or len(self.children[scout]) >= self._patience:
            if node.eligible and (
                parent is None or self._merits[node.node_id] > self._merits.get(parent, -math.inf)
            ):
                self._scout = node.node_id
            elif parent in self._recent:
                self._scout = parent

    def _chance(self, random: Random, follow_up: bool) -> float:
        """A Thompson sample of how often this kind of move ends with a score."""
        scored, failed = self._results[follow_up, True], self._results[follow_up, False]
        return random.betavariate(1 + scored, 1 + failed)

    def _merit(self, score: float | None) -> float:
        return -math.inf if score is None else self.objective.utility(score)
