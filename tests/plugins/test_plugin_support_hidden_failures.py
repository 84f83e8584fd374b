"""An evaluation gives no score if a program in it crashes, whatever status the shell gives."""

import subprocess

import pytest

import kapso
from support import COUNTER, INCREMENT, make_repo
from support.campaigns import evolve, nodes

# It prints its figure, and then crashes on any candidate.
CRASHING = {"run.sh": 'read n < value.txt; echo "score: $n"; test $n = 0\n'}


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("sh run.sh | tail -5", "eval_failed"),
        ("sh run.sh 2>&1 | tee log && cat log", "eval_failed"),
        ("sh run.sh | tee log; cat log", "eval_failed"),
        ("echo | sh run.sh | grep score | tail -1", "eval_failed"),
        ("sh run.sh | grep 'score: 0' | wc -l", "eval_failed"),
        ("sh run.sh > log; tail log", "eval_failed"),
        ("sh run.sh > log\ntail log\n", "eval_failed"),
        ("sh missing.sh; rm log; sh run.sh > log; tail log", "eval_failed"),
        ('echo "$(sh run.sh)"', "eval_failed"),
        ("echo `sh run.sh`", "eval_failed"),
        ("for i in 1 2; do sh run.sh; echo; done | grep score", "eval_failed"),
        ("(sh run.sh; echo) > log; cat log", "eval_failed"),
        ("cd . && sh run.sh > log; tail log", "eval_failed"),
        ("for i in 1 2; do sh run.sh && echo passed; done | wc -l", "scored"),
        ("sh run.sh || true", "scored"),
        ("sh run.sh > log || true; tail log", "scored"),
        ("out=$(sh run.sh) || true; echo $out", "scored"),
        ("if sh run.sh > log; then echo 0; else echo 1; fi", "scored"),
        ("sh run.sh > log; echo $?", "scored"),
        ("sh run.sh > log && echo 0 || echo 1; true", "scored"),
        ('n=$(grep -cx 0 value.txt); echo "score: $n"', "scored"),
        ("echo 0 > zero; diff zero value.txt > log; wc -l < log", "scored"),
        ('cat value.txt > log; echo "$(cat log)"; [ $(cat log) = 0 ] && echo 0; true', "scored"),
        ("yes $(cat value.txt) | head -1", "scored"),
        ("grep -x 0 value.txt | wc -l", "scored"),
        ("cat value.txt | grep -x 0 | wc -l", "scored"),
        ("mkdir once && { cat value.txt; false; } | cat", "scored"),
    ],
)
def test_an_evaluation_fails_with_a_program_that_passes_on_the_baseline(command, outcome):
    make_repo("repo", COUNTER | CRASHING)
    evolve(eval_command=command, agent_command=INCREMENT, editable="value.txt")
    assert nodes()[0].outcome == outcome
    assert outcome == "scored" or "exited with status 1" in nodes()[0].error


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("sh run.sh | tail -0", "eval_failed"),
        ("sh run.sh > log; true", "eval_failed"),
        ("false | cat", "scored"),
    ],
)
def test_so_does_a_timed_command(command, outcome):
    make_repo("repo", COUNTER | CRASHING)
    timing = {"type": "timing", "params": {"command": command, "repeats": 1, "warmup": 0}}
    evolve(eval_command=None, evaluator=timing, agent_command=INCREMENT, editable="value.txt")
    assert nodes()[0].outcome == outcome


def test_the_failure_names_its_program_and_echo_is_that_of_sh():
    make_repo("repo", COUNTER | CRASHING)
    command = r'sh run.sh > log; echo "size: 7\n$(cat log)"'
    result = evolve(eval_command=command, agent_command=INCREMENT, editable="value.txt")
    assert "`sh run.sh > log`, which succeeds on the baseline" in nodes()[0].error
    printed = subprocess.check_output(r'echo "a\nb"', shell=True, text=True)
    metrics = kapso.CampaignView(result.code_path).baseline_metrics
    assert printed != "a\nb\n" or metrics == {"size": 7, "score": 0}
