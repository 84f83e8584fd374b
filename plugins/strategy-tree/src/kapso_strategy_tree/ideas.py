"""Ideas that wait for their turn, and the words that steer a new child away from its siblings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kapso import Proposal, SearchNode, clip
from kapso_strategy_tree.tree import Tree

_SIBLINGS_SHOWN = 8


class Ideas:
    """The ideas that have not run, by the node that they would start from (None for `main`)."""

    def __init__(self) -> None:
        self._waiting: dict[int | None, dict[str, None]] = defaultdict(dict)
        self._tried: set[tuple[int | None, str]] = set()

    def observe(self, node: SearchNode) -> None:
        """Strike out the idea that a node ran, and keep those that its ideation left over."""
        base = node.parent_node_id
        for idea in (node.idea, node.data.get("idea")):
            if idea and isinstance(idea, str):
                self._tried.add((base, idea))
                self._waiting[base].pop(idea, None)
        self._add(base, node.spare_ideas)

    def inherit(self, tree: Tree, nodes: Mapping[int, SearchNode]) -> None:
        """Place a migrated tree's ideas under their nearest scored ancestors."""
        bases: dict[int | None, int | None] = {None: None}
        for vertex in sorted(tree, key=lambda vertex: vertex.node_id):
            node = nodes.get(vertex.node_id)
            if node and node.eligible:
                bases[node.node_id] = node.node_id
            elif vertex.parent_id in bases and (node or not vertex.terminated):
                base = bases[vertex.node_id] = bases[vertex.parent_id]
                if not node and not vertex.root:
                    self._add(base, [vertex.idea])

    def next(self, base: int | None, running: Sequence[Proposal]) -> str | None:
        taken = {proposal.idea for proposal in running}
        return next((idea for idea in self._waiting.get(base, ()) if idea not in taken), None)

    def _add(self, base: int | None, ideas: Iterable[str]) -> None:
        for idea in ideas:
            if idea.strip() and (base, idea) not in self._tried:
                self._waiting[base][idea] = None


def widening(siblings: Sequence[SearchNode], running: Sequence[Proposal]) -> str:
    """Tell the agent what was tried from the same parent. The length is bounded."""
    lines = []
    for node in siblings[-_SIBLINGS_SHOWN:]:
        result = node.outcome if node.score is None else f"score {node.score:.6g}"
        validity = "" if node.evaluation_valid else ", invalid"
        lines.append(
            f"- node {node.node_id} ({result}{validity}): {_line(node.idea or node.summary)}"
        )
    lines += [f"- in progress: {_line(each.idea or '')}" for each in running[:_SIBLINGS_SHOWN]]
    if not lines:
        return ""
    return "\n".join(["These started from the same code. Try something different.", *lines])


def _line(text: str) -> str:
    return " ".join(clip(text, 240).split()) or "no description"
