"""The strategy contract: which parent comes next, and with what guidance."""

import abc
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, Self

import attrs

from kapso.contracts.codec import structure, unstructure
from kapso.contracts.nodes import Direction, Objective, Parent, SearchNode
from kapso.contracts.plugin import Plugin


@attrs.frozen
class Proposal:
    """A strategy's decision about one candidate."""

    parent: Parent
    idea: str | None = None
    """An idea to implement as it stands, which saves ideation."""
    guidance: str | None = None
    data: Mapping[str, Any] = attrs.field(factory=dict)
    """JSON for the strategy's own use. It comes back as `SearchNode.data`."""
    inspirations: tuple[int, ...] = ()
    """Ids of other finalized nodes whose changes the agent should see."""
    merge: tuple[int, ...] = ()
    """Ids of finalized nodes that the kernel merges into the parent before any agent works."""


@attrs.frozen(kw_only=True)
class ProposalContext:
    """All that `propose` may depend on besides the strategy's own state."""

    goal: str
    direction: Direction
    random: Random
    """The only source of randomness. It is seeded from the campaign's seed and `node_id`."""
    node_id: int
    in_flight: Mapping[int, Proposal] = attrs.field(factory=dict)
    """The proposals that have no result yet, by node id."""
    feedback: str | None = None
    merges_cleanly: Callable[[int, int], bool] = lambda one, other: False
    """Whether two finalized nodes merge without a conflict, and so without an agent."""
    reads_prompts: bool = True
    """Whether the editor could settle a conflict."""
    can_pay: bool = True
    """False once the budget has room only for a clean merge. Any other proposal is dropped."""
    cases: Callable[[int], Mapping[str, Mapping[str, Any]]] = lambda node_id: {}
    """A finalized node's cases by name, each with `score` and `feedback`. It reads a file."""


class SearchStrategy(Plugin, abc.ABC):
    """Chooses parents. It touches no Git, agent or clock, and only `observe` changes its state.

    The saved state is `node_history`, `iteration_count` and the fields of `State`. Saving is
    cheapest when `State` keeps its bulk in lists of frozen attrs records that hold no list
    or dict: an unchanged record is encoded once.
    """

    proposes_merges: bool = False
    """True to be asked also when `ProposalContext.can_pay` is false."""
    node_history: list[SearchNode]
    """Every finalized node, in the order of finishing."""
    iteration_count: int
    objective: Objective
    """Set before the strategy gets its state or its first node."""
    state: Any
    _ranked: tuple[list[SearchNode] | None, int, SearchNode | None]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here rather than in __init__, which a subclass may override without calling ours.
        self = super().__new__(cls)
        self.node_history, self.iteration_count, self.objective = [], 0, Objective()
        self._ranked = None, 0, None
        return self

    def __getattr__(self, name: str) -> Any:
        if name != "state":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self.state = self.initial_state()
        return self.state

    def initial_state(self) -> Any:
        """The `State` of a new campaign."""
        return self.State()

    @abc.abstractmethod
    def propose(self, context: ProposalContext) -> Proposal:
        """Choose the next parent: the baseline or a finalized node."""

    def advise(self, workers: int) -> str | None:
        """A sentence for the user before a campaign's first candidate."""
        return None

    def observe(self, node: SearchNode) -> None:
        """Take in a finalized node. It may come out of order, or from another strategy."""
        self.node_history.append(node)
        self.iteration_count += 1

    @property
    def best(self) -> SearchNode | None:
        """The best eligible node, the earliest among equals. Constant time on average."""
        history, seen, best = self._ranked
        if history is not self.node_history:
            seen, best = 0, None
        best = self.objective.best([best, *self.node_history[seen:]])
        self._ranked = self.node_history, len(self.node_history), best
        return best

    def dump_state(self) -> dict[str, Any]:
        """The state as JSON. It has to hold every node, as `SearchNode.to_dict` gives it."""
        return {
            "node_history": [node.to_dict() for node in self.node_history],
            "iteration_count": self.iteration_count,
            **unstructure(self.state),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Take over what `dump_state` gave."""
        own = dict(state)
        self.node_history = structure(own.pop("node_history"), list[SearchNode], "node_history")
        self.iteration_count = structure(own.pop("iteration_count"), int, "iteration_count")
        self.state = structure(own, self.State)
        self.restore()

    def restore(self) -> None:
        """Check `self.state` and rebuild what derives from it; `load_state` ends with this.

        Raise ValueError for damaged state, and RunCheckpointIncompatibleError for state that
        contradicts the parameters.
        """
