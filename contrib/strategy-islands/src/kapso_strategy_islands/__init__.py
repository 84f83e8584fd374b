"""The `islands` strategy: MAP-Elites cells over metrics, on islands that trade their best."""

import math
from collections.abc import Mapping
from typing import Any

import attrs

from kapso import Parent, Proposal, ProposalContext, RunStoppedError, SearchNode, SearchStrategy

__all__ = ["IslandsStrategy"]

_MAX_CELLS = 64
_NODES_BEFORE_DOUBT = 5

_Island = dict[tuple[object, ...], SearchNode]


def _widths(_params: object, _field: Any, features: Mapping[str, float]) -> None:
    for name, width in features.items():
        if not width > 0:
            raise ValueError(f"'features.{name}' is a cell's width and must be above 0: {width}")


class IslandsStrategy(SearchStrategy):
    """Each island keeps its best node for each cell, and the islands take turns.

    The cells follow from `node_history`, so there is no other state to save.
    """

    @attrs.frozen(kw_only=True)
    class Params:
        islands: int = attrs.field(
            default=3, validator=[attrs.validators.ge(1), attrs.validators.le(64)]
        )
        features: Mapping[str, float] = attrs.field(factory=dict, validator=_widths)
        """The width of a cell for each metric. Empty: every other metric, by powers of two."""
        migration_interval: int = attrs.field(default=12, validator=attrs.validators.ge(1))
        inspirations: int = attrs.field(default=2, validator=attrs.validators.ge(0))

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self.restore()

    def restore(self) -> None:
        self._islands: list[_Island] = [{} for _ in range(self.params.islands)]
        self._unseen = set(self.params.features)
        self._own_scored = 0
        for count, node in enumerate(self.node_history, 1):
            self._take_in(node, count)

    def observe(self, node: SearchNode) -> None:
        super().observe(node)
        self._take_in(node, len(self.node_history))

    def propose(self, context: ProposalContext) -> Proposal:
        if self._unseen and self._own_scored >= _NODES_BEFORE_DOUBT:
            raise RunStoppedError(
                f"The islands feature {min(self._unseen)!r} is not among the metrics that the "
                "evaluator reports. Go on with `kapso fork` and other features."
            )
        home = context.node_id % len(self._islands)
        elites = sorted(self._islands[home].values(), key=self._merit, reverse=True)
        baseline = self.objective.baseline_score
        choices: list[SearchNode | None] = [*elites]
        choices.insert(sum(self.objective.beats(each.merit, baseline) for each in elites), None)
        if elites and baseline is None:
            choices.pop()
        weights = [rank**-2 for rank in range(1, len(choices) + 1)]
        [parent] = context.random.choices(choices, weights)

        # The campaign's best comes first, then elites that differ from the parent by their cell.
        others = context.random.sample(elites, len(elites))
        ids = [each.node_id for each in (self.best, *others) if each and each is not parent]
        return Proposal(
            Parent.of(parent) if parent else Parent.baseline(),
            data={"island": home},
            inspirations=tuple(dict.fromkeys(ids))[: self.params.inspirations],
        )

    def _take_in(self, node: SearchNode, count: int) -> None:
        if node.eligible:
            self._settle(node, self._islands[node.node_id % len(self._islands)])
            self._unseen -= node.metrics.keys()
            self._own_scored += "island" in node.data
        if count % self.params.migration_interval == 0:
            leaders = [max(each.values(), key=self._merit, default=None) for each in self._islands]
            for number, leader in enumerate(leaders, 1):
                if leader:
                    self._settle(leader, self._islands[number % len(self._islands)])

    def _settle(self, node: SearchNode, island: _Island) -> None:
        cell = self._cell(node)
        island[cell] = max(node, island.get(cell, node), key=self._merit)
        if len(island) > _MAX_CELLS:
            del island[min(island, key=lambda each: self._merit(island[each]))]

    def _cell(self, node: SearchNode) -> tuple[object, ...]:
        if widths := self.params.features:
            return tuple(
                node.metrics[name] // widths[name] if name in node.metrics else None
                for name in sorted(widths)
            )
        return tuple(
            (name, value > 0, value < 0, math.frexp(value)[1])
            for name, value in sorted(node.metrics.items())
            if name != self.objective.metric
        )

    def _merit(self, node: SearchNode) -> tuple[float, int]:
        """Among equal scores the newer node wins, so that an island can cross a plateau."""
        assert node.merit is not None
        return self.objective.utility(node.merit), node.node_id
