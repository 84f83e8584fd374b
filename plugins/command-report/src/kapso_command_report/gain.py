"""Splits the winner's gain among the nodes that it is built on."""

import json
from collections.abc import Sequence

import attrs

import kapso

_MOST_SHOWN = 30
_STORED = ("files", "lines", "worth", "line", "what")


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
    """The steps that get a row, in their order, and the rest."""
    ranked = sorted(line, key=lambda step: -abs(step.gain))
    return sorted(ranked[:_MOST_SHOWN], key=lambda step: step.node.node_id), ranked[_MOST_SHOWN:]


@attrs.frozen
class Change:
    kept: bool
    files: tuple[str, ...]
    lines: int
    worth: float | None
    """None for a dropped change, and for one that the rest fails without."""
    line: int | None = None
    what: str = ""


@attrs.frozen
class Trimmed:
    commit: str = ""
    changes: tuple[Change, ...] = ()
    error: str = ""


def trimmed(view: kapso.CampaignView, node: kapso.SearchNode) -> Trimmed | None:
    """What `kapso apply --trim` left of a node, if it has run."""
    path = view.path / ".kapso" / f"trimmed-{node.node_id}.json"
    try:
        stored = json.loads(path.read_bytes())
        changes = [
            {"kept": key == "kept"} | {name: change[name] for name in _STORED if name in change}
            for key in ("kept", "dropped")
            for change in stored[key]
        ]
        return kapso.structure({"commit": stored["commit"], "changes": changes}, Trimmed)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, kapso.ConfigurationError):
        return Trimmed(error=f".kapso/{path.name} cannot be read. Run kapso apply --trim again.")
