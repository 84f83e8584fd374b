"""Ideas that wait for their turn, and the words that steer a new child away from its siblings."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence

from kapso import Proposal, SearchNode, clip
from kapso_strategy_tree.tree import Tree

_SIBLINGS_SHOWN = 8
_LIFETIME = 8
"""The results after which an idea that follows the leader is dropped."""
_LIFETIME_PER_WORKER, _LONGEST_LIFETIME = 4, 40
"""Each further worker brings results, and merges, that had no use for the idea."""


class Ideas:
    """The ideas that have not run, by the node that they would start from (None for `main`)."""

    def __init__(self, tree: Tree, follow: bool) -> None:
        self._tree, self._follow = tree, follow
        self._waiting: dict[int | None, dict[str, int | None]] = defaultdict(dict)
        self._tried: set[tuple[int | None, str]] = set()
        self._recent: deque[SearchNode] = deque(maxlen=_LONGEST_LIFETIME)
        self._inherit(None, [vertex.node_id for vertex in tree if vertex.parent_id is None])

    def waiting(self, base: int | None, leads: bool, in_flight: Collection[Proposal]) -> list[str]:
        """The ideas for this parent that no candidate has taken, the oldest first."""
        taken: list[object] = [
            each.idea for each in in_flight if self._follow or each.parent.node_id == base
        ]
        ideas = list(self._waiting.get(base, ()))
        lifetime = _LIFETIME + _LIFETIME_PER_WORKER * len(in_flight)
        for node in list(self._recent)[-lifetime:]:
            taken += [node.idea, node.data.get("idea")]
            ideas += node.spare_ideas if leads or node.parent_node_id == base else ()
        return [idea for idea in ideas if idea.strip() and idea not in taken]

    def observe(self, node: SearchNode) -> int | None:
        """Strike out a node's idea and keep its spare ones. Gives a migrated idea's vertex id."""
        base, vertex_id = node.parent_node_id, None
        if isinstance(idea := node.data.get("idea", node.idea), str) and idea:
            self._tried.add((base, idea))
            vertex_id = self._waiting[base].pop(idea, None)
        if self._follow:
            self._recent.append(node)
        else:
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


def widening(siblings: Sequence[SearchNode]) -> str:
    """Names what was tried from the same parent. The workflow tells what each node did."""
    if not (listed := [str(node.node_id) for node in siblings[-_SIBLINGS_SHOWN:]]):
        return ""
    return f"These nodes started from the same code: {', '.join(listed)}. Go beyond what they did."


def planning(waiting: Sequence[str]) -> str:
    """Keeps a planner from thinking of the ideas that wait already."""
    listed = "".join(f"\n- {clip(' '.join(idea.split()), 240)}" for idea in waiting[:8])
    return listed and f"Other agents will try these next:{listed}"
