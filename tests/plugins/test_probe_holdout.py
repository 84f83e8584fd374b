"""The holdout steers nothing, and decides whether the winner's gain may be claimed."""

import pytest

import kapso
from support import COUNTER, EVALUATE, kapso_json, make_repo, run_kapso
from support.campaigns import Notices, Scripted, evolve

VALUE = "$(cat value.txt)"
VAL_ACC = {"metric": "val_acc", "eval_command": f"echo val_acc: {VALUE}", "editable": "value.txt"}
SECONDS = VAL_ACC | {"metric": "seconds", "eval_command": f"echo seconds: $((9 - {VALUE}))"}
SECONDS |= {"direction": "minimize"}


@pytest.mark.parametrize(
    ("options", "holdout", "verdict"),
    [
        (VAL_ACC, f"echo test_acc: $((9 + {VALUE}))", "improved"),
        (VAL_ACC, f"echo test_acc: $((9 - 7 * {VALUE}))", "no_improvement"),
        (VAL_ACC, "echo test_accuracy: 9; echo rows: 100", "unconfirmed"),
        (VAL_ACC, "echo f1: 9", "improved"),
        (VAL_ACC, f"echo val_acc: {VALUE}; echo test_acc: $((9 - {VALUE}))", "unconfirmed"),
        (VAL_ACC, f"echo val_acc: {VALUE}; echo test_acc: $((9 + {VALUE}))", "improved"),
        (VAL_ACC, "echo f1: 9; echo rows: 100", "unconfirmed"),
        (VAL_ACC, f"echo recall: $((9 + {VALUE})); echo gini: 3", "unconfirmed"),
        (VAL_ACC, f"echo train_acc: $((9 + {VALUE})); echo f1: $((9 - {VALUE}))", "unconfirmed"),
        (VAL_ACC, f"echo train_acc: 9; echo test_acc: $((9 + {VALUE}))", "improved"),
        (VAL_ACC, f"test {VALUE} = 0 && echo test_acc: 9", "unconfirmed"),
        (VAL_ACC | {"holdout_metric": "none"}, f"echo test_acc: $((9 - {VALUE}))", "improved"),
        (VAL_ACC | {"holdout_metric": "b"}, f"echo a: 1; echo b: $((-{VALUE}))", "no_improvement"),
        (SECONDS | {"holdout_metric": {"accuracy": "maximize"}}, "echo accuracy: 9", "improved"),
        (
            SECONDS | {"holdout_metric": {"accuracy": "maximize"}},
            f"echo accuracy: $((9 - {VALUE}))",
            "no_improvement",
        ),
    ],
)
def test_the_holdout_decides_the_verdict(options, holdout, verdict):
    result = evolve(holdout=holdout, **options).metadata
    assert (result["verdict"], result["best_node_id"]) == (verdict, 0)
    assert kapso.Kapso().resume("campaign", iterations=0).metadata["verdict"] == verdict


def test_a_name_that_suggests_the_other_direction_is_refused_before_any_edit():
    with pytest.raises(kapso.ConfigurationError, match=r"holdout_metric: \{accuracy: maximize\}"):
        evolve(holdout="echo accuracy: 9", agent_command="false", **SECONDS)


def test_the_start_says_which_figure_decides_or_asks():
    evolve(holdout="echo test_acc: 1", on_event=(said := Notices()), max_iterations=0, **VAL_ACC)
    assert said.mention("test_acc (higher is better) has to improve")
    evolve(holdout="echo a: 1; echo b: 2", output_path="b", on_event=said, max_iterations=0)
    assert said.mention("holdout_metric", "a, b")


def test_doctor_fails_a_holdout_without_a_clear_figure():
    task = ["-g", "Go", "--initial-repo", make_repo("repo"), "--agent-command", "false"]
    task += ["--eval", EVALUATE, "--holdout", "echo a: 1; echo b: 2"]
    (failed,) = (
        c for c in kapso_json("doctor", *task, status=1)["checks"] if c["status"] == "failed"
    )
    assert failed["name"] == "holdout" and "holdout_metric" in failed["message"]


