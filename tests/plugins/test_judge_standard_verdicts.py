"""With default settings, `improved` is true, and every place gives the same gain."""

import itertools
import random
from pathlib import Path

import pytest

import kapso
from kapso_plugin_support.console import summary
from support import COUNTER, EVALUATE, INCREMENT, git, kapso_json, make_repo, run_kapso, write_files
from support.campaigns import Notices, Scripted, evolve, nodes


class Formula(kapso.Evaluator):
    """Scores `formula(value, clock)`, where the clock counts the measurements."""

    def __init__(self, formula, cost=0.0):
        super().__init__()
        self.formula, self.cost, self.values = formula, cost, []

    def evaluate(self, request):
        self.values.append(value := float((request.workdir / "value.txt").read_text()))
        score = self.formula(value, len(self.values))
        return kapso.EvaluationResult(metrics={request.metric: score}, cost=self.cost)


def writing(*values, **scripts):
    def edit(request):
        (request.workdir / "value.txt").write_text(f"{values[request.node_id]}\n")

    return Scripted(implement=edit, **scripts)


def steps(name):
    view = kapso.CampaignView("campaign")
    every = (step for n in [None, *(n.node_id for n in view.nodes)] for step in view.steps(n))
    return sum(step.step in name.split() for step in every)


def test_an_exact_score_costs_six_more_evaluations_and_then_four():
    result = evolve(max_iterations=3).metadata
    assert (result["verdict"], result["gain"], result["gain_interval"]) == ("improved", 3, None)
    assert (result["confirmed_baseline_score"], result["confirmed_best_score"]) == (0, 3)
    assert steps("measure compare confirm") == 4 + 6
    evolve(resume=True)
    assert steps("measure compare confirm") == 5 + 6 + 4


@pytest.mark.parametrize("seed", range(4))
def test_pure_noise_is_announced_before_the_first_call_and_is_no_gain(seed):
    chance, events = random.Random(seed), []
    evaluator = Formula(lambda *_: chance.gauss(0, 1))
    result = evolve(evaluator=evaluator, max_iterations=6, on_event=events.append).metadata
    first = next(e for e in events if getattr(e, "step", "") == "implement" or "noisy" in str(e))
    assert isinstance(first, kapso.Notice) and result["verdict"] != "improved"
    assert steps("confirm") <= steps("measure compare") + 2 * 32
    assert result["verdict"] == "no_improvement" or "kapso confirm" in result["verdict_note"]


def test_a_score_that_agreed_by_chance_is_found_out_at_the_end():
    passes = itertools.chain([0, 0, 0, 1], itertools.cycle([1, 1, 0, 1, 0, 0, 0]))
    assert evolve(evaluator=Formula(lambda *_: next(passes))).metadata["verdict"] != "improved"


@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize("jitter", [0, 1])
def test_a_change_of_the_machines_speed_picks_no_wrong_winner(factor, jitter):
    chance, speed = random.Random(1), [1]

    def edit(request):
        speed[0] = factor if request.node_id else 1
        (request.workdir / "value.txt").write_text(f"{[20, 10, 30, 15][request.node_id]}\n")

    evaluator = Formula(lambda value, _: (100 - value + jitter * chance.gauss(0, 0.5)) * speed[0])
    options = {"evaluator": evaluator, "direction": "minimize", "repeats": 3}
    result = evolve(coding_agent=Scripted(implement=edit), max_iterations=4, **options).metadata
    assert (result["best_node_id"], result["verdict"]) == (2, "improved")
    assert [node.merit for node in nodes()] == pytest.approx([80, 90, 70, 85], rel=0.04)
    assert result["relative_gain"] == pytest.approx(0.3, abs=0.02)
    assert len(kapso.CampaignView("campaign").steps(3)) <= 3


def test_a_challenger_meets_the_leader_that_it_would_displace():
    chance = random.Random(0)
    evaluator = Formula(lambda value, _: value + chance.gauss(0, 0.1))
    evolve(coding_agent=writing(10, 20, 30), evaluator=evaluator, workers=3, max_iterations=3)
    view, leader = kapso.CampaignView("campaign"), None
    for node in view.history:
        if leader and node.score > leader.score:
            assert any(leader.commit[:12] in step.key for step in view.steps(node.node_id))
        leader = view.objective.best([leader, node])
    assert leader.node_id == 2


