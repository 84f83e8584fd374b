"""Chooses a gain that the leader lacks, to be merged into it."""

from collections import Counter, deque
from collections.abc import Iterator

from kapso import ProposalContext, SearchNode
from kapso_strategy_tree.selection import Selection

_GAINS_KEPT = 16
_WORTH_A_CALL = 0.1
"""The share of the leader's gain over the baseline for which an agent settles a conflict."""


class Merges:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._nodes = selection, selection.nodes
        self._gains: deque[int] = deque(maxlen=_GAINS_KEPT)
        self._credit: Counter[bool] = Counter()
        """For clean merges and for the others: it grows with gains, and shrinks with misses."""

    def observe(self, node: SearchNode, closed: bool) -> None:
        merit = self._selection.merit_of
        gained = merit(node.node_id) > merit(node.parent_node_id)
        for other in set(node.merged_from) & set(self._gains):
            self._gains.remove(other)
        if node.merged_from:
            self._credit[node.data.get("move") != "resolve"] += 1 if gained else -1
        if gained and node.duplicate_of is None and not closed:
            self._gains.append(node.node_id)

    def choose(self, context: ProposalContext) -> tuple[str, SearchNode, int] | None:
        """The move, the leader, and the node to merge into it."""
        if (leader := self._selection.leader) is None:
            return None
        running = [each for each in context.in_flight.values() if each.merge]
        taken = {other for each in running for other in each.merge}
        offers = sorted(self._offers(leader, taken), reverse=True)
        # One of each kind at a time, so that the next starts from its result.
        busy = {each.data.get("move") for each in running}
        clean = "merge" not in busy and self._credit[True] + len(self._nodes) / 8 > -3
        paid = "resolve" not in busy and self._credit[False] + len(self._nodes) / 30 > -1
        paid = paid and context.reads_prompts and context.can_pay
        lead = self._selection.merit_of(leader) - self._selection.merit_of(None)
        conflicting = []
        for worth, other in offers if clean or paid else ():
            if not context.merges_cleanly(leader, other):
                conflicting += [other] * (worth >= _WORTH_A_CALL * lead)
            elif clean:
                return "merge", self._nodes[leader], other
        return ("resolve", self._nodes[leader], conflicting[0]) if paid and conflicting else None

    def _offers(self, leader: int, taken: set[int]) -> Iterator[tuple[float, int]]:
        """The gains beside the leader's line, each with its lead over where they parted."""
        held, merit = self._line(leader, min(self._gains, default=leader)), self._selection.merit_of
        if beside := [other for other in self._gains if other not in held | taken]:
            held = self._line(leader, 0)
        for other in beside:
            line = self._line(other, 0, held)
            fork = max(line & held, default=None)
            if fork != leader and merit(other) > merit(fork):
                yield merit(other) - merit(fork), other

    def _line(self, node_id: int, lowest: int, ends: set[int] | None = None) -> set[int]:
        """A node and its ancestors, down to the id `lowest` or to one of `ends`."""
        found, waiting = set[int](), list[int | None]([node_id])
        while waiting:
            if (last := waiting.pop()) is not None and last >= lowest and last not in found:
                found.add(last)
                if (node := self._nodes.get(last)) and last not in (ends or ()):
                    waiting += [node.parent_node_id, *node.merged_from]
                    waiting += [node.duplicate_of] if isinstance(node.duplicate_of, int) else []
        return found
