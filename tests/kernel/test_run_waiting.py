"""Trouble that is not the candidate's costs no iteration and no money."""

import json
import shlex
import signal
import time
from pathlib import Path

import pytest

import kapso
from support import EVALUATE, INCREMENT, crashing, kapso_json, make_repo, run_kapso
from support.campaigns import Notices, Scripted, count_up, evolve, nodes
from support.crashing import Reader

REFUSED = "echo 'ConnectionError: [Errno 111] Connection refused'; exit 1"


def unless_down(trouble):
    Path("run.sh").write_text(f"if test -e {Path.cwd()}/down; then {trouble}; fi; {EVALUATE}")
    return f"sh {Path.cwd()}/run.sh"


def going_down(at=0):
    """An agent at whose candidate `at` the evaluator goes down, and that can repair."""

    def edit(request):
        count_up(request, by=request.node_id + 1)
        if request.node_id == at:
            Path("down").touch()

    return Scripted(0.5, implement=edit, repair=lambda _: "Nothing to mend.")


def back_up(event):
    if isinstance(event, kapso.Waiting):
        Path("down").unlink(missing_ok=True)


@pytest.mark.parametrize(
    "trouble", ["exit 75", """echo '{"retry": 0.1}' > $KAPSO_RESULT; exit""", REFUSED]
)
def test_an_evaluator_that_is_down_is_waited_for_and_reaches_no_prompt(trouble):
    agent = going_down(1)
    evolve(
        coding_agent=agent, eval_command=unless_down(trouble), max_iterations=3, on_event=back_up
    )
    assert [node.score for node in nodes()] == [1, 3, 6] and not agent.prompts("repair")
    assert not any(
        "refused" in prompt or "75" in prompt.split() for prompt in agent.prompts("implement")
    )


@pytest.mark.parametrize("place", ["setup", "check"])
@pytest.mark.parametrize("trouble", ["exit 75", REFUSED])
def test_setup_and_checks_can_be_down_too(place, trouble):
    evolve(coding_agent=going_down(), **{place: unless_down(trouble)}, on_event=back_up)
    assert nodes()[0].score == 1


def test_a_silent_outage_is_found_and_the_edits_that_it_hit_get_their_scores():
    (agent := going_down(1)).cost = 0
    options = {"coding_agent": agent, "eval_command": unless_down("echo Xyzzy; exit 1")}
    evolve(**options, max_iterations=5, on_event=back_up)
    assert [node.score for node in nodes()] == [1, 3, 4, 5, 10]
    assert "Xyzzy" not in agent.prompts("implement")[-1]


def test_a_node_that_leads_once_it_is_measured_again_is_announced():
    (agent := going_down()).cost = 0
    options = {"coding_agent": agent, "eval_command": unless_down("exit 1")}
    evolve(**options, max_iterations=2)
    Path("down").unlink()
    evolve(**options, max_iterations=0, resume=True, notify="cat >> heard")
    heard = [json.loads(line) for line in Path("heard").read_text().splitlines()]
    assert [(e["node_id"], e["score"]) for e in heard if e["event"] == "best"] == [(0, 1), (1, 2)]


def test_no_repair_is_paid_for_a_silent_outage():
    agent = going_down(1)
    options = {"coding_agent": agent, "eval_command": unless_down("echo Xyzzy; exit 1")}
    evolve(**options, max_iterations=3, on_event=back_up)
    assert [node.score for node in nodes()] == [1, 3, 6]
    assert not any("Xyzzy" in request.prompt for request in agent.requests)


def test_failures_that_an_outage_caused_at_the_end_of_a_call_are_measured_by_the_next():
    (agent := going_down()).cost = 0
    options = {"coding_agent": agent, "eval_command": unless_down("exit 1")}
    evolve(**options, max_iterations=2, on_event=(notices := Notices()))
    assert notices.mention("The evaluator is down", "node 0, 1")
    Path("down").unlink()
    assert evolve(**options, max_iterations=0, resume=True).metadata["best_score"] == 2


def test_one_failure_of_the_evaluator_does_not_cost_the_verdict():
    def fail_once(event):
        if isinstance(event, kapso.NodeFinalized):
            Path("down").touch()

    command = unless_down(f"rm {Path.cwd()}/down; exit 1")
    assert evolve(eval_command=command, on_event=fail_once).metadata["verdict"] == "improved"


def test_a_command_agent_whose_last_words_name_an_outage_is_waited_for():
    agent = f"if test -e {Path.cwd()}/down; then echo Connection refused >&2; exit 7; fi; "
    Path("down").touch()
    evolve(agent_command=agent + INCREMENT, on_event=back_up)
    assert [node.score for node in nodes()] == [1]


