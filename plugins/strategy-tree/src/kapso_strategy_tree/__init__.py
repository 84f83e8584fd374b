"""The `tree` strategy: a search that drafts, refines, widens, merges, follows up and prunes."""

from typing import Any

import attrs

from kapso import Parent, Proposal, ProposalContext, SearchNode, SearchStrategy, clip
from kapso_strategy_tree.ideas import Ideas, planning, widening
from kapso_strategy_tree.merges import Merges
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
        merge: bool = attrs.field(default=True, metadata={"before": False})
        """Whether gains beside the leader's line are merged into it."""
        ideas_follow: bool = attrs.field(default=True, metadata={"before": False})
        """Whether waiting ideas go to the leader and expire, or stay with their parent."""
        plan: bool = attrs.field(default=True, metadata={"before": False})
        """Whether one of several workers thinks of different ideas for all of them."""

    State = TreeState

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self.proposes_merges = self.params.merge
        self.restore()

    def restore(self) -> None:
        self._tree = Tree(self.state)
        params = self.params
        self._ideas = Ideas(self._tree, params.ideas_follow)
        self._selection = Selection(
            self.objective, params.drafts, params.patience, params.follow_up_depth
        )
        self._merges = Merges(self._selection)
        for node in self.node_history:
            if node.node_id not in self._tree:
                raise ValueError(f"The tree lacks node {node.node_id}.")
            self._ideas.observe(node)
            self._selection.observe(node, self._tree[node.node_id].closed)
            self._merges.observe(node, self._tree[node.node_id].closed)

    def propose(self, context: ProposalContext) -> Proposal:
        selection, in_flight = self._current_selection(), context.in_flight.values()
        parents = [each.parent.node_id for each in in_flight]
        may_merge = self.params.merge and not (context.can_pay and selection.lacks_drafts(parents))
        if may_merge and (chosen := self._merges.choose(context)):
            kind, leader, other = chosen
            return Proposal(Parent.of(leader), data={"move": kind}, merge=(other,))
        move, base = selection.choose(context.random, parents)
        parent = None if base is None else selection.nodes[base]
        leads = base == selection.leader and move == "refine"
        waiting = self._ideas.waiting(base, leads, in_flight)
        plans = (leads or not self.node_history) and self._needs_plan(context, len(waiting))
        idea = waiting[0] if waiting and not plans else None
        data: dict[str, Any] = {"move": move}
        if plans:
            data["plan"] = True
        if idea:
            data |= {"idea": idea, "may_drop": self.params.ideas_follow and move != "draft"}
        guidance = (
            _GUIDANCE[move],
            clip(parent.error, 1500) if parent and move == "follow_up" else "",
            widening(selection.children.get(base, ())),
            planning(waiting) if plans else "",
        )
        return Proposal(
            Parent.of(parent) if parent else Parent.baseline(),
            idea=idea,
            guidance="\n\n".join(filter(None, guidance)) or None,
            data=data,
        )

    def _needs_plan(self, context: ProposalContext, waiting: int) -> bool:
        """Ideas arrive with their planner's result, so it starts before the last are gone."""
        others = context.in_flight.values()
        if not (self.params.plan and self.params.ideas_follow and context.reads_prompts):
            return False
        if not others:
            return not self.node_history and not waiting
        return waiting <= len(others) and not any(each.data.get("plan") for each in others)

    def observe(self, node: SearchNode) -> None:
        selection, tree = self._current_selection(), self._tree
        super().observe(node)
        if node.node_id not in tree:
            tree.grow(node.node_id, node.parent_node_id)
        if (migrated_idea := self._ideas.observe(node)) is not None:
            tree.record(migrated_idea, "experiment")
        before = selection.alive() | {node.node_id}
        selection.observe(node, tree[node.node_id].closed)
        self._merges.observe(node, tree[node.node_id].closed)
        for node_id in before - selection.alive():
            if not tree[node_id].terminated:
                tree.record(node_id, "prune", terminated=True)

    def _current_selection(self) -> Selection:
        # The objective is set after construction, and the ranking depends on it.
        if self._selection.objective != self.objective:
            self.restore()
        return self._selection
