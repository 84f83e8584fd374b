"""The `pareto` strategy: parents that are the best at something, if not at the score."""

from collections import defaultdict
from typing import Any, Literal

import attrs

from kapso import Parent, Proposal, ProposalContext, SearchNode, SearchStrategy

__all__ = ["ParetoStrategy"]

_Weighted = list[tuple[SearchNode, float]]


class ParetoStrategy(SearchStrategy):
    """Draws from the `trade_off` front, or from the nodes that are best on some case.

    Both follow from `node_history`, so there is no other state to save.
    """

    @attrs.frozen(kw_only=True)
    class Params:
        over: Literal["auto", "metrics", "cases"] = "auto"
        """`auto` takes the metrics if the campaign has a `trade_off`, and else the cases."""
        inspirations: int = attrs.field(default=1, validator=attrs.validators.ge(0))

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self.restore()

    def restore(self) -> None:
        self._read: set[int] = set()
        self._leaders: dict[str, tuple[float, set[int]]] = {}
        """For each case, the best result among the nodes in `_read`, and those that have it."""

    def propose(self, context: ProposalContext) -> Proposal:
        ranked = self.objective.ranked(self.node_history)
        twins = {"baseline", *(node.node_id for node in ranked)}
        ranked = [node for node in ranked if node.duplicate_of not in twins]
        over, trades = self.params.over, bool(self.objective.trade_off)
        on_cases = over == "cases" or (over == "auto" and not trades)
        pool = self._best_on_cases(ranked, context) if on_cases else []
        pool = pool or [(node, 1.0) for node in self.objective.front(ranked)]

        choices: list[SearchNode | None] = [node for node, _ in pool]
        weights = [weight for _, weight in pool]
        if not ranked or self.objective.beats(self.objective.baseline_score, ranked[0].merit):
            choices.append(None)
            weights.append(max(weights, default=1.0))
        [parent] = context.random.choices(choices, weights)
        others = [node.node_id for node, _ in pool if node is not parent]
        shown = context.random.sample(others, min(len(others), self.params.inspirations))
        return Proposal(
            Parent.of(parent) if parent else Parent.baseline(),
            guidance=self._guidance() if trades and not on_cases else None,
            inspirations=tuple(shown),
        )

    def _guidance(self) -> str:
        aims = [(self.objective.metric, self.objective.direction), *self.objective.trade_off]
        listed = ", ".join(f"{direction} {name}" for name, direction in aims)
        return f"There are several aims: {listed}. Gain on one, and lose little on the others."

    def _best_on_cases(self, ranked: list[SearchNode], context: ProposalContext) -> _Weighted:
        """Each weighs as many cases as it leads, and those that tie on a case share it.

        A node is left out if one with a score as good leads on all of its cases too.
        """
        for node in (node for node in ranked if node.node_id not in self._read):
            self._take_in(node.node_id, context)
        led: dict[int, set[str]] = defaultdict(set)
        for name, (_, holders) in self._leaders.items():
            for node_id in holders:
                led[node_id].add(name)
        if not led:
            return []
        pool = ranked[:1]
        for node in ranked[1:]:
            if not any(led[node.node_id] <= led[other.node_id] for other in pool):
                pool.append(node)
        ids = {node.node_id for node in pool}
        shares = {name: 1 / len(holders & ids) for name, (_, holders) in self._leaders.items()}
        return [
            (node, max(1.0, sum(shares[name] for name in sorted(led[node.node_id]))))
            for node in pool
        ]

    def _take_in(self, node_id: int, context: ProposalContext) -> None:
        for name, case in context.cases(node_id).items():
            result, leading = self.objective.utility(case["score"]), self._leaders.get(name)
            if leading is None or result > leading[0]:
                self._leaders[name] = result, {node_id}
            elif result == leading[0]:
                leading[1].add(node_id)
        self._read.add(node_id)
