"""Splits the winner's gain among the nodes that it is built on."""

from collections.abc import Sequence

import attrs

import kapso

_MOST_SHOWN = 30


@attrs.frozen
class Step:
    node: kapso.SearchNode
    gain: float
    """What it added to its parent; for a merge, what it added to the sum of its sides."""
    share: float
    aside: bool
    """Whether it reached the winner through a merge."""


def _parents(node: kapso.SearchNode) -> list[int]:
    return [each for each in (node.parent_node_id, *node.merged_from) if each is not None]


def line_of(view: kapso.CampaignView, winner: kapso.SearchNode) -> list[Step]:
    """The winner and its ancestors by id. Their gains add up to the winner's."""
    wanted, main, nodes = {winner.node_id}, {winner.node_id}, list[kapso.SearchNode]()
    for node in reversed(view.nodes):
        if node.node_id in wanted:
            nodes.insert(0, node)
            wanted.update(_parents(node))
            if node.node_id in main and node.parent_node_id is not None:
                main.add(node.parent_node_id)
    scores: dict[int | None, float | None] = {None: view.objective.baseline_score}
    held: dict[int | None, int] = {None: 0}  # a bit for each node whose changes it has
    gains: dict[int, float] = {}
    for node in nodes:
        own = held[node.node_id] = held[node.parent_node_id] | 1 << node.node_id
        expected = scores[node.parent_node_id]
        for other in node.merged_from:
            held[node.node_id] |= held.get(other, 0)
        if expected is not None and (brought := held[node.node_id] & ~own):
            expected += view.objective.utility(sum(g for n, g in gains.items() if brought >> n & 1))
        score = scores[node.node_id] = node.score if node.eligible else expected
        change = 0.0 if score is None or expected is None else score - expected
        rounding = abs(change) <= 1e-12 * abs(score or 0.0)
        gains[node.node_id] = 0.0 if rounding else view.objective.utility(change)
    total = sum(gains.values())
    return [
        Step(n, gains[n.node_id], gains[n.node_id] / total if total else 0.0, n.node_id not in main)
        for n in nodes
    ]


def largest(line: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """The steps that are shown at once, and the rest, both in their order."""
    shown = {step.node.node_id for step in sorted(line, key=lambda s: -abs(s.gain))[:_MOST_SHOWN]}
    rest = [step for step in line if step.node.node_id not in shown]
    return [step for step in line if step.node.node_id in shown], rest
