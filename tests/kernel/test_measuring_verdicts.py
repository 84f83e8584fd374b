"""The commit that would be handed over passes everything afresh, and a score is a reading."""

import collections
import contextlib
import os
import random
import statistics

import attrs
import pytest

import kapso
from support import COUNTER, kapso_json, make_repo
from support.campaigns import Notices, Scripted, edit_checkpoint, evolve, nodes


class Readings(kapso.Evaluator):
    """Gives `script(value, n)` at the nth reading of a value: a number, metrics or a result."""

    def __init__(self, script):
        super().__init__()
        self.script, self.counts = script, collections.Counter()

    def evaluate(self, request):
        self.counts[value := int((request.workdir / "value.txt").read_text())] += 1
        found = self.script(value, self.counts[value])
        if isinstance(found, kapso.EvaluationResult):
            return found
        return kapso.EvaluationResult(
            metrics=found if isinstance(found, dict) else {"score": found}
        )


def writing(*values, cost=0.0, **scripts):
    def edit(request):
        (request.workdir / "value.txt").write_text(f"{values[request.node_id]}\n")

    return Scripted(cost, implement=edit, **scripts)


def campaign(script, *values, **options):
    usual = {"coding_agent": writing(*values), "max_iterations": len(values)}
    return evolve(**usual | options, evaluator=Readings(script)).metadata


CRASH = kapso.EvaluationResult(error="Segmentation fault.", output="core dumped")


def test_a_winner_that_breaks_a_limit_when_measured_again_gives_way_to_the_next():
    def script(value, n):
        return {"score": value, "mem": 130 if value == 9 and n > 1 else 99}

    result = campaign(script, 5, 9, constraint="mem <= 100")
    assert (result["best_node_id"], result["verdict"]) == (0, "improved")
    assert nodes()[1].outcome == "infeasible" and "mem is 130" in result["verdict_note"]


@pytest.mark.parametrize("crashes", [(2,), (3,), (2, 4)])
def test_a_winner_that_crashes_now_and_then_is_no_improvement(crashes):
    result = campaign(lambda value, n: CRASH if value and n in crashes else value, 9)
    assert result["verdict"] == "no_improvement"
    assert "Segmentation fault" in result["verdict_note"]


def test_a_failure_that_the_baseline_shares_does_not_count():
    result = campaign(lambda value, n: CRASH if (value, n) in ((9, 2), (0, 7)) else value, 9)
    assert result["verdict"] == "improved" and "The baseline failed 1 of" in result["verdict_note"]


def test_a_node_that_used_what_another_left_in_keep_gets_its_own_score():
    script = (
        "test $(cat value.txt) = 5 && echo 5 > model; echo score: $(( $(cat model || echo 0) + "
    )
    make_repo("repo", COUNTER | {"evaluate.sh": f"{script}$(cat value.txt) ))"})
    result = evolve(coding_agent=writing(5, 7), keep="model", max_iterations=2).metadata
    assert [node.score for node in nodes()] == [10, 7]
    assert (result["best_node_id"], result["verdict"]) == (0, "improved")


@pytest.mark.parametrize(("direction", "own"), [("maximize", 49), ("minimize", 51)])
def test_a_baseline_that_read_zero_during_an_outage_is_measured_again(direction, own):
    result = campaign(lambda value, n: value or 50 * (n > 3), own, direction=direction)
    assert (result["baseline_score"], result["verdict"]) == (50, "no_improvement")


def test_no_score_is_overwritten_while_everything_reads_the_same():
    result = campaign(lambda value, n: (value + 5) * (n <= (1 if value else 3)), 9)
    assert (result["verdict"], result["best_score"]) == ("unconfirmed", 14)
    back_up = {"evaluator": Readings(lambda value, n: value + 5), "coding_agent": writing()}
    result = kapso.Kapso().resume("campaign", iterations=0, **back_up).metadata
    assert (result["verdict"], result["gain"]) == ("improved", 9)


