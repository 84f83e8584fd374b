"""An evaluation that crashes inside a pipe gives no score."""

import pytest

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
        ("sh run.sh || true", "scored"),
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
    ("command", "outcome"), [("sh run.sh | tail -0", "eval_failed"), ("false | cat", "scored")]
)
def test_so_does_a_timed_command(command, outcome):
    make_repo("repo", COUNTER | CRASHING)
    timing = {"type": "timing", "params": {"command": command, "repeats": 1, "warmup": 0}}
    evolve(eval_command=None, evaluator=timing, agent_command=INCREMENT, editable="value.txt")
    assert nodes()[0].outcome == outcome
