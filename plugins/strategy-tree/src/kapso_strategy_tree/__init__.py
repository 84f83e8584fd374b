"""The `tree` strategy: a tree search that drafts, refines, widens, follows up and prunes."""

from typing import Any

import attrs

from kapso import Parent, Proposal, ProposalContext, SearchNode, SearchStrategy, clip
from kapso_strategy_tree.ideas import Ideas, widening
from kapso_strategy_tree.selection import Move, Selection
from kapso_strategy_tree.tree import Tree, TreeState

__all__ = ["TreeStrategy"]

_GUIDANCE: dict[Move, str] = {
    "draft": "This is one of several first drafts. Give it an approach of its own.",
    "refine": "",
    "scout": "The best line of work has stalled. Develop another approach from this code, "
    "even if it scores lower at first.",
    "follow_up": "This code failed. Keep its idea and make it work.",
}


class TreeStrategy(SearchStrategy):
    """Refines the leader while that pays, and spreads out the longer it does not."""

    @attrs.frozen(kw_only=True)
    class Params:
        drafts: int = attrs.field(default=3, validator=attrs.validators.ge(1))
        """How many candidates start from the baseline before any is refined."""
        patience: int = attrs.field(default=8, validator=attrs.validators.ge(1))
        """How many children the leader gets, at least, before the runners-up get any."""
        follow_up_depth: int = attrs.field(default=2, validator=attrs.validators.ge(0))
        """How many follow-ups in a row may try to mend a failed node."""

    State = TreeState

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self.restore()

    def restore(self) -> None:
        self._tree = Tree(self.state)
        self._ideas = Ideas(self._tree)
        self._selection = Selection(self.objective, **attrs.asdict(self.params))
        for node in self.node_history:
            if node.node_id not in self._tree:
                raise ValueError(f"The tree lacks node {node.node_id}.")
            self._ideas.observe(node)
            self._selection.observe(node, self._tree[node.node_id].closed)

    def propose(self, context: ProposalContext) -> Proposal:
        selection, in_flight = self._current_selection(), context.in_flight.values()
        move, base = selection.choose(context.random, [each.parent.node_id for each in in_flight])
        parent = None if base is None else selection.nodes[base]
        running = [each for each in in_flight if each.parent.node_id == base]
        idea = self._ideas.next(base, running)
        guidance = (
            _GUIDANCE[move],
            clip(parent.error, 1500) if parent and move == "follow_up" else "",
            widening(selection.children.get(base, ()), running),
        )
        return Proposal(
            Parent.of(parent) if parent else Parent.baseline(),
            idea=idea,
            guidance="\n\n".join(filter(None, guidance)) or None,
            data={"move": move, "idea": idea} if idea else {"move": move},
        )

    def observe(self, node: SearchNode) -> None:
        selection, tree = self._current_selection(), self._tree
        super().observe(node)
        if node.node_id not in tree:
            tree.grow(node.node_id, node.parent_node_id)
        if (migrated_idea := self._ideas.observe(node)) is not None:
            tree.record(migrated_idea, "experiment")
        before = selection.alive() | {node.node_id}
        selection.observe(node, tree[node.node_id].closed)
        for node_id in before - selection.alive():
            if not tree[node_id].terminated:
                tree.record(node_id, "prune", terminated=True)

    def _current_selection(self) -> Selection:
        # The objective is set after construction, and the ranking depends on it.
        if self._selection.objective != self.objective:
            self.restore()
        return self._selection
