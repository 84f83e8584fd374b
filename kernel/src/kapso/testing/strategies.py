"""The contract tests of a search strategy."""

import copy
import json
from collections.abc import Callable, Iterable
from random import Random
from typing import Any, get_args

import attrs
import pytest

from kapso.contracts.nodes import Direction, Objective, Outcome, Parent, SearchNode
from kapso.contracts.strategy import Proposal, ProposalContext, SearchStrategy

_FAILURES = [outcome for outcome in get_args(Outcome) if outcome not in ("scored", "unmeasured")]


def _fresh(strategy: SearchStrategy, direction: Direction = "maximize") -> SearchStrategy:
    twin = copy.deepcopy(strategy)
    twin.objective = Objective(direction=direction, baseline_score=0.0)
    return twin


def _saved(strategy: SearchStrategy) -> Any:
    return json.loads(json.dumps(strategy.dump_state(), allow_nan=False))


@attrs.define
class _Campaign:
    """Plays the kernel, with made-up results, and checks the lineage of every proposal."""

    strategy: SearchStrategy
    workers: int = 1
    failure_rate: float = 0.3
    nodes: dict[int, SearchNode] = attrs.field(factory=dict)
    in_flight: dict[int, Proposal] = attrs.field(factory=dict)
    proposals: list[Proposal] = attrs.field(factory=list)

    def context(self) -> ProposalContext:
        node_id = max([-1, *self.nodes, *self.in_flight]) + 1
        return ProposalContext(
            goal="Improve the score",
            direction=self.strategy.objective.direction,
            random=Random(node_id),
            node_id=node_id,
            in_flight=dict(self.in_flight),
        )

    def run(self, steps: int = 40, between: Callable[[], None] = lambda: None) -> list[Proposal]:
        for _ in range(steps):
            while len(self.in_flight) < self.workers:
                between()
                self._start()
            node_id = Random(-len(self.nodes)).choice(sorted(self.in_flight))
            self.observe([self._result(node_id, self.in_flight.pop(node_id))])
        return self.proposals

    def observe(self, nodes: Iterable[SearchNode]) -> None:
        for node in nodes:
            self.nodes[node.node_id] = node
            self.strategy.observe(node)

    def _start(self) -> None:
        context = self.context()
        proposal = self.strategy.propose(context)
        assert isinstance(proposal, Proposal), f"propose returned {proposal!r}, not a Proposal"
        parents = [Parent.baseline(), *map(Parent.of, self.nodes.values())]
        assert proposal.parent in parents, f"{proposal.parent} is no finalized node, nor main"
        unknown = set(proposal.inspirations) - set(self.nodes)
        assert not unknown, f"the inspirations {unknown} are not finalized nodes"
        data = json.loads(json.dumps(dict(proposal.data), allow_nan=False))
        self.in_flight[context.node_id] = attrs.evolve(proposal, data=data)
        self.proposals.append(proposal)

    def _result(self, node_id: int, proposal: Proposal) -> SearchNode:
        random = Random(f"result {node_id}")
        node = SearchNode(
            node_id=node_id,
            parent_node_id=proposal.parent.node_id,
            branch_name=f"branch-{node_id}",
            parent_branch_name=proposal.parent.branch_name,
            commit=f"{node_id:040x}",
            idea=proposal.idea or f"Idea {node_id}",
            spare_ideas=(f"Spare idea {node_id}",) if random.random() < 0.3 else (),
            data=proposal.data,
        )
        if random.random() < self.failure_rate:
            outcome = random.choice(_FAILURES)
            failed = outcome != "no_change"
            return attrs.evolve(node, outcome=outcome, had_error=failed, error="It broke." * failed)
        # Few distinct values, so that there are ties, zeros and negative scores.
        score = self.strategy.objective.utility(float(random.randint(-4, 4 + node_id // 4)))
        return attrs.evolve(
            node,
            score=score,
            metrics={"score": score, "size": float(random.randint(0, 99))},
            evaluation_valid=random.random() > 0.1,
        )


class StrategyContract:
    """Subclass this in a test module, and supply the fixture `strategy`.

    The fixture gives a new strategy, which `copy.deepcopy` can copy. The made-up nodes have the
    metrics `score` and `size`.
    """

    def test_state_is_json_and_holds_every_node(self, strategy: SearchStrategy) -> None:
        campaign = _Campaign(_fresh(strategy))
        campaign.run()
        state, restored = _saved(campaign.strategy), _fresh(strategy)
        restored.load_state(copy.deepcopy(state))
        assert restored.node_history == list(campaign.nodes.values()), "a node was lost or changed"
        assert restored.iteration_count == len(campaign.nodes), "iteration_count was lost"
        assert _saved(restored) == state, "loading the state changed it"

    @pytest.mark.parametrize("workers", [1, 4])
    def test_dump_and_load_change_no_later_proposal(
        self, strategy: SearchStrategy, workers: int
    ) -> None:
        unbroken, resumed = (_Campaign(_fresh(strategy), workers) for _ in range(2))

        def restart() -> None:
            state, resumed.strategy = _saved(resumed.strategy), _fresh(strategy)
            resumed.strategy.load_state(state)

        assert resumed.run(between=restart) == unbroken.run(), "a resumed campaign went another way"
        assert _saved(resumed.strategy) == _saved(unbroken.strategy)

    def test_the_same_seed_gives_the_same_proposals(self, strategy: SearchStrategy) -> None:
        first, second = (_Campaign(_fresh(strategy)).run() for _ in range(2))
        assert first == second, "take all randomness from context.random"

    def test_proposing_changes_no_state(self, strategy: SearchStrategy) -> None:
        campaign = _Campaign(_fresh(strategy))

        def propose_twice() -> None:
            before = _saved(campaign.strategy)
            first, second = (campaign.strategy.propose(campaign.context()) for _ in range(2))
            assert first == second, "the same context gave two proposals"
            assert _saved(campaign.strategy) == before, "only observe may change the state"

        campaign.run(between=propose_twice)

    def test_minimizing_mirrors_maximizing(self, strategy: SearchStrategy) -> None:
        up, down = (
            [proposal.parent for proposal in _Campaign(_fresh(strategy, direction)).run()]
            for direction in get_args(Direction)
        )
        assert up == down, "compare scores with self.objective.utility or self.objective.beats"

    def test_it_goes_on_when_nothing_has_a_score(self, strategy: SearchStrategy) -> None:
        campaign = _Campaign(copy.deepcopy(strategy), failure_rate=1)
        campaign.run()
        assert campaign.strategy.node_history == list(campaign.nodes.values())

    def test_results_may_come_out_of_order(self, strategy: SearchStrategy) -> None:
        campaign = _Campaign(_fresh(strategy), workers=8)
        campaign.run()
        assert {node.node_id for node in campaign.strategy.node_history} == set(campaign.nodes)

    def test_every_parent_is_the_baseline_or_a_finalized_node(
        self, strategy: SearchStrategy
    ) -> None:
        _Campaign(_fresh(strategy), workers=2).run(150)

    def test_it_takes_over_nodes_that_it_never_proposed(self, strategy: SearchStrategy) -> None:
        campaign = _Campaign(_fresh(strategy))
        below = {"parent_node_id": 2, "parent_branch_name": "old-2"}
        inherited: list[dict[str, Any]] = [
            {"node_id": 2, "outcome": "unmeasured"},
            {"node_id": 9, "score": 1.0, "data": {"of another strategy": [None]}, **below},
            {"node_id": 5, "outcome": "eval_failed", "had_error": True, **below},
        ]
        campaign.observe(SearchNode(branch_name=f"old-{n['node_id']}", **n) for n in inherited)
        campaign.run(20)
        assert {node.node_id for node in campaign.strategy.node_history} == set(campaign.nodes)