@pytest.mark.parametrize("output", ["Connection refused", ""])
def test_a_zero_from_an_evaluator_that_is_down_is_measured_again(output):
    down = []

    def script(value, n):
        down.extend([True] * ((value, n) == (7, 1)))
        return kapso.EvaluationResult(metrics={"score": 0}, output=output) if down else value + 1

    def recover(event):
        if isinstance(event, kapso.Waiting):
            down.clear()

    campaign(script, 3, 7, coding_agent=writing(3, 7, cost=0.5), on_event=recover)
    assert [node.score for node in nodes()] == [4, 8]


def test_the_search_goes_on_if_the_audit_takes_the_goal_back():
    result = campaign(
        lambda value, n: CRASH if value == 20 and n > 1 else value, 20, 3, 11, target=10
    )
    assert (result["best_node_id"], result["stopped_reason"]) == (2, "goal_achieved")


def test_a_goal_stays_taken_back_if_the_next_audit_is_cut_off():
    def script(value, n):
        if (value, n) == (3, 2):
            raise KeyboardInterrupt
        return CRASH if value == 20 and n > 1 else value

    with contextlib.suppress(KeyboardInterrupt):
        campaign(script, 3, 20, 11, target=10)
    assert [node.outcome for node in nodes()] == ["scored", "eval_failed"]
    options = {"evaluator": Readings(lambda value, n: value), "coding_agent": writing(3, 20, 11)}
    assert kapso.Kapso().resume("campaign", iterations=1, **options).final_score == 11


def test_under_drift_a_score_and_the_target_rest_on_the_nodes_own_readings():
    chance, slow = random.Random(1), []

    def script(value, _):
        slow.extend([True] * bool(value))
        return (100 + value + chance.gauss(0, 0.5)) * (0.7 if slow else 1)

    result = campaign(script, 19, target=115)
    view = kapso.CampaignView("campaign")
    assert (result["stopped_reason"], result["verdict"]) == ("max_iterations", "improved")
    assert view.best.score == view.best.metrics["score"] == pytest.approx(83.3, abs=1)
    assert view.best.score == pytest.approx(statistics.median(view.record(0).samples))
    assert view.objective.leads(view.best)


def test_any_node_can_be_measured_again_and_a_reviewers_objection_stays():
    objecting = writing(5, review=lambda _: {"feedback": "It cheats.", "evaluation_valid": False})
    evolve(coding_agent=objecting)
    options = {"coding_agent": "none", "iterations": 0}
    kapso.Kapso().fork("campaign", output="fork", seed=1, **options)
    kapso.Kapso().remeasure("fork", [0])
    kapso.Kapso().remeasure("fork", [0])
    assert [(node.score, node.evaluation_valid) for node in nodes("fork")] == [(5, False)]


def test_a_rejection_holds_for_the_same_files_also_in_a_fork():
    apart = {"type": "generic", "params": {"parent_policy": "baseline"}}
    evolve(coding_agent=(agent := writing(5, 3, 5, 5)), max_iterations=3, strategy=apart)
    assert kapso.Kapso().reject("campaign", 2).metadata["best_node_id"] == 1
    kapso.Kapso().fork("campaign", output="fork", seed=1, coding_agent=agent, iterations=1)
    assert [node.rejected_by_user for node in nodes("fork")] == [True, False, True, True]


def test_an_old_winner_with_a_file_that_is_guarded_today_does_not_lead():
    def edit(request):
        (request.workdir / "value.txt").write_text(f"{9 - request.node_id}\n")
        if not request.node_id:
            (request.workdir / "other.txt").write_text("\n")

    evolve(coding_agent=(agent := Scripted(implement=edit)))
    edit_checkpoint(lambda state: state["kernel"]["settings"].update(editable=["value.txt"]))
    kapso.Kapso().resume("campaign", coding_agent=agent, iterations=1)
    assert [(n.outcome, n.parent_node_id) for n in nodes()] == [
        ("rejected", None),
        ("scored", None),
    ]


def test_one_node_is_confirmed_against_another():
    chance = random.Random(0)
    evaluator = Readings(lambda value, _: value + chance.gauss(0, 0.1))
    evolve(coding_agent=writing(5, 8), evaluator=evaluator, max_iterations=2)
    found = kapso.Kapso().confirm("campaign", 0, against=1, evaluator=evaluator)
    assert (found["verdict"], found["gain"]) == ("no_improvement", pytest.approx(-3, abs=0.3))


