"""Money and time, counted across calls and kills."""

import json
import signal
import time
from pathlib import Path

import pytest

import kapso
from support import MEASURE_ONCE, crashing, wait_for
from support.campaigns import Notices, Scripted
from support.crashing import Adder, Crowd, Reader, evolve, exit_status, fork, hold, nodes, status


def ending(result):
    return tuple(result.metadata[key] for key in ("status", "stopped_reason", "cumulative_cost"))


def caps(agent):
    return [request.max_cost for request in agent.requests]


@pytest.fixture
def skip_time(monkeypatch):
    """A function that moves the clock on by so many seconds."""
    real, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(skipped))
    return skipped.append


def test_a_cost_budget_counts_across_calls_and_need_not_be_repeated():
    assert ending(evolve(iterations=2, cost_budget=3)) == ("running", "max_iterations", 2)
    assert ending(evolve(iterations=9)) == ("completed", "budget_exhausted", 3)
    with pytest.raises(kapso.RunCheckpointCompletedError, match=r"kapso fork .* --cost-budget 6"):
        evolve()


def test_a_budget_can_be_raised_but_not_set_below_the_spend():
    evolve(iterations=2, cost_budget=3)
    with pytest.raises(kapso.ConfigurationError, match=r"used \$2 already"):
        evolve(cost_budget=2)
    assert ending(evolve(cost_budget=5)) == ("completed", "budget_exhausted", 5)


def test_cents_add_up_exactly():
    assert ending(evolve(Adder(cost=0.1), cost_budget=0.8)) == (
        "completed",
        "budget_exhausted",
        0.8,
    )


def test_calls_that_were_killed_use_up_the_budget():
    def spend_and_die(request):
        kapso.current_step().report(kapso.Usage(cost=1))
        crashing.die()

    for _ in range(2):
        doomed = fork(lambda: evolve(Adder(spend_and_die), cost_budget=2))
        assert exit_status(doomed) == -signal.SIGKILL
    assert ending(evolve(agent := Adder())) == ("completed", "budget_exhausted", 2)
    assert agent.calls == []


def test_a_call_that_was_killed_before_it_named_its_cost_counts_as_much_as_others():
    evolve(iterations=1, cost_budget=6)
    for _ in range(2):
        doomed = fork(lambda: evolve(Adder(lambda request: crashing.die())))
        assert exit_status(doomed) == -signal.SIGKILL
    evolve(iterations=1)
    result = evolve(iterations=9)
    assert ending(result) == ("completed", "budget_exhausted", 4)
    assert "$4.00 of $6.00 are used, and about $2.00 for steps" in result.metadata["stop_detail"]


def test_so_does_one_that_a_resume_finds_with_no_other_call_to_go_by():
    def die_in_the_third(request):
        return crashing.die() if request.node_id == 2 else None

    doomed = fork(lambda: evolve(Adder(die_in_the_third), iterations=9, cost_budget=3))
    assert exit_status(doomed) == -signal.SIGKILL
    assert ending(evolve(agent := Adder(), iterations=9)) == ("completed", "budget_exhausted", 2)
    assert agent.calls == []


def test_the_edit_that_spends_the_budget_is_measured_but_not_reviewed():
    agent = Adder(roles=("ideate", "implement", "review"))
    assert ending(evolve(agent, cost_budget=2.5)) == ("completed", "budget_exhausted", 2)
    assert (agent.calls, nodes()[0].score) == ([(0, "ideate"), (0, "implement")], 1)


def test_no_edit_starts_once_ideation_has_spent_the_budget():
    agent = Adder(roles=("ideate", "implement"))
    assert ending(evolve(agent, cost_budget=1)) == ("completed", "budget_exhausted", 1)
    assert (agent.calls, nodes()) == ([(0, "ideate")], ())


def test_a_paid_edit_is_measured_after_a_kill_although_the_budget_is_spent():
    evaluator = Reader(lambda request: request.node_id is None or crashing.die())
    assert exit_status(fork(lambda: evolve(None, evaluator, cost_budget=1))) == -signal.SIGKILL
    assert ending(evolve(iterations=0)) == ("running", "max_iterations", 1)
    assert ending(evolve(agent := Adder())) == ("completed", "budget_exhausted", 1)
    assert (agent.calls, nodes()[0].score) == ([], 1)


def test_what_an_evaluator_spends_counts_too():
    class Paid(Reader):
        def evaluate(self, request):
            return kapso.EvaluationResult(metrics=super().evaluate(request).metrics, cost=0.5)

    assert ending(evolve(None, Paid(), cost_budget=3.5, **MEASURE_ONCE)) == (
        "completed",
        "budget_exhausted",
        3.5,
    )
    assert [node.cost for node in nodes()] == [1.5, 1.5]