def test_noise_alone_does_not_make_a_holdout_worse():
    noisy = f"echo f1: $((100 + (KAPSO_SEED + 3) * (3 + {VALUE}) % 7 * -2))"
    result = evolve(holdout=noisy, **VAL_ACC).metadata
    assert result["verdict"] == "improved" and result["holdout_gain_interval"][1] > 0


@pytest.mark.parametrize("when", ["all", "winner"])
def test_the_ancestor_that_holds_up_is_named_and_not_promoted(when):
    holdout = f"echo score: $(( {VALUE} < 3 ? 5 + {VALUE} : 1 ))"
    result = evolve(holdout=holdout, holdout_on=when, max_iterations=3).metadata
    assert (result["verdict"], result["best_node_id"]) == ("no_improvement", 2)
    assert "--node 1" in result["verdict_note"]
    assert "--node 1" in run_kapso("apply", "campaign", status=1).stderr


@pytest.mark.slow
def test_every_place_lists_the_evidence_and_says_first_if_nothing_checked_behaviour():
    make_repo("repo", COUNTER)
    assert evolve(output_path="bare").metadata["verdict_note"].startswith("Nothing checked")
    evolve(check="test -e value.txt", holdout=EVALUATE)
    proofs = {proof["kind"]: proof for proof in kapso_json("status", "campaign")["evidence"]}
    assert proofs["check"]["passed"] and proofs["holdout"]["passed"]
    for words in (["status"], ["report", "-o", "-"], ["apply"]):
        text = run_kapso(words[0], "campaign", *words[1:]).stdout
        assert "test -e value.txt" in text and "went from 0 to 1" in text
        assert "Nothing checked" not in text


def test_a_holdout_does_not_score_what_another_node_left_under_keep():
    make_repo("repo", COUNTER | {".gitignore": "cache\n"})
    result = evolve(
        keep="cache",
        setup="mkdir -p cache",
        eval_command=f"test {VALUE} != 1 || echo 9 > cache/model; {EVALUATE}",
        holdout=f"cat cache/model 2> /dev/null || echo $((5 - {VALUE}))",
        editable="value.txt",
        max_iterations=2,
    ).metadata
    assert result["verdict"] == "no_improvement"
    assert result["verdict_note"].startswith("The holdout got worse: its score went from 5 to 3.")


def test_a_zero_from_a_holdout_that_was_down_for_the_baseline_is_read_again(tmp_path):
    holdout = f"test -e {tmp_path}/up && echo test_acc: $((9 - {VALUE})) || echo test_acc: 0"
    agent = f"touch {tmp_path}/up; echo 1 > value.txt"
    result = evolve(holdout=holdout, agent_command=agent, **VAL_ACC).metadata
    assert result["verdict"] == "no_improvement" and "from 9 to 8" in result["verdict_note"]


def test_a_noisy_holdout_is_repeated_also_when_no_dollar_is_left_for_an_edit():
    holdout = f"echo f1: $((90 + (KAPSO_SEED + {VALUE} + 1) % 2))"
    result = evolve(holdout=holdout, coding_agent=Scripted(1.0), cost_budget=1, **VAL_ACC).metadata
    assert (result["stopped_reason"], result["verdict"]) == ("budget_exhausted", "improved")


def test_a_winner_that_fails_the_holdout_on_another_seed_is_not_improved():
    holdout = f"test {VALUE}$KAPSO_SEED != 12 && echo f1: $((90 + (KAPSO_SEED + {VALUE} + 1) % 2))"
    result = evolve(holdout=holdout, **VAL_ACC).metadata
    assert result["verdict"] == "unconfirmed" and "the winner failed" in result["verdict_note"]


def test_a_winner_gains_nothing_by_leaving_out_the_holdouts_hard_cases():
    cases = f"$(test {VALUE} = 0 && echo 0, 1, 0, 0 || echo 1, 1)"
    result = evolve(
        holdout=f'echo "{{\\"cases\\": [{cases}]}}" > $KAPSO_RESULT', **VAL_ACC
    ).metadata
    assert result["verdict"] == "unconfirmed" and "2 of its 4 cases" in result["verdict_note"]
