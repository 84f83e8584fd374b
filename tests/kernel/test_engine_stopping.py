"""The breaker, rate limits, the target and the StopToken."""

import time

import pytest

import kapso
from support import campaigns, run_kapso, wait_for
from support.crashing import Adder, Reader, evolve, hold, nodes, status

FAILED = kapso.AgentResult(error="No credit.", usage=kapso.Usage(0))


def outcomes():
    return [node.outcome for node in nodes()]


def limited(retry_at=None, cost=0):
    usage = kapso.Usage(cost)
    return kapso.AgentResult(
        error="Slow down.", failure="rate_limited", retry_at=retry_at, usage=usage
    )


class Waits(list):
    """An `on_event` that notes how long each wait is, and moves the clock past it."""

    def __init__(self, monkeypatch):
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + sum(self))

    def __call__(self, event):
        if isinstance(event, kapso.Waiting):
            assert event.reason == "Slow down."
            self.append(event.until - time.time())

    def __bool__(self):
        return True


def test_three_agent_failures_in_a_row_stop_the_program_with_the_cause(tmp_path):
    agent = f"test -e {tmp_path}/paid || {{ echo No credit. >&2; exit 9; }}; echo 1 > value.txt"
    campaigns.evolve(agent_command=agent, max_iterations=0)
    done = run_kapso("resume", "campaign", status=1)
    for words in ("3 times in a row", "status 9", "No credit.", "kapso resume campaign"):
        assert words in done.stderr.partition("Error:")[2]
    assert (status()["status"], status()["stopped_reason"]) == ("running", "error")
    (tmp_path / "paid").touch()
    kapso.Kapso().resume("campaign", iterations=1)
    assert outcomes() == ["agent_failed"] * 3 + ["scored"]


def test_a_success_resets_the_breaker():
    evolve(Adder(lambda request: request.node_id != 2 and FAILED), iterations=5)
    assert outcomes() == ["agent_failed"] * 2 + ["scored"] + ["agent_failed"] * 2


def test_agent_timeouts_trip_the_breaker():
    with pytest.raises(kapso.RunStoppedError, match=r"3 times in a row.*timed out"):
        campaigns.evolve(agent_command="sleep 60", agent_timeout=0.05, max_iterations=9)
    assert outcomes() == ["timeout"] * 3


def test_the_breaker_stops_parallel_workers_too():
    with pytest.raises(kapso.RunStoppedError, match="No credit"):
        evolve(agent := Adder(lambda _: FAILED), workers=4, iterations=50)
    assert 3 <= len(agent.calls) <= 6


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("scored", {"agent_command": "echo -1$KAPSO_NODE_ID > value.txt"}),
        ("no_change", {"agent_command": "true"}),
        ("eval_failed", {"agent_command": "echo broken > value.txt"}),
        ("check_failed", {"check": ["grep -q 0 value.txt"]}),
        ("rejected", {"agent_command": "touch other", "editable": ["value.txt"]}),
    ],
)
def test_bad_candidates_do_not_trip_the_breaker(outcome, options):
    campaigns.evolve(max_iterations=4, **options)
    assert outcomes() == [outcome] * 4


def test_evaluations_that_time_out_do_not_trip_the_breaker():
    class Slow(Reader):
        def evaluate(self, request):
            late = request.node_id is not None
            return kapso.EvaluationResult(timed_out=True) if late else super().evaluate(request)

    evolve(None, Slow(), iterations=4)
    assert outcomes() == ["timeout"] * 4


def test_an_agent_that_cannot_be_used_stops_the_run_and_uses_no_iteration():
    gone = kapso.AgentResult(error="Log in again.", failure="unavailable")
    with pytest.raises(kapso.RunStoppedError, match=r"Log in again\.\n.*kapso resume campaign"):
        evolve(Adder(lambda _: gone))
    evolve(iterations=1)
    assert [(node.node_id, node.score) for node in nodes()] == [(0, 1)]


def test_rate_limits_are_waited_out_with_growing_pauses_and_use_no_iteration(monkeypatch):
    waits, replies = Waits(monkeypatch), [limited()] * 8 + [limited(cost=0.25)] * 2
    evolve(Adder(lambda _: replies and replies.pop()), iterations=1, on_event=waits)
    assert waits == pytest.approx([5, 10, 20, 40, 80, 160, 320, 640, 900, 900], abs=2)
    # Each try goes on from the files of the one before.
    assert [(node.score, node.cost) for node in nodes()] == [(11, 1.5)]


