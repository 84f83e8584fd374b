"""Ideas that wait for their turn, and the words that steer a new child away from its siblings."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from kapso import Proposal, SearchNode, clip
from kapso_strategy_tree.tree import Tree

_SIBLINGS_SHOWN = 8


class Ideas:
    """The ideas that have not run, by the node that they would start from (None for `main`)."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._waiting: dict[int | None, dict[str, int | None]] = defaultdict(dict)
        self._tried: set[tuple[int | None, str]] = set()
        self._inherit(None, [vertex.node_id for vertex in tree if vertex.parent_id is None])

    def next(self, base: int | None, running: Sequence[Proposal]) -> str | None:
        """The oldest idea for this parent that none of `running` has taken."""
        taken = {proposal.idea for proposal in running}
        return next((idea for idea in self._waiting.get(base, ()) if idea not in taken), None)

    def observe(self, node: SearchNode) -> int | None:
        """Strike out a node's idea and keep its spare ones. Gives a migrated idea's vertex id."""
        base, vertex_id = node.parent_node_id, None
        if isinstance(idea := node.data.get("idea", node.idea), str) and idea:
            self._tried.add((base, idea))
            vertex_id = self._waiting[base].pop(idea, None)
        for spare in node.spare_ideas:
            self._add(base, spare)
        self._inherit(
            node.node_id if node.eligible else base, self._tree[node.node_id].children_ids
        )
        return vertex_id

    def _inherit(self, base: int | None, vertex_ids: Iterable[int]) -> None:
        """Queue the migrated ideas among these vertices, and those that elaborate on them."""
        queue = deque(vertex_ids)
        while queue:
            vertex = self._tree[queue.popleft()]
            if (vertex.root or vertex.idea) and not vertex.terminated:
                queue += vertex.children_ids
                if not vertex.root:
                    self._add(base, vertex.idea, vertex.node_id)

    def _add(self, base: int | None, idea: str, vertex_id: int | None = None) -> None:
        if idea.strip() and (base, idea) not in self._tried:
            self._waiting[base].setdefault(idea, vertex_id)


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