NOISY = "echo $(( $(cat value.txt) * 6 + 100 + KAPSO_SEED * (3 + $(cat value.txt)) % 7 ))"


@pytest.mark.slow
def test_confirm_adds_pairs_also_to_a_completed_campaign_and_all_places_show_their_means():
    make_repo("repo", COUNTER | {"evaluate.sh": NOISY})
    evolve(max_iterations=5, target=115)
    before, pairs = kapso_json("status", "campaign"), steps("confirm")
    found = kapso_json("confirm", "campaign")
    status = kapso_json("status", "campaign")
    assert (status["status"], status["stopped_reason"]) == ("completed", "goal_achieved")
    assert steps("confirm") > pairs and found["gain_interval"] != before["gain_interval"]
    assert (found["node_id"], found["verdict"]) == (status["best_node_id"], "improved")
    means = status["confirmed_baseline_score"], status["confirmed_best_score"]
    assert found["gain"] == status["gain"] == pytest.approx(means[1] - means[0])
    message = git("repo", "log", "-1", "--format=%B", kapso_json("apply", "campaign")["branch"])
    page = run_kapso("report", "campaign", "-o", "-").stdout
    for text in (run_kapso("status", "campaign").stdout, message, page):
        assert all(f"{mean:.6g}" in text for mean in means) and "search's own scores" in text
    other = kapso_json("confirm", "campaign", "0")
    assert (other["node_id"], other["verdict"]) == (0, "improved")
    assert kapso_json("status", "campaign")["gain"] == status["gain"]
    assert "no finalized node 9" in run_kapso("confirm", "campaign", "9", status=2).stderr


@pytest.mark.parametrize(
    ("metric", "printed", "unit", "words"),
    [
        ("speed", "speed: %s MB", "MB", "10 MB"),
        ("tokensPerSecond", "tokensPerSecond: %s", "tokens/s", "10 tokens/s"),
        ("accuracy", "accuracy: %s%%", "%", "10 percentage points"),
        ("MB/s", "BenchmarkCopy-8 50 7 ns/op %s MB/s", "MB/s", "10 MB/s"),
        ("score", "score: %s", None, "10"),
    ],
)
def test_a_gain_has_the_unit_that_was_printed_or_that_names_the_metric(
    metric, printed, unit, words
):
    command = f"printf '{printed}\\n' $((50 + 10 * $(cat value.txt) + KAPSO_SEED % 7))"
    options = {"metric": metric, "direction": "maximize", "editable": "value.txt"}
    result = evolve(eval_command=command, profile="none", **options).metadata
    assert result["unit"] == unit and f"the gain is {words} (95%" in result["verdict_note"]
    assert f"a gain of {words} (" in summary.verdict(result)


@pytest.mark.slow
def test_scores_that_differ_are_printed_differently():
    make_repo("repo", COUNTER | {"value.txt": "2.635977\n"})
    task = ["-g", "More", "--initial-repo", "repo", "-o", "campaign", "-i", "1", "--eval", EVALUATE]
    done = run_kapso("evolve", *task, "--agent-command", "echo 2.635983 > value.txt")
    assert "2.635983" in done.stderr
    others = [("log",), ("apply",), ("report", "-o", "-")]
    for text in [done.stdout, *(run_kapso(c, "campaign", *rest).stdout for c, *rest in others)]:
        assert "2.635977" in text and "2.635983" in text


@pytest.mark.parametrize(
    ("goal", "metric", "options", "doubted"),
    [
        ("Minimize the validation loss", "val_loss", {}, True),
        ("Make it better", "p99LatencyMs", {}, True),
        ("Minimise the length", "score", {}, True),
        ("Minimize the validation loss", "val_loss", {"direction": "maximize"}, False),
        ("Minimize the validation loss", "neg_loss", {}, False),
        ("Reduce the time", "requests_per_second", {}, False),
        ("Count up", "score", {}, False),
    ],
)
def test_a_default_direction_that_looks_wrong_is_said_first_and_last(
    goal, metric, options, doubted
):
    said, command = Notices(), f"echo {metric}: $(cat value.txt)"
    options |= {"goal": goal, "metric": metric, "eval_command": command, "editable": "value.txt"}
    note = evolve(**options, on_event=said).metadata["verdict_note"]
    assert said.mention("--minimize") == ("--minimize" in note) == doubted