@pytest.mark.parametrize("trouble", ["exit 75", "exit 1"])
@pytest.mark.slow
def test_past_max_outage_the_run_stops_and_its_hint_finishes_the_call(trouble):
    agent = f"{INCREMENT}; echo $KAPSO_NODE_ID > id; cd {Path.cwd()}; mkdir once && touch down; :"
    task = ["-g", "Go", "--initial-repo", make_repo("repo"), "-o", "campaign", "-i", "4"]
    task += ["--agent-command", agent, "--eval", unless_down(trouble), "--max-outage", "0.3"]
    said = run_kapso("evolve", *task, status=1).stderr
    assert "max_outage" in kapso_json("status", "campaign")["stop_detail"]
    Path("down").unlink()
    run_kapso(*shlex.split(said.rpartition("go on with: kapso ")[2]))
    assert [node.outcome for node in nodes()] == ["scored"] * 4


def test_a_candidate_that_alone_keeps_asking_for_another_try_fails_in_the_end():
    options = {"eval_command": f"grep -qx 0 value.* || exit 75; {EVALUATE}", "max_outage": 0.2}
    with pytest.raises(kapso.RunStoppedError, match="max_outage"):
        evolve(**options)
    evolve(**options, resume=True)
    assert nodes()[0].outcome == "eval_failed"


def test_a_candidates_own_connection_error_is_its_failure():
    evolve(eval_command=f"grep -qx 0 value.* || {{ {REFUSED}; }}; {EVALUATE}", max_outage=0.1)
    assert nodes()[0].outcome == "eval_failed"


def test_remeasure_scores_failed_nodes_with_no_agent_and_the_search_builds_on_them():
    evolve(
        agent_command=f"{INCREMENT}; touch {Path.cwd()}/down", eval_command=unless_down("exit 1")
    )
    Path("down").unlink()
    result = kapso_json("remeasure", "campaign", "0")
    assert (result["nodes"][0]["score"], result["verdict"]) == (1, "improved")
    assert (result["cumulative_iterations"], result["unpriced_calls"]) == (1, 1)
    kapso.Kapso().resume("campaign", iterations=1)
    assert nodes()[1].parent_node_id == 0


def fault(failure, cost=0.0, **fields):
    return kapso.AgentResult(error="503.", failure=failure, usage=kapso.Usage(cost), **fields)


def test_a_provider_that_is_down_uses_no_iteration_and_stops_the_run_past_max_outage():
    faults = [fault("outage")] * 2
    evolve(coding_agent=Scripted(implement=lambda r: faults.pop() if faults else count_up(r)))
    with pytest.raises(kapso.RunStoppedError, match=r"max_outage.*503"):
        evolve(
            coding_agent=Scripted(implement=lambda _: fault("outage")), resume=True, max_outage=0.2
        )
    assert [node.score for node in nodes()] == [1]


def test_refusals_that_cost_money_are_bounded():
    soon = lambda _: fault("rate_limited", 1.0, retry_at=time.time() + 0.1)  # noqa: E731
    with pytest.raises(kapso.RunStoppedError, match="each one was paid"):
        evolve(coding_agent=Scripted(implement=soon))
    assert kapso.CampaignView("campaign").status()["cumulative_cost"] == 5


def test_an_edit_that_a_limit_cut_off_goes_on_from_its_files_also_after_a_stop():
    def edit(request):
        if not (request.workdir / "half").exists():
            (request.workdir / "half").touch()
            return fault("unavailable", 1.0, resume_state="turn one")
        assert request.resume_state == "turn one" and "cut off" in request.prompt
        return count_up(request)

    with pytest.raises(kapso.RunStoppedError):
        evolve(coding_agent=Scripted(implement=edit))
    evolve(coding_agent=Scripted(implement=edit), resume=True)
    assert nodes()[0].score == 1 and "half" in kapso.CampaignView("campaign").diff(0)


@pytest.mark.parametrize("key", ["coding_agent", "role_agents"])
def test_a_lasting_fault_prints_the_fork_that_mends_it(monkeypatch, key):
    def run(self, request):
        if self.params.command == "wrong":
            return fault("unavailable", fork_options=("--set", "coding_agent.params.command=right"))
        count_up(request)
        return kapso.AgentResult()

    monkeypatch.setattr("kapso_agent_command.CommandAgent.run", run)
    spec = {"type": "command", "params": {"command": "wrong"}}
    with pytest.raises(kapso.RunStoppedError, match="503") as stop:
        evolve(**{key: spec if key == "coding_agent" else {"implement": spec}})
    *_, output, _, override = shlex.split(str(stop.value).splitlines()[1])
    assert (
        kapso.Kapso()
        .fork("campaign", output=output, overrides=[override], iterations=1)
        .final_score
        == 1
    )


@pytest.mark.parametrize("usage", [kapso.Usage(0.1), kapso.Usage(None, 10, 10)])
def test_five_paid_calls_that_change_nothing_stop_the_run_with_the_last_words(usage):
    idle = Scripted(implement=lambda _: kapso.AgentResult(text="No sandbox.", usage=usage))
    with pytest.raises(kapso.RunStoppedError, match="last words: No sandbox"):
        evolve(coding_agent=idle, max_iterations=15)
    assert len(nodes()) == 5


