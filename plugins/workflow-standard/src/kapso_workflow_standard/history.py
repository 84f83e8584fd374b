"""What a prompt tells of earlier nodes. It stays bounded however many there are."""

import functools
import itertools
import math
from collections import defaultdict

from kapso import Assessment, Brief, Objective, SearchNode, printable

RECENT_NODES = 8
_OLDER_NODES, _OLDEST_NODES, _OLDER_CHARACTERS = 80, 40, 8000
_RIVALS, _RIVALS_AMONG = 2, 500


def number(value: float) -> str:
    return f"{value:.12g}"


def one_line(text: str, limit: int) -> str:
    return " ".join(printable(text[: 2 * limit]).split())[:limit]


def trend(objective: Objective, own: SearchNode | Assessment, parent: SearchNode | None) -> str:
    """The judge's finding on a score beside its parent's, which the readings may not show."""
    read, ranked = (parent.score, parent.merit) if parent else [objective.baseline_score] * 2
    if own.merit == ranked:
        exact = own.score == read and own.adjusted_score is None
        return "the same as" if exact else "not shown by paired measurements to be better than"
    better = objective.beats(own.merit, ranked)
    agrees = own.score != read and better == objective.beats(own.score, read)
    remark = "" if agrees else ", once noise and drift are allowed for,"
    return f"{'better' if better else 'worse'}{remark} than"


class History:
    def __init__(self, brief: Brief) -> None:
        self._brief, self._objective = brief, brief.objective
        self.by_id = {node.node_id: node for node in brief.history}

    def parent_of(self, node: SearchNode) -> SearchNode | None:
        return None if node.parent_node_id is None else self.by_id.get(node.parent_node_id)

    def _before(self, node: SearchNode) -> float | None:
        parent = self.parent_of(node)
        return parent.score if parent else self._objective.baseline_score

    @functools.cached_property
    def _held(self) -> set[int]:
        """The parent and its ancestors."""
        waiting, held = [self._brief.proposal.parent.node_id], set[int]()
        while waiting:
            if (last := waiting.pop()) is not None and last not in held and last in self.by_id:
                held.add(last)
                waiting += [self.by_id[last].parent_node_id, *self.by_id[last].merged_from]
        return held

    def result(self, node: SearchNode) -> str:
        """A node's score beside its parent's, or why it has none."""
        if node.score is None:
            text = str(node.outcome)
        elif (before := self._before(node)) is None:
            text = number(node.score)
        else:
            compared = trend(self._objective, node, self.parent_of(node))
            text = f"{number(node.score)}, {compared} its parent's {number(before)}"
        return text + self._marks(node)

    def _marks(self, node: SearchNode) -> str:
        marks = {
            "invalid": not node.evaluation_valid and node.score is not None,
            f"must fix: {one_line(node.must_fix, 200)}": bool(node.must_fix),
            "rejected by the user": node.rejected_by_user,
            "your code descends from it": node.node_id in self._held,
        }
        return "".join(f" ({mark})" for mark, applies in marks.items() if applies)

    @functools.cached_property
    def recent(self) -> list[SearchNode]:
        """The last nodes, and the parent's last children."""
        history, parent = self._brief.history, self._brief.proposal.parent.node_id
        siblings = [node for node in history if node.parent_node_id == parent][-RECENT_NODES:]
        nodes = {node.node_id: node for node in (*siblings, *history[-RECENT_NODES:])}
        return [nodes[node_id] for node_id in sorted(nodes)]

    def lessons(self) -> list[str]:
        """For each kind of result, a list of the older nodes and of a sample of the oldest."""
        shown = {node.node_id for node in self.recent}
        older = [n for n in self._brief.history if n.node_id not in shown and not n.merged_from]
        oldest = older[:-_OLDER_NODES]
        older = oldest[:: math.ceil(len(oldest) / _OLDEST_NODES) or 1] + older[-_OLDER_NODES:]
        limit = min(200, _OLDER_CHARACTERS // (len(older) or 1))
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for node in older:
            if words := one_line(node.lesson or node.summary or node.idea or node.error, limit):
                result: str = node.outcome
                if node.score is not None and self._before(node) is not None:
                    result = f"{trend(self._objective, node, self.parent_of(node))} its parent"
                line = f"\n  - Node {node.node_id}: {words}"
                groups[result + self._marks(node)].setdefault(words, line)
        return [f"{result}:{''.join(lines.values())}" for result, lines in groups.items()]

    def rivals(self) -> list[SearchNode]:
        """The best of the last nodes whose changes the candidate lacks, those that gained first.

        A candidate that starts from the baseline is to be independent, and gets none.
        """
        brief, objective = self._brief, self._objective
        if brief.parent is None or brief.proposal.merge:
            return []
        last = brief.history[-_RIVALS_AMONG:]
        merged = {other for node in last for other in node.merged_from}
        merged.update(other for each in brief.in_flight.values() for other in each.merge)
        known = self._held | merged | {node.node_id for node in brief.inspirations}
        others = objective.ranked(
            node
            for node in last
            if node.node_id not in known and node.duplicate_of is None and not node.merged_from
        )

        def gains(node: SearchNode) -> bool:
            parent = self.parent_of(node)
            return objective.beats(node.merit, parent.merit if parent else objective.baseline_score)

        gained = filter(gains, others)
        return [*itertools.islice(gained, _RIVALS)] or others[:1]

    def last_sibling(self) -> SearchNode | None:
        """The last node, if it started from the same code."""
        last = self._brief.history[-1] if self._brief.history else None
        return last if last and last.parent_node_id == self._brief.proposal.parent.node_id else None

    def _last_beside(self) -> SearchNode | None:
        """The last edit of another worker that the parent lacks, though it has what that had."""
        brief = self._brief
        for node in reversed(brief.history[-brief.settings.workers :] if brief.in_flight else ()):
            lacks = node.node_id not in self._held and not node.merged_from
            if lacks and node.parent_node_id in (None, *self._held):
                return node
        return None

    def feedback(self) -> str:
        """The feedback on the last attempt, unless that is the parent or is about other code."""
        brief = self._brief
        if beside := self._last_beside():
            return beside.feedback
        is_own = any(node.feedback == brief.feedback for node in brief.history[-1:])
        return "" if is_own and not self.last_sibling() else brief.feedback or ""

    def spare_ideas(self) -> list[str]:
        """What a recent ideation left over, and no candidate has been given."""
        nodes = self._brief.history[-RECENT_NODES:]
        taken = [each.idea for each in (self._brief.proposal, *self._brief.in_flight.values())]
        taken += [idea for node in nodes for idea in (node.idea, node.data.get("idea"))]
        spare = next((node.spare_ideas for node in reversed(nodes) if node.spare_ideas), ())
        return [idea for idea in spare if idea not in taken]