def test_doctor_fails_a_doubted_direction_and_a_failing_holdout_and_says_what_it_spent():
    task = ["-g", "Go", "--initial-repo", make_repo("repo"), "--agent-command", "false"]
    task += ["--editable", "value.txt", "--metric", "loss", "--holdout", "exit 3", "--eval"]
    task += ["""grep -q '^[0-9]' value.txt; echo '{"loss": 0, "cost": 0.5}' > $KAPSO_RESULT"""]
    checks = {c["name"]: c for c in kapso_json("doctor", *task, status=1)["checks"]}
    assert [name for name in checks if checks[name]["status"] == "failed"] == [
        "direction",
        "holdout",
    ]
    assert "cost $2.00" in checks["cost"]["message"]


@pytest.mark.parametrize("form", ["sh {}/ev.sh", "cd {} && sh ev.sh", "sh $OUTSIDE/ev.sh"])
def test_a_script_outside_the_repository_may_not_change_between_calls(tmp_path, monkeypatch, form):
    monkeypatch.setenv(
        "OUTSIDE", str(outside := write_files(tmp_path / "out", {"ev.sh": "echo 1"}))
    )
    evolve(
        eval_command=f"{form.format(outside)}; test -z $KAPSO_NODE_ID || echo >> {outside}/ev.log"
    )
    write_files(outside, {"ev.sh": "echo 100"})
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match=r"ev\.sh has changed"):
        kapso.Kapso().resume("campaign")


def test_the_same_files_keep_their_result_and_cost_no_evaluation_or_review():
    agent = writing(5, 0, 7, 5, "broken", "broken", review=lambda _: "Fine.")
    evolve(
        coding_agent=agent,
        max_iterations=6,
        holdout=EVALUATE,
        workflow={"params": {"review": True}},
    )
    log = kapso_json("log", "campaign")
    assert [node["duplicate_of"] for node in log] == [None, "baseline", None, 0, None, 4]
    assert [node["score"] for node in log] == [5, 0, 7, 5, None, None]
    assert [node["external_metrics"].get("score") for node in log[:4]] == [5, 0, 7, 5]
    view = kapso.CampaignView("campaign")
    assert [[step.step for step in view.steps(n)] for n in (1, 3, 5)] == [["implement"]] * 3


def test_two_workers_that_make_the_same_files_share_one_result():
    chance = random.Random(0)
    evolve(evaluator=Formula(lambda v, _: v + chance.random()), workers=2, max_iterations=2)
    first, second = kapso.CampaignView("campaign").history
    assert (second.duplicate_of, second.score) == (first.node_id, first.score)


def test_a_holdout_that_fails_on_the_winner_is_said_and_tried_again(tmp_path):
    holdout = f"test -z $KAPSO_NODE_ID || test -e {tmp_path}/up && echo $(( 5 - $(cat value.txt) ))"
    result = evolve(holdout=holdout).metadata
    assert "status 1" in result["holdout_error"] and "holdout failed" in result["verdict_note"]
    assert "holdout failed" in run_kapso("report", "campaign", "-o", "-").stdout
    Path("up").touch()
    result = kapso.Kapso().resume("campaign", iterations=0).metadata
    assert (result["holdout_error"], result["external_metrics"]) == (None, {"score": 4})
    refusal = run_kapso("apply", "campaign", status=1).stderr
    assert "holdout got worse: its score went from 5 to 4" in refusal


def test_the_baselines_first_unit_holds_for_its_repeats_and_for_the_holdout(tmp_path):
    times = f"mkdir {tmp_path}/first 2>/dev/null && echo score: 1 s || echo score: 1000 ms"
    held = "test -z $KAPSO_NODE_ID && echo score: 2 s || echo score: 500 ms"
    result = evolve(eval_command=times, holdout=held, agent_command=INCREMENT).metadata
    assert kapso.CampaignView("campaign").record(None).samples == (1, 1, 1)
    assert result["external_metrics"] == {"score": 0.5}


def test_timed_runs_get_what_setup_put_into_the_temporary_folder():
    timed = {"type": "timing", "params": {"command": "rm $TMPDIR/input", "repeats": 2}}
    evolve(evaluator=timed, setup="touch $TMPDIR/input", coding_agent=Scripted(), max_iterations=0)
    assert kapso.CampaignView("campaign").objective.baseline_score > 0