def test_a_limit_that_names_its_end_is_waited_out_until_then(monkeypatch):
    waits, replies = Waits(monkeypatch), [limited(time.time() + 7200)]
    evolve(Adder(lambda _: replies and replies.pop()), iterations=1, on_event=waits)
    assert (waits, outcomes()) == ([pytest.approx(7200, abs=60)], ["scored"])


@pytest.mark.parametrize("retry_at", [0.5, 1e12, float("inf"), float("nan")])
def test_an_end_that_makes_no_sense_gives_the_usual_pauses(monkeypatch, retry_at):
    waits, replies = Waits(monkeypatch), [limited(retry_at)] * 3
    evolve(Adder(lambda _: replies and replies.pop()), iterations=1, on_event=waits)
    assert (waits, outcomes()) == (pytest.approx([5, 10, 20], abs=2), ["scored"])


def test_a_repair_goes_on_with_its_conversation_after_a_limit(monkeypatch):
    replies = [limited()]

    def implement(request):
        (request.workdir / "value.txt").write_text("broken\n")
        return kapso.AgentResult(resume_state="turn one")

    def repair(request):
        (request.workdir / "value.txt").write_text("7\n")
        return replies and replies.pop()

    agent = campaigns.Scripted(implement=implement, repair=repair)
    campaigns.evolve(coding_agent=agent, on_event=Waits(monkeypatch))
    assert [request.resume_state for request in agent.requests] == [None, "turn one", "turn one"]
    assert nodes()[0].score == 7


def test_a_stop_ends_a_wait():
    stop = kapso.StopToken()
    result = evolve(
        Adder(lambda _: limited(time.time() + 7200)),
        stop=stop,
        on_event=lambda event: isinstance(event, kapso.Waiting) and stop.stop(),
    )
    assert (result.metadata["stopped_reason"], nodes()) == ("interrupted", ())


def test_the_time_budget_ends_a_wait(monkeypatch):
    def run_out(event):
        if isinstance(event, kapso.Waiting):
            real = time.monotonic
            monkeypatch.setattr(time, "monotonic", lambda: real() + 3600)

    agent = Adder(lambda _: limited(time.time() + 7200))
    result = evolve(agent, time_budget="1h", on_event=run_out)
    assert (result.metadata["stopped_reason"], len(agent.calls)) == ("budget_exhausted", 1)


def test_reaching_the_target_does_not_wait_for_the_other_workers():
    def edit(request):
        if request.node_id != 1:
            kapso.current_step().report(kapso.Usage(0.25))
        hold(lambda: request.node_id == 1 and status()["cumulative_cost"] == 0.5)

    result = evolve(Adder(edit), workers=3, target=1)
    assert result.succeeded and [node.node_id for node in nodes()] == [1]
    assert (status()["status"], status()["cumulative_cost"]) == ("completed", 1.5)
    assert [step["node_id"] for step in status()["interrupted_steps"]] == [0, 2]


def test_a_gentle_stop_keeps_the_running_steps_and_starts_no_other():
    stop = kapso.StopToken()

    def edit(request):
        wait_for(lambda: len(agent.calls) == 2)
        stop.stop()
        kapso.current_step().check()

    result = evolve(agent := Adder(edit), evaluator := Reader(), workers=2, stop=stop)
    assert (result.metadata["stopped_reason"], {*evaluator.measured}) == ("interrupted", {None})
    evolve(agent := Adder(), iterations=2)
    assert (agent.calls, outcomes(), status()["interrupted_steps"]) == ([], ["scored"] * 2, [])


def test_a_keyboard_interrupt_in_python_cuts_off_the_steps_and_frees_the_campaign():
    def interrupt(event):
        if isinstance(event, kapso.NodeFinalized):
            raise KeyboardInterrupt

    def edit(request):
        hold(lambda: request.node_id == 0 and len(agent.calls) == 2)

    with pytest.raises(KeyboardInterrupt):
        evolve(agent := Adder(edit), workers=2, on_event=interrupt)
    assert status()["interrupted_steps"] == [{"node_id": 1, "step": "implement", "cost": None}]
    evolve(iterations=1)
    assert outcomes() == ["scored"] * 2
