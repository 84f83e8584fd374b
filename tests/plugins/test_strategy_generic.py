from random import Random

import pytest

import kapso
from kapso import Parent, SearchNode
from kapso.testing import StrategyContract
from kapso_strategy_generic import GenericStrategy


class TestContract(StrategyContract):
    @pytest.fixture(params=["best", "baseline"])
    def strategy(self, request):
        return GenericStrategy({"parent_policy": request.param})


def after(*results, direction="maximize", **params):
    strategy = GenericStrategy(params)
    strategy.objective = kapso.Objective(direction=direction, baseline_score=0)
    for node_id, fields in enumerate(results):
        strategy.observe(SearchNode(node_id=node_id, branch_name=f"b{node_id}", **fields))
    return strategy


def propose(strategy):
    direction, node_id = strategy.objective.direction, strategy.iteration_count
    return strategy.propose(
        kapso.ProposalContext(goal="", direction=direction, random=Random(0), node_id=node_id)
    )


def failure(error):
    return {"outcome": "eval_failed", "had_error": True, "error": error}


@pytest.mark.parametrize(("direction", "winner"), [("maximize", 1), ("minimize", 2)])
def test_best_is_the_default_and_takes_the_earliest_best_in_the_direction(direction, winner):
    strategy = after(*({"score": s} for s in (-2, -1, -3, -1, -3)), direction=direction)
    assert propose(strategy).parent == Parent(f"b{winner}", winner)


def test_failed_invalid_and_unscored_nodes_are_never_parents():
    unfit = [{"score": 9, "had_error": True}, {"score": 9, "evaluation_valid": False}, failure("x")]
    assert propose(after(*unfit)).parent == Parent("main", None)
    assert propose(after(*unfit, {"score": -5})).parent == Parent("b3", 3)


def test_other_metrics_do_not_affect_the_choice():
    strategy = after({"score": 1, "metrics": {"speed": 99}}, {"score": 2, "metrics": {"speed": 0}})
    assert propose(strategy).parent.node_id == 1


def test_the_baseline_policy_always_starts_from_main():
    assert propose(after({"score": 5}, parent_policy="baseline")).parent == Parent("main", None)


@pytest.mark.parametrize("policy", ["bets", "", None, 1])
def test_an_unknown_policy_fails_at_initialization(policy):
    with pytest.raises(kapso.ConfigurationError, match=r"parent_policy.*best"):
        GenericStrategy({"parent_policy": policy})


@pytest.mark.parametrize(("saved", "configured"), [("best", "baseline"), ("baseline", "best")])
def test_a_state_saved_under_another_policy_is_incompatible(saved, configured):
    state = after(parent_policy=saved).dump_state()
    assert state["parent_policy"] == saved
    with pytest.raises(
        kapso.RunCheckpointIncompatibleError, match=f"'{saved}', not '{configured}'"
    ):
        after(parent_policy=configured).load_state(state)


def test_a_state_without_a_policy_reads_as_best():
    state = {"node_history": [], "iteration_count": 1, "previous_errors": []}
    strategy = after()
    strategy.load_state(state)
    assert strategy.dump_state() == {**state, "parent_policy": "best"}
    with pytest.raises(kapso.RunCheckpointIncompatibleError):
        after(parent_policy="baseline").load_state(state)


def test_the_latest_distinct_errors_are_kept_and_shown_after_a_failure():
    failures = [failure(f"error {n}") for n in (0, 1, 2, 3, 4, 5, 3)]
    strategy = after(*failures)
    assert strategy.dump_state()["previous_errors"] == [f"error {n}" for n in (1, 2, 4, 5, 3)]
    assert "error 5" in propose(strategy).guidance
    assert propose(after(*failures, {"score": 1})).guidance is None
    assert len(propose(after(failure("long " * 9999))).guidance) < 500