class PlainJudge(kapso.Judge):
    def prepare(self, survey):
        return kapso.Rules()

    def assess(self, trial):
        score = trial.measure(0).metrics["score"]
        return kapso.Assessment(outcome="scored", score=score, samples=(score,))

    def conclude(self, final):
        return kapso.Verdict(verdict="improved", note=str(final.measure(final.winner, 1).metrics))


def test_a_judge_of_three_methods_works_and_is_refused_a_setting_that_it_does_not_apply():
    assert "'score': 1" in evolve(judge=PlainJudge()).metadata["verdict_note"]
    with pytest.raises(kapso.ConfigurationError, match="does not apply 'constraint'"):
        evolve(judge=PlainJudge(), constraint="score <= 5", output_path="other")


def test_a_strategy_whose_state_changed_shape_is_told_to_raise_its_version():
    def strategy(field):
        class Own(kapso.SearchStrategy):
            State = attrs.make_class("State", {field: attrs.field(default=0, type=int)})

            def propose(self, context):
                return kapso.Proposal(kapso.Parent.baseline())

        return Own()

    evolve(strategy=strategy("old"))
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="state_version"):
        evolve(strategy=strategy("new"), resume=True)


def test_a_file_that_the_evaluation_creates_is_never_committed():
    script = "sh predict.sh; echo score: $(cat preds.txt) | grep '[0-9]'"
    make_repo("repo", {"predict.sh": "echo 1 > preds.txt", "evaluate.sh": script})
    edit = "echo 'echo 9 > preds.txt' > predict.sh; sh evaluate.sh; echo false > predict.sh"
    evolve(agent_command=edit)
    assert nodes()[0].outcome == "eval_failed"
    assert "b/preds.txt" not in kapso.CampaignView("campaign").diff(0)


@pytest.mark.parametrize(
    ("key", "outcome"), [("check", "check_failed"), ("compare", "output_changed")]
)
def test_nor_is_one_that_a_check_or_a_comparison_creates(key, outcome):
    command = "test -f passed || { grep -qx 0 value.txt && touch passed; } && echo $KAPSO_SEED"
    evolve(**{key: command}, agent_command=f"{command}; echo 1 > value.txt")
    assert nodes()[0].outcome == outcome
    assert "passed" not in kapso.CampaignView("campaign").diff(0)


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_a_last_candidate_that_truly_scores_zero_is_no_outage(direction):
    make_repo("repo", COUNTER | {"value.txt": "1\n"})
    evolve(agent_command="echo 0 > value.txt", direction=direction, on_event=(notices := Notices()))
    assert nodes()[0].score == 0 and not notices.mention("is down")


def test_a_measurements_scratch_folder_lasts_through_its_retries_and_no_longer():
    count = 'echo >> "$KAPSO_SCRATCH/n"; test $(wc -l < "$KAPSO_SCRATCH/n") = 2 || exit 75'
    result = evolve(eval_command=f"{count}; sh evaluate.sh", max_outage=5).metadata
    assert result["verdict"] == "improved" and not os.listdir("campaign/.kapso/scratch")


def test_a_fork_still_knows_which_files_the_evaluation_creates():
    agent = "echo 1 > value.txt; echo 9 > preds.txt"
    evolve(eval_command="cat value.txt | tee preds.txt", agent_command=agent, max_iterations=0)
    kapso.Kapso().fork("campaign", output="fork", iterations=1)
    assert "preds.txt" not in kapso.CampaignView("fork").diff(0)


def test_a_target_is_not_called_reached_once_its_node_is_rejected():
    evolve(target=1)
    assert "no longer counts" in kapso_json("reject", "campaign", "0")["stop_detail"]


def test_under_noise_a_winner_that_was_misread_makes_way_for_the_next_best():
    chance, searching = random.Random(0), [True]

    def script(value, n):
        return (50 if value == 1 and searching else value + 10) + chance.gauss(0, 0.1)

    def note(event):
        if isinstance(event, kapso.NodeFinalized) and event.node.node_id == 1:
            searching.clear()

    result = campaign(script, 20, 1, on_event=note)
    assert (result["best_node_id"], result["verdict"]) == (0, "improved")
    assert nodes()[1].score == pytest.approx(11, abs=1)


