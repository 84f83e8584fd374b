"""The `tree` strategy: a tree search that drafts, refines, widens, follows up and prunes."""

import functools
from collections import defaultdict

import attrs

from kapso import Parent, Proposal, ProposalContext, SearchNode, SearchStrategy, clip
from kapso_strategy_tree.ideas import Ideas, widening
from kapso_strategy_tree.tree import Tree, TreeState

__all__ = ["TreeStrategy"]


class TreeStrategy(SearchStrategy):
    @attrs.frozen(kw_only=True)
    class Params:
        drafts: int = attrs.field(default=3, validator=attrs.validators.ge(1))
        follow_up_depth: int = attrs.field(default=2, validator=attrs.validators.ge(0))

    State = TreeState

    @functools.cached_property
    def _tree(self) -> Tree:
        self.restore()
        return self._tree

    def restore(self) -> None:
        self._tree = Tree(self.state)
        self._nodes: dict[int, SearchNode] = {}
        self._children: dict[int | None, list[SearchNode]] = defaultdict(list)
        self._live: list[SearchNode] = []
        self._broken: dict[int, int] = {}
        self._depth: dict[int | None, int] = {}
        self._ideas = Ideas()
        for node in self.node_history:
            if node.node_id not in self._tree:
                raise ValueError(f"The tree lacks node {node.node_id}.")
            self._index(node)

    def _index(self, node: SearchNode) -> list[int]:
        self._nodes[node.node_id] = node
        self._children[node.parent_node_id].append(node)
        self._ideas.observe(node)
        self._broken.pop(node.parent_node_id, None)  # type: ignore[arg-type]
        if node.eligible:
            self._live.insert(0, node)
            self._live.sort(key=lambda each: -self.objective.utility(each.score or 0))
            return [self._live.pop().node_id] if len(self._live) > 16 else []
        depth = self._depth[node.node_id] = self._depth.get(node.parent_node_id, 0) + 1
        mendable = node.outcome in ("check_failed", "eval_failed", "timeout")
        if mendable and depth <= self.params.follow_up_depth:
            self._broken = {node.node_id: depth}
            return []
        return [node.node_id]

    def observe(self, node: SearchNode) -> None:
        tree = self._tree
        super().observe(node)
        if node.node_id not in tree:
            tree.grow(node.node_id, node.parent_node_id)
        for pruned in self._index(node):
            if not tree[pruned].terminated:
                tree.record(pruned, "terminate", terminated=True)

    def propose(self, context: ProposalContext) -> Proposal:
        self._tree  # noqa: B018
        flying = [each.parent.node_id for each in context.in_flight.values()]
        broken = [each for each in self._broken if each not in flying]
        parent, guidance = None, ""
        if len(self._children[None]) + flying.count(None) >= self.params.drafts:
            if broken and context.random.random() < 0.3:
                parent = self._nodes[broken[0]]
                guidance = f"The parent failed. Mend it:\n{clip(parent.error, 1500)}\n"
            elif self._live:
                parent = max(
                    enumerate(self._live, 1),
                    key=lambda pair: (
                        context.random.betavariate(
                            1,
                            4
                            + len(self._children[pair[1].node_id])
                            + flying.count(pair[1].node_id),
                        )
                        / pair[0] ** 2
                    ),
                )[1]
        base = parent.node_id if parent else None
        running = [each for each in context.in_flight.values() if each.parent.node_id == base]
        idea = self._ideas.next(base, running)
        return Proposal(
            Parent.of(parent) if parent else Parent.baseline(),
            idea=idea,
            guidance=guidance + widening(self._children[base], running) or None,
            data={"idea": idea} if idea else {},
        )
