"""An evaluation gives no score if a program in it crashes, whatever status the shell gives."""

import json
import re
import subprocess
from pathlib import Path
from random import Random

import pytest

import kapso
from kapso_plugin_support.hidden_failures import WatchedCommand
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
        ("sh run.sh > log && echo done; tail log", "eval_failed"),
        ("cp run.sh eval; chmod +x eval; ./eval > log; tail log", "eval_failed"),
        ("cd . && sh run.sh > log; tail log", "eval_failed"),
        ("for i in 1 2; do sh run.sh && echo passed; done | wc -l", "scored"),
        ('echo "score: $(sh run.sh | wc -l)"', "eval_failed"),
        ('sh run.sh | tee log; echo "score: $(grep ERR log | wc -l)"', "eval_failed"),
        ("sh <<END > log\nsh run.sh\nEND\ntail log", "eval_failed"),
        ("sh run.sh | tee log || true", "scored"),
        ("(sh run.sh; true) > log ||\n true; cat log", "scored"),
        ("if sh run.sh | grep -q 0; then echo 0; else echo 1; fi", "scored"),
        ("echo value.txt | xargs grep -x 0 | wc -l", "scored"),
        ("touch $(cat value.txt).bad; ls 0.bad 2>/dev/null | wc -l", "scored"),
        ("cat value.txt | grep -x 0 | tee errors; wc -l < errors", "scored"),
        ("sh run.sh || true", "scored"),
        ("sh run.sh > log; if [ $? = 0 ]; then echo 0; else echo 1; fi", "scored"),
        ("out=$(sh run.sh); status=$?; echo $status", "scored"),
        ("for i in 1; do sh run.sh | grep -q score && break; done; echo 1", "scored"),
        ("echo value.txt | xargs -n 50 grep -x 0 | wc -l", "scored"),
        ("git --no-pager grep -w 0 value.txt | wc -l", "scored"),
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
        ("sh run.sh | wc -l", "eval_failed"),
        ("sh run.sh > log; true", "eval_failed"),
        ("false | cat", "scored"),
    ],
)
def test_so_does_a_timed_command(command, outcome):
    make_repo("repo", COUNTER | CRASHING)
    timing = {"type": "timing", "params": {"command": command, "repeats": 1, "warmup": 0}}
    evolve(eval_command=None, evaluator=timing, agent_command=INCREMENT, editable="value.txt")
    assert nodes()[0].outcome == outcome


def test_the_failure_names_its_program():
    make_repo("repo", COUNTER | CRASHING)
    evolve(eval_command="sh run.sh > log; cat log", editable="value.txt")
    assert "`sh run.sh > log`, which succeeds on the baseline" in nodes()[0].error


def test_where_the_baselines_failures_were_not_noted_the_audit_finds_a_new_one():
    make_repo("repo", COUNTER | CRASHING)
    evolve(eval_command="sh run.sh | cat", editable="value.txt", max_iterations=0)
    stored = json.loads((path := Path("campaign/.kapso/run_state.json")).read_text())
    del stored["kernel"]["baseline"]["evaluator_state"]["value"]["failing_parts"]
    path.write_text(json.dumps(stored))
    result = kapso.Kapso().resume("campaign", iterations=1).metadata
    assert result["verdict"] == "no_improvement" and "`sh run.sh`" in nodes()[0].error


def test_what_runs_in_the_background_keeps_the_id_that_ends_it(tmp_path):
    command = "(cd . && sleep 9) & kill $!; wait"
    assert WatchedCommand(command, tmp_path, ()).text == command


SIMPLE = [
    *("cat", "sh -c 'echo \"a; b\"; exit 3'", "env echo 1 2>&1", "X=1 printenv X", "false", "y=2"),
    *(
        r'echo "a\nb" {1,2} $((1 + (2))) ${y:-z} $?',
        r"env echo \; '#' a#b",
        ">f env echo x",
        "! false",
    ),
]
FORMS = [
    *("A; B", "A | B", "A && B", "A || B", "A |\n B", "A # c | d\nB", "(A); B", "{ A; } 2>&1 | B"),
    *('echo "$( A )" x; B', "v=$( A ); echo $v", "if A; then B; elif B; then A; else A; fi"),
    *(
        "for i in 1 2; do A; done",
        "while A; do B; break; done",
        "set -e; A",
        "env echo `false | cat`",
    ),
    *(
        "(cat <<'E' | sort\na; b |\nE\nA)",
        "case x in x) A;; esac",
        "f() { A; }; f",
        "{ A; } >f & wait",
    ),
]


def drawn(random, depth):
    if not depth:
        return random.choice(SIMPLE)
    return re.sub("[AB]", lambda _: drawn(random, random.randrange(depth)), random.choice(FORMS))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_watched_command_prints_and_ends_as_it_does_by_itself(shell, tmp_path):
    random, changed = Random(0), 0
    for _ in range(120):
        command = drawn(random, 3)
        watched = WatchedCommand(command, tmp_path, None).text
        runs = [
            subprocess.run([shell, "-c", text], input=b"", capture_output=True)
            for text in (command, watched)
        ]
        changed += watched != command
        assert len({(run.returncode, run.stdout) for run in runs}) == 1, command
    assert changed > 40