def test_a_folder_of_very_many_outputs_is_never_committed():
    write = "mkdir -p out/a; for n in $(seq 300); do : > out/a/$n; done"
    agent = f"echo 1 > value.txt; {write}"
    evolve(eval_command=f"{write}; cat value.txt", agent_command=agent, editable="*")
    assert nodes()[0].score == 1 and "out/a" not in kapso.CampaignView("campaign").diff(0)


def test_with_practice_a_failed_audit_shows_agents_nothing_of_the_evaluation():
    campaign(lambda value, n: CRASH if value and n > 1 else value, 5, practice="echo 1")
    assert nodes()[0].outcome == "eval_failed"
    assert "core dumped" not in nodes()[0].error + nodes()[0].feedback


def test_pairs_that_showed_nothing_are_measured_anew_by_confirm():
    flaky, seeds = [True], []

    class OnlyOldSeeds(Readings):
        def evaluate(self, request):
            if request.node_id is None:
                seeds.append(request.seed)
                if flaky and request.seed not in seeds[:3]:
                    return CRASH
            return super().evaluate(request)

    evaluator = OnlyOldSeeds(lambda value, _: value)
    first = evolve(coding_agent=writing(9), evaluator=evaluator).metadata
    flaky.clear()
    again = kapso.Kapso().confirm("campaign", evaluator=evaluator)
    assert (first["verdict"], again["verdict"]) == ("unconfirmed", "improved")


LOWER = {"direction": "minimize", "target": 10}


@pytest.mark.parametrize("zeros", [2, 3])
def test_a_baseline_reaches_the_target_only_if_it_does_so_afresh(zeros):
    result = campaign(lambda value, n: value or 50 * (n > zeros), 30, 8, **LOWER)
    assert (result["baseline_score"], result["best_score"]) == (50, 8)
    assert (result["stopped_reason"], result["verdict"]) == ("goal_achieved", "improved")


def test_a_zero_from_an_earlier_call_does_not_reach_the_target():
    campaign(lambda value, n: 0, **LOWER)
    back_up = {"evaluator": Readings(lambda value, n: value or 50), "coding_agent": writing(8)}
    assert kapso.Kapso().resume("campaign", iterations=1, **back_up).final_score == 8


def test_a_zero_beside_words_of_an_outage_is_no_baseline_that_reaches_the_target():
    down = kapso.EvaluationResult(metrics={"score": 0}, output="Connection refused")
    with pytest.raises(kapso.BaselineError, match="Connection refused"):
        campaign(lambda value, n: down, 8, **LOWER)
    assert campaign(lambda value, n: value or 50, 8, **LOWER)["gain"] == 42


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_candidates_zero_does_not_reach_the_target_while_the_evaluator_is_down(jitter):
    down = []

    def script(value, n):
        down.extend([True] * ((value, n) == (30, 1)))
        return 0 if down else (value or 50) + jitter * (n % 3)

    def recover(event):
        if isinstance(event, kapso.Waiting):
            down.clear()

    result = campaign(script, 30, 8, on_event=recover, **LOWER)
    assert (result["best_node_id"], result["verdict"]) == (1, "improved")


def test_a_crash_that_an_audit_saw_outlasts_every_later_measurement():
    campaign(lambda value, n: CRASH if (value, n) == (9, 2) else value, 9)
    sound = {"evaluator": Readings(lambda value, n: value)}
    for _ in range(2):
        result = kapso.Kapso().remeasure("campaign", [0], **sound).metadata
        assert (result["best_score"], result["verdict"]) == (9, "unconfirmed")
        assert result["verdict_note"].count("Segmentation fault") == 1
    assert kapso.Kapso().confirm("campaign", **sound)["verdict"] == "unconfirmed"


def test_an_audit_that_failed_for_want_of_a_service_is_made_good_by_measuring_again():
    down = kapso.EvaluationResult(error="It failed.", output="Connection refused")
    campaign(lambda value, n: down if value and n > 1 else value, 9)
    assert nodes()[0].outcome == "eval_failed"
    result = kapso.Kapso().remeasure("campaign", [0], evaluator=Readings(lambda value, n: value))
    assert result.metadata["verdict"] == "improved"
