"""Several candidates in flight."""

import threading

import pytest

import kapso
from support import crashing, git, wait_for
from support.crashing import Adder, Crowd, Reader, evolve, hold, nodes, status


def finalized():
    return [node.node_id for node in kapso.CampaignView("campaign").history]


def assert_lineage(tmp_path):
    by_id = {node.node_id: node for node in nodes()}
    for node in nodes():
        parent = by_id.get(node.parent_node_id)
        assert node.score == (parent.score if parent else 0) + 1
        assert git("campaign", "rev-parse", f"{node.commit}^") == git(
            "campaign", "rev-parse", parent.commit if parent else "main"
        )
        assert not parent or parent.node_id < node.node_id
    crashing.assert_tidy(tmp_path / "campaign")


def test_a_slow_candidate_holds_up_no_other(tmp_path):
    def first_is_last(request):
        hold(lambda: request.node_id or len(finalized()) == 4)

    result = evolve(Adder(first_is_last), workers=2, iterations=5)
    assert finalized() == [1, 2, 3, 4, 0]
    assert [node.parent_node_id for node in nodes()] == [None, None, 1, 2, 3]
    assert (result.metadata["best_node_id"], result.metadata["cumulative_cost"]) == (4, 5)
    assert_lineage(tmp_path)


@pytest.mark.parametrize(("eval_workers", "most"), [(None, 4), (1, 1), (2, 2), (9, 4)])
def test_agents_and_evaluations_each_fill_their_own_limit(tmp_path, eval_workers, most):
    agents, evaluations, edits = Crowd(), Crowd(), []

    def edit(request):
        with agents.inside():
            hold(lambda: agents.most >= 4)

    def measure(request):
        if request.node_id is not None:
            with evaluations.inside():
                hold(lambda: evaluations.most >= most and len(edits) >= 4)
                kapso.current_step().sleep(0.03)  # room for one too many to come in

    def count_edits(event):
        if isinstance(event, kapso.StepFinished) and event.step == "implement":
            edits.append(event.node_id)

    options = {"workers": 4, "eval_workers": eval_workers, "on_event": count_edits}
    evolve(Adder(edit), Reader(measure), iterations=8, **options)
    assert (agents.most, evaluations.most, sorted(edits)) == (4, most, list(range(8)))
    assert_lineage(tmp_path)


def test_an_exclusive_evaluator_measures_alone():
    crowd = Crowd()

    def measure(request):
        with crowd.inside():
            kapso.current_step().sleep(0.05)

    evaluator = Reader(measure)
    evaluator.exclusive = True
    evolve(None, evaluator, workers=4, iterations=4)
    assert (crowd.most, len(nodes())) == (1, 4)


def test_no_more_candidates_start_than_were_asked_for():
    evolve(agent := Adder(), workers=8, iterations=3)
    assert sorted(agent.calls) == [(0, "implement"), (1, "implement"), (2, "implement")]


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_a_resume_with_another_number_of_workers_takes_up_the_open_candidates(tmp_path, workers):
    stop, all_there = kapso.StopToken(), threading.Barrier(4)

    def cut_off(request):
        if request.node_id is not None:
            all_there.wait(60)
            stop.stop(now=True)
            hold()

    evolve(None, Reader(cut_off), workers=4, iterations=9, stop=stop)
    assert (nodes(), len(status()["open_candidates"])) == ((), 4)

    crowd = Crowd()

    def measure(request):
        with crowd.inside():
            hold(lambda: crowd.most >= min(workers, 3))

    evolve(agent := Adder(), Reader(measure), workers=workers, iterations=3)
    assert (agent.calls, sorted(finalized()), crowd.most) == ([], [0, 1, 2], min(workers, 3))
    result = evolve(agent, iterations=2)
    assert (agent.calls, result.metadata["cumulative_cost"]) == ([(4, "implement")], 5)
    assert kapso.CampaignView("campaign").settings.workers == workers
    assert_lineage(tmp_path)


def test_a_resume_fills_the_gap_below_nodes_that_ended_early(tmp_path):
    stop = kapso.StopToken()

    def stall_first(request):
        if request.node_id == 0:
            wait_for(lambda: len(finalized()) == 2)
            stop.stop(now=True)
            hold()

    evolve(Adder(stall_first), workers=2, iterations=3, stop=stop)
    evolve(workers=1, iterations=2)
    assert finalized() == [1, 2, 0, 3]
    assert [node.parent_node_id for node in nodes()] == [None, None, 1, 2]
    assert_lineage(tmp_path)


def test_one_workers_error_loses_no_other_workers_edit():
    def edit(request):
        if request.node_id == 0:
            wait_for(lambda: len(agent.calls) == 3)
            raise RuntimeError("a bug")
        wait_for(lambda: status()["interrupted_steps"])

    with pytest.raises(kapso.PluginError, match="a bug"):
        evolve(agent := Adder(edit), workers=3, iterations=3)
    evolve(agent := Adder(), iterations=3 - len(nodes()))
    assert (agent.calls, [node.score for node in nodes()]) == ([(0, "implement")], [1, 1, 1])


@pytest.mark.parametrize("strategy", ["generic", {"type": "tree", "params": {"merge": False}}])
def test_many_workers_keep_the_lineage(tmp_path, strategy):
    evolve(workers=8, iterations=24, search_strategy=strategy)
    assert [node.node_id for node in nodes()] == list(range(24))
    assert_lineage(tmp_path)
