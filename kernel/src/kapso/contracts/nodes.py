"""A finalized candidate, and the way in which candidates are compared."""

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import attrs

from kapso.contracts.codec import structure, unstructure

BASELINE_BRANCH = "main"

Direction = Literal["maximize", "minimize"]
Duplicate = int | Literal["baseline"] | None
Outcome = Literal[
    "scored",
    "no_change",
    "agent_failed",
    "rejected",
    "check_failed",
    "eval_failed",
    "timeout",
    "unmeasured",
    "infeasible",
    "pruned",
    "output_changed",
]


@attrs.frozen(kw_only=True)
class SearchNode:
    """One finalized candidate. Only the outcome `scored` has a score."""

    node_id: int
    parent_node_id: int | None = None
    branch_name: str = ""
    parent_branch_name: str = BASELINE_BRANCH
    commit: str = ""
    """The commit that was last measured, or the parent's if the agent changed nothing."""
    outcome: Outcome = "scored"
    score: float | None = None
    """The median of its own readings."""
    adjusted_score: float | None = None
    """What the judge ranks it by in place of `score`, having allowed for drift and luck."""
    metrics: Mapping[str, float] = attrs.field(factory=dict)
    cost: float | None = 0.0
    """Dollars, as far as they are known. None if no call could be priced."""
    feedback: str = ""
    had_error: bool = False
    evaluation_valid: bool = True
    idea: str = ""
    summary: str = ""
    """What the implementer said that it did."""
    error: str = ""
    spare_ideas: tuple[str, ...] = ()
    """Ideas from this node's ideation that it did not use."""
    data: Mapping[str, Any] = attrs.field(factory=dict)
    """The `Proposal.data` that this node came from. Empty or foreign after a fork."""
    duplicate_of: Duplicate = None
    """The earlier node with the same files, or `baseline`, whose result this one has kept."""
    merged_from: tuple[int, ...] = ()
    """The ids of its parents after the first."""
    lesson: str = ""
    """One line on what it teaches, for all later candidates."""
    shown_cases: tuple[str, ...] = ()
    """The names of the parent's cases that its editor saw."""
    rejected_by_user: bool = False
    """Whether the user took it, or a node that it is built on, out of the ranking."""
    reviewed: bool = False
    must_fix: str = ""
    """A fault that a reviewer found and that is not mended. The node keeps its score."""

    @property
    def merit(self) -> float | None:
        """The figure by which it is ranked, on the scale of the baseline's score."""
        return self.score if self.adjusted_score is None else self.adjusted_score

    @property
    def eligible(self) -> bool:
        """Whether the node is scored and valid, and so may be ranked."""
        valid = self.evaluation_valid and not (self.had_error or self.rejected_by_user)
        return self.score is not None and valid and not self.must_fix

    def to_dict(self) -> dict[str, Any]:
        return dict(unstructure(self))

    @classmethod
    def from_dict(cls, value: Mapping[str, Any]) -> Self:
        return structure(value, cls, "node")


@attrs.frozen
class Parent:
    """The branch that a candidate starts from, and the node that owns it."""

    branch_name: str
    node_id: int | None

    @classmethod
    def of(cls, node: SearchNode) -> Self:
        return cls(node.branch_name, node.node_id)

    @classmethod
    def baseline(cls) -> Self:
        return cls(BASELINE_BRANCH, None)


@attrs.frozen(kw_only=True)
class Objective:
    """What a campaign optimizes, and where it started."""

    metric: str = "score"
    direction: Direction = "maximize"
    baseline_score: float | None = None
    trade_off: tuple[tuple[str, Direction], ...] = ()
    """Further metrics that the user cares about, each with its direction."""

    def utility(self, score: float) -> float:
        """The score with its sign set so that more is better."""
        return score if self.direction == "maximize" else -score

    def beats(self, score: float | None, other: float | None) -> bool:
        """Whether `score` is strictly better than `other`. Any score beats none."""
        return score is not None and (other is None or self.utility(score) > self.utility(other))

    def ranked(self, nodes: Iterable[SearchNode]) -> list[SearchNode]:
        """The eligible nodes, best first. Among equals, the one that came first stays ahead."""
        eligible = (node for node in nodes if node.eligible)
        return sorted(eligible, key=lambda node: -self.utility(node.merit or 0.0))

    def best(self, nodes: Iterable[SearchNode | None]) -> SearchNode | None:
        """The first of `ranked`. None among `nodes` is passed over."""
        return next(iter(self.ranked(filter(None, nodes))), None)

    def leads(self, node: SearchNode | None) -> bool:
        """Whether a node is eligible and beats the baseline."""
        return node is not None and node.eligible and self.beats(node.merit, self.baseline_score)

    def front(self, nodes: Iterable[SearchNode]) -> list[SearchNode]:
        """The eligible nodes, best first, that no other beats on the score and all of `trade_off`.

        One beats another if it is nowhere worse and somewhere better. A missing metric is worst.
        """

        def merits(node: SearchNode) -> tuple[float, ...]:
            others = (
                (1 if way == "maximize" else -1) * node.metrics[name]
                if name in node.metrics
                else -math.inf
                for name, way in self.trade_off
            )
            return self.utility(node.merit or 0.0), *others

        front: list[tuple[tuple[float, ...], SearchNode]] = []
        for node in sorted(self.ranked(nodes), key=merits, reverse=True):
            own = merits(node)
            if not any(other != own and all(map(operator.ge, other, own)) for other, _ in front):
                front.append((own, node))
        return [node for _, node in front]