def test_max_failures_and_max_stall_stop_resumably_and_say_so():
    with pytest.raises(kapso.RunStoppedError, match="failed 2 times"):
        evolve(agent_command="false", max_failures=2, max_iterations=9, output_path="failing")
    edit = "echo $(( KAPSO_NODE_ID == 1 ? 5 : -KAPSO_NODE_ID - 1 )) > value.txt"
    result = evolve(agent_command=edit, max_stall=2, max_iterations=9).metadata
    assert (result["stopped_reason"], result["iterations"]) == ("no_progress", 4)
    assert "max_stall" in result["stop_detail"] and result["verdict"] == "improved"
    assert kapso.Kapso().resume("campaign", remaining=True).metadata["iterations"] == 0
    assert kapso.Kapso().resume("campaign").metadata["iterations"] == 2


class Paid(Reader):
    def evaluate(self, request):
        return kapso.EvaluationResult(metrics=super().evaluate(request).metrics, cost=1.0)


@pytest.mark.parametrize("budget", [6, 30])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repeats": 2},
        {"repeats": 2, "workers": 3},
        {"holdout": """echo '{"score": '$(cat value.txt)', "cost": 1}' > $KAPSO_RESULT"""},
        {"repeats": 2, "judge": {"params": {"confirm": False}}},
    ],
)
def test_evaluations_holdouts_and_the_verdict_stay_within_the_cost_budget(budget, options):
    result = evolve(evaluator=Paid(), cost_budget=budget, max_iterations=99, **options).metadata
    assert budget / 2 <= result["cumulative_cost"] <= budget + options.get("workers", 1) - 1
    assert result["status"] == "completed" and "cost_budget" in result["stop_detail"]
    assert result["verdict"] == "improved" if budget == 30 else result["verdict"]
    with pytest.raises(kapso.RunCheckpointCompletedError, match="--cost-budget"):
        kapso.Kapso().resume("campaign", evaluator=Paid())


def test_the_stop_names_the_budget_that_ended_the_campaign():
    result = evolve(
        agent_command=f"sleep 0.3; {INCREMENT}", max_iterations=99, time_budget=1, cost_budget=40
    ).metadata
    assert "time_budget" in result["stop_detail"] and "cost" not in result["stop_detail"]


@pytest.mark.slow
def test_remaining_makes_what_the_killed_call_owed_and_then_nothing():
    agent = f"test $KAPSO_NODE_ID = 2 && mkdir {Path.cwd()}/killed && kill -9 $PPID; {INCREMENT}"
    doomed = crashing.fork(lambda: evolve(agent_command=agent, max_iterations=3))
    assert crashing.exit_status(doomed) == -signal.SIGKILL
    assert "kapso resume campaign --remaining" in run_kapso("status", "campaign").stdout
    for made in (1, 0):
        result = kapso_json("resume", "campaign", "--remaining")
        assert (result["iterations"], result["cumulative_iterations"]) == (made, 3)
    assert "not both" in run_kapso("resume", "campaign", "--remaining", "-i", "2", status=2).stderr


@pytest.mark.slow
def test_doctor_calls_the_agent_once_and_only_when_asked(tmp_path):
    task = ["-g", "Go", "--initial-repo", make_repo("repo"), "--eval", EVALUATE, "--agent-command"]
    task += [f"echo $KAPSO_READ_ONLY >> {tmp_path}/calls; echo OK"]
    kapso_json("doctor", *task)
    assert not Path("calls").exists()
    assert "answered 'OK'" in run_kapso("doctor", *task, "--call").stdout
    assert Path("calls").read_text() == "1\n"
    task[-1] = "echo No such model.; exit 1"
    assert "No such model" in run_kapso("doctor", *task, "--call", status=1).stdout


def test_a_silent_outage_leaves_no_edit_of_any_worker_unscored():
    options = {"coding_agent": going_down(2), "eval_command": unless_down("exit 1")}
    evolve(**options, workers=4, max_iterations=12, on_event=back_up)
    assert [node.outcome for node in nodes()] == ["scored"] * 12


def test_a_penalty_that_is_printed_during_an_outage_is_no_score():
    trouble = unless_down("echo 'Connection refused' >&2; echo 'score: -1000'; exit")
    evolve(coding_agent=going_down(), eval_command=trouble, on_event=back_up)
    assert nodes()[0].score == 1


def test_an_evaluation_that_always_speaks_of_an_outage_is_not_waited_for():
    command = f"echo 'telemetry: Connection refused' >&2; {EVALUATE}"
    agent = Scripted(0.5, implement=lambda request: count_up(request, by=-1))
    evolve(coding_agent=agent, eval_command=command, max_outage=0.1)
    assert nodes()[0].score == -1


@pytest.mark.parametrize("cost", [0, 0.5])
def test_a_best_node_that_has_come_to_fail_by_itself_is_no_outage(cost):
    def edit(request):
        count_up(request)
        if request.node_id:
            Path("down").touch()

    command = unless_down("test $(cat value.txt) = 0 || exit 1")
    options = {"coding_agent": Scripted(cost, implement=edit), "on_event": (said := Notices())}
    evolve(eval_command=command, max_iterations=2, max_outage=0.1, **options)
    assert [node.outcome for node in nodes()] == ["eval_failed"] * 2 and not said.mention("is down")
