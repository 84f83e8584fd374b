import json
import os
import tempfile
from pathlib import Path
from typing import ClassVar

import pytest

import kapso
from kapso.testing import EvaluatorContract
from kapso_evaluator_shinka import ShinkaEvaluator
from support import write_files

# The program is a JSON object of the files to write, and of code to run afterwards.
SCRIPT = """\
import json, pathlib, sys
given = json.load(open(sys.argv[2]))
print(given); print(given, file=sys.stderr)
for name in given.keys() - {"then"}:
    pathlib.Path(sys.argv[4], name + ".json").write_text(json.dumps(given[name]))
exec(given.get("then", ""))
"""
CORRECT = {"correct": True, "error": None}
METRICS = {
    "combined_score": 2,
    "public": {"sizes": {"large": 3}, "layout": "ring"},
    "private": {"hidden": 98765},
    "text_feedback": "Close.",
    "spread": 4,
}


class TestContract(EvaluatorContract):
    files: ClassVar = {
        "initial.py": json.dumps({"correct": CORRECT, "metrics": METRICS}),
        "evaluate.py": SCRIPT,
    }

    @pytest.fixture
    def evaluator(self):
        return ShinkaEvaluator()


def run(params=None, named=(), **given):
    write_files(".", {"evaluate.py": SCRIPT, "initial.py": json.dumps(given)})
    request = kapso.EvaluationRequest(
        workdir=Path.cwd(),
        scratch_dir=Path(tempfile.mkdtemp(dir=Path.cwd())),
        env=dict(os.environ),
        metric="combined_score",
        other_metrics=named,
    )
    result = ShinkaEvaluator(params).evaluate(request)
    assert "98765" not in repr(result)
    return result


def test_public_values_are_metrics_and_feedback():
    result = run(correct=CORRECT, metrics=METRICS)
    assert result.metrics == {"combined_score": 2, "sizes.large": 3}
    assert result.feedback == "Close.\nlayout: ring"


def test_a_named_metric_is_given_unless_it_is_private():
    result = run(named=("spread", "private.hidden"), correct=CORRECT, metrics=METRICS)
    assert result.metrics.keys() == {"combined_score", "sizes.large", "spread"}


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"correct": {"correct": False, "error": "They overlap."}}, "incorrect: They overlap."),
        ({"correct": {"correct": "false"}}, "incorrect"),
        ({}, "no correct.json"),
        ({"correct": CORRECT, "metrics": [98765]}, "one JSON object"),
        ({"correct": CORRECT, "then": "sys.exit(3)"}, "status 3"),
        ({"correct": {"error": "Late."}, "then": "sys.exit(3)"}, "incorrect: Late."),
    ],
)
def test_a_score_counts_only_for_a_correct_program(given, reason):
    result = run(**{"metrics": METRICS, **given})
    assert reason in result.error and not result.metrics


def test_a_crash_shows_its_traceback_and_nothing_else():
    then = "import atexit; atexit.register(print, given, file=sys.stderr); int(sys.argv[-1])"
    result = run({"args": ["--mode", "quick"]}, metrics=METRICS, then=then)
    assert result.output.startswith("Traceback") and result.output.endswith("'quick'")


def test_exit_status_75_asks_to_wait():
    assert run(then="sys.exit(75)").retry is True