def test_eight_workers_reserve_what_they_will_spend():
    crowd = Crowd()

    def edit(request):
        with crowd.inside():
            hold(lambda: request.node_id == 0 or crowd.most >= 4)

    result = evolve(agent := Adder(edit), workers=8, iterations=50, cost_budget=5)
    assert ending(result) == ("completed", "budget_exhausted", 5)
    assert (caps(agent), crowd.most, len(nodes())) == ([5, 1, 1, 1, 1], 4, 5)


@pytest.mark.parametrize(("workers", "budget"), [(1, 3.5), (4, 10), (4, 12.5)])
def test_calls_of_a_steady_price_never_overrun_beside_free_merges(workers, budget):
    def edit(request):
        (request.workdir / f"{request.node_id}.gain").touch()

    class Files(kapso.Evaluator):
        def evaluate(self, request):
            return kapso.EvaluationResult(metrics={"score": len([*request.workdir.glob("*.gain")])})

    agent = Scripted(1.0, ideate=lambda _: "Add.", implement=edit, review=lambda _: "Fair.")
    options = {"workers": workers, "cost_budget": budget, "strategy": "tree"}
    result = evolve(agent, Files(), iterations=99, **options, **MEASURE_ONCE)
    assert ending(result) == ("completed", "budget_exhausted", int(budget))
    assert workers == 1 or any(node.merged_from for node in nodes())


@pytest.mark.parametrize("budget", [12, 15.5, 20])
def test_nor_do_they_beside_paid_measurements_of_other_workers(budget):
    def edit(request):
        time.sleep(0.03 * (request.node_id % 4))
        (request.workdir / f"{request.node_id}.gain").touch()

    class Paid(kapso.Evaluator):
        def evaluate(self, request):
            time.sleep(0.02)
            score = len([*request.workdir.glob("*.gain")])
            return kapso.EvaluationResult(metrics={"score": score}, cost=0.5)

    agent = Scripted(1.0, ideate=lambda _: "Add.", implement=edit, review=lambda _: "Fair.")
    options = {"workers": 4, "cost_budget": budget, "strategy": "tree"}
    result = evolve(agent, Paid(), iterations=99, **options, **MEASURE_ONCE)
    assert budget - 3 <= result.metadata["cumulative_cost"] <= budget
    assert result.metadata["stopped_reason"] == "budget_exhausted"
    assert kapso.CampaignView(result.code_path).best.reviewed


def test_a_dollar_cap_is_what_is_left_and_there_is_none_without_a_budget():
    evolve(agent := Adder(), iterations=1)
    evolve(agent, cost_budget=3.5)
    assert caps(agent) == [None, 2.5, 1.5]


def test_parallel_calls_that_each_spend_their_cap_spend_the_budget_exactly():
    def edit(request):
        if request.node_id:
            # Node 1 ends well before the others, whose caps still hold the rest of the budget.
            hold(lambda: len(agent.calls) >= 4 and (request.node_id == 1 or len(nodes()) > 1))
            return kapso.AgentResult(usage=kapso.Usage(request.max_cost))

    result = evolve(agent := Adder(edit), workers=3, cost_budget=11)
    assert ending(result) == ("completed", "budget_exhausted", pytest.approx(11))
    assert caps(agent) == pytest.approx([11, 10 / 3, 10 / 3, 10 / 3])


def test_an_edit_that_its_cap_cut_short_is_measured():
    def capped(request):
        return kapso.AgentResult(error="Out of money.", usage=kapso.Usage(request.max_cost))

    assert ending(evolve(Adder(capped), cost_budget=2)) == ("completed", "budget_exhausted", 2)
    assert [(node.outcome, node.score) for node in nodes()] == [("scored", 1)]


def test_an_unknown_cost_is_not_taken_for_none():
    result = evolve(Adder(cost=None), iterations=2, cost_budget=1, on_event=(said := Notices()))
    assert said.mention("reports no cost")
    assert (result.metadata["unpriced_calls"], nodes()[0].cost) == (2, None)


def test_a_time_budget_counts_across_calls_but_not_between_them(skip_time):
    slow = Adder(lambda request: skip_time(1000))
    assert ending(evolve(slow, iterations=2, time_budget=2900)) == ("running", "max_iterations", 2)
    skip_time(50_000)
    with pytest.raises(kapso.ConfigurationError, match="larger --time-budget"):
        evolve(slow, time_budget="10m")
    assert ending(evolve(slow)) == ("completed", "budget_exhausted", 3)
    assert [node.score for node in nodes()] == [1, 2, 3]


def test_the_time_of_a_killed_step_counts(skip_time):
    def dawdle_and_die(request):
        skip_time(1000)
        wait_for(lambda: json.loads(Path("campaign/.kapso/lock").read_text())["seconds"] > 1000)
        crashing.die()

    doomed = fork(lambda: evolve(Adder(dawdle_and_die), time_budget=1000))
    assert exit_status(doomed) == -signal.SIGKILL and status()["seconds"] > 1000
    assert ending(evolve(agent := Adder())) == ("completed", "budget_exhausted", 0)
    assert agent.calls == []
