"""Lays the lineage out with one row for each node."""

from collections import defaultdict
from collections.abc import Sequence

import attrs

import kapso

ROW, LANE = 28, 16
"""Pixels."""


@attrs.frozen
class Row:
    node: kapso.SearchNode | None
    """None for the baseline."""
    lane: int
    edge: str
    """SVG path data for the line from the parent's row."""


def rows(nodes: Sequence[kapso.SearchNode]) -> list[Row]:
    """The baseline and then `nodes`, which come by id, with each below its parent.

    A node's largest branch comes last and stays in its lane, so there are at most log2(n) lanes
    and no two lines cross.
    """
    children: dict[int | None, list[kapso.SearchNode]] = defaultdict(list)
    descendants: dict[int | None, int] = defaultdict(int)
    for each in reversed(nodes):
        children[each.parent_node_id].append(each)
        descendants[each.parent_node_id] += descendants[each.node_id] + 1
    laid: list[Row] = []
    waiting: list[tuple[kapso.SearchNode | None, int, str]] = [(None, 0, "")]
    while waiting:
        node, lane, start = waiting.pop()
        x, y = (lane + 1) * LANE, len(laid) * ROW + ROW // 2
        laid.append(Row(node, lane, start and f"{start}V{y}H{x}"))
        if below := children[node.node_id if node else None]:
            largest = max(below, key=lambda child: descendants[child.node_id])
            waiting.append((largest, lane, f"M{x} {y}"))
            waiting += [(child, lane + 1, f"M{x} {y}") for child in below if child is not largest]
    return laid
