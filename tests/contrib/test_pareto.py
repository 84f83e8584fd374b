from collections import Counter
from random import Random

import attrs
import pytest

import kapso
from kapso.testing import StrategyContract
from kapso_strategy_pareto import ParetoStrategy
from support import MEASURE_ONCE
from support.campaigns import evolve, nodes

SMALL = (("size", "minimize"),)


class TestContract(StrategyContract):
    @pytest.fixture(params=["auto", "metrics"])
    def strategy(self, request):
        return ParetoStrategy({"over": request.param})


def seen(history, params=None, **objective):
    strategy = ParetoStrategy(params)
    strategy.objective = kapso.Objective(**objective)
    for node_id, fields in enumerate(history):
        strategy.observe(kapso.SearchNode(node_id=node_id, **fields))
    return strategy


def proposals(strategy, cases=lambda node_id: {}):
    context = kapso.ProposalContext(
        goal="", direction="maximize", random=Random(), node_id=99, cases=cases
    )
    return [strategy.propose(attrs.evolve(context, random=Random(n))) for n in range(300)]


def parents(*arguments):
    return Counter(proposal.parent.node_id for proposal in proposals(*arguments))


def sized(*pairs):
    return [{"score": score, "metrics": {"size": size}} for score, size in pairs]


def with_cases(*rows):
    """Nodes whose score is the sum of their cases, and the function that gives these."""
    return [{"score": sum(row)} for row in rows], lambda node_id: {
        f"case {n}": {"score": score, "feedback": ""} for n, score in enumerate(rows[node_id])
    }


def test_parents_and_inspirations_come_from_the_front():
    drawn = proposals(seen(sized((9, 50), (5, 10), (4, 20), (1, 1)), trade_off=SMALL))
    assert {p.parent.node_id for p in drawn} == {n for p in drawn for n in p.inspirations}
    assert {p.parent.node_id for p in drawn} == {0, 1, 3}
    assert "maximize score, minimize size" in drawn[0].guidance


def test_a_rejected_node_is_no_parent_and_hides_no_other():
    history = sized((9, 1), (5, 10), (4, 20))
    history[0]["rejected_by_user"] = True
    assert {*parents(seen(history, trade_off=SMALL))} == {1}
    history, cases = with_cases([9, 9], [1, 0], [0, 1])
    history[0]["rejected_by_user"] = True
    assert {*parents(seen(history), cases)} == {1, 2}


@pytest.mark.parametrize(("sign", "direction"), [(1, "maximize"), (-1, "minimize")])
def test_a_node_is_drawn_as_often_as_it_leads_on_cases(sign, direction):
    rows = [1, 1, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0], [0, 0, 0, 0]
    history, cases = with_cases(*([sign * score for score in row] for row in rows))
    drawn = parents(seen(history, direction=direction), cases)
    assert {*drawn} == {0, 1}
    assert 2 * drawn[1] < drawn[0] < 4 * drawn[1]


def test_the_best_node_stays_a_parent_though_it_leads_on_no_case():
    history, cases = with_cases([3, 0], [0, 3], [2, 2])
    assert {*parents(seen(history), cases)} == {0, 1, 2}
    assert {*parents(seen(history, {"over": "metrics"}), cases)} == {2}


def test_cases_are_read_once_and_a_restart_changes_no_proposal():
    history, cases = with_cases([1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1])
    strategy, read = seen(history[:2]), []
    proposals(strategy, lambda node_id: read.append(node_id) or cases(node_id))
    assert read == [0, 1]
    for node in seen(history).node_history[2:]:
        strategy.observe(node)
    (restarted := ParetoStrategy()).load_state(strategy.dump_state())
    assert proposals(restarted, cases) == proposals(strategy, cases)


def test_the_baseline_is_a_parent_while_it_beats_every_node():
    assert {*parents(seen(sized((1, 1)), baseline_score=2.0))} == {None, 0}
    assert {*parents(seen(sized((3, 1)), baseline_score=2.0))} == {0}


def test_a_campaign_builds_on_a_small_node_that_is_not_the_best():
    evolve(
        search_strategy="pareto",
        trade_off={"size": "minimize"},
        agent_command="echo $(( KAPSO_NODE_ID + 1 )) > value.txt",
        eval_command="sh evaluate.sh; echo size: $(cat value.txt)",
        editable=["value.txt"],
        max_iterations=6,
        **MEASURE_ONCE,
    )
    assert any(node.parent_node_id < node.node_id - 1 for node in nodes()[1:])
