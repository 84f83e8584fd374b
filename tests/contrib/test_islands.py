from random import Random

import pytest

import kapso
from kapso.testing import StrategyContract
from kapso_strategy_islands import IslandsStrategy


class TestContract(StrategyContract):
    @pytest.fixture(params=[{}, {"features": {"size": 20}, "migration_interval": 5}])
    def strategy(self, request):
        return IslandsStrategy(request.param)


def settled(results, baseline=None, **params):
    """Islands that have seen one node for each pair of a score and a size."""
    strategy = IslandsStrategy(params)
    strategy.objective = kapso.Objective(baseline_score=baseline)
    for node_id, (score, size) in enumerate(results):
        metrics = {"score": score, "size": size}
        strategy.observe(
            kapso.SearchNode(node_id=node_id, score=score, metrics=metrics, data={"island": 0})
        )
    return strategy


def proposals(strategy, node_id=600):
    return [
        strategy.propose(
            kapso.ProposalContext(goal="", direction="maximize", random=Random(n), node_id=node_id)
        )
        for n in range(200)
    ]


def parents(strategy, node_id=600):
    return [proposal.parent.node_id for proposal in proposals(strategy, node_id)]


def test_each_cell_keeps_its_best_and_better_elites_breed_more():
    chosen = parents(settled([(5, 1), (7, 9), (6, 2), (1, 10)], islands=1, features={"size": 10}))
    assert set(chosen) == {1, 3}
    assert chosen.count(1) > 2 * chosen.count(3)


def test_without_features_the_other_metrics_are_divided_at_powers_of_two():
    results = [(1, 4), (2, 7), (3, 8), (4, -8), (5, 0)]
    assert set(parents(settled(results, islands=1))) == {1, 2, 3, 4}


def test_islands_stay_apart_until_their_best_migrates_to_the_next():
    results = [(9, 1), (2, 1), (3, 1), (0, 1)]
    for interval, leaders in [(5, [{0}, {1}, {2}]), (4, [{0}, {0}, {2}])]:
        strategy = settled(results, islands=3, migration_interval=interval)
        assert [set(parents(strategy, 600 + island)) for island in range(3)] == leaders


def test_other_elites_are_handed_over_as_inspiration():
    strategy = settled([(1, 1), (2, 2), (3, 4), (0, 4)], islands=1)
    for proposal in proposals(strategy):
        assert set(proposal.inspirations) == {0, 1, 2} - {proposal.parent.node_id}
    assert proposals(settled([(1, 1), (2, 2)], inspirations=0))[0].inspirations == ()


def test_a_baseline_that_nothing_beats_breeds_most():
    chosen = parents(settled([(1, 1)], baseline=5, islands=1))
    assert chosen.count(None) > 2 * chosen.count(0) > 0


def test_a_full_island_gives_up_its_worst_cells():
    results = [(n, n) for n in range(100)]
    strategy = settled(results, islands=1, features={"size": 1}, inspirations=99)
    proposal = proposals(strategy)[0]
    assert {proposal.parent.node_id, *proposal.inspirations} == set(range(36, 100))


def test_a_feature_that_the_evaluator_never_reports_stops_the_run():
    with pytest.raises(kapso.RunStoppedError, match="'szie'"):
        proposals(settled([(1, 1)] * 5, features={"szie": 1}))


@pytest.mark.parametrize(
    "params",
    [{"islands": 0}, {"features": {"size": 0}}, {"migration_interval": 0}, {"inspirations": -1}],
)
def test_a_parameter_out_of_range_is_named(params):
    with pytest.raises(kapso.ConfigurationError, match=next(iter(params))):
        IslandsStrategy(params)
