"""Cases, as the evaluators `command`, `python` and `pytest` give them."""

import json
import os
import sys
import tempfile
from pathlib import Path

import pytest

import kapso
from kapso_evaluator_command import CommandEvaluator
from kapso_evaluator_pytest import PytestEvaluator
from kapso_evaluator_python import PythonEvaluator
from support import write_files

RETURNS = "import json\ndef evaluate(path): return json.load(open(path))"


def evaluate(evaluator, **fields):
    scratch = Path(tempfile.mkdtemp(dir=Path.cwd()))
    return evaluator.evaluate(
        kapso.EvaluationRequest(
            workdir=Path.cwd(), scratch_dir=scratch, env=dict(os.environ), **fields
        )
    )


def give(kind, cases, params=None, **fields):
    write_files(".", {"given": json.dumps({"score": 1, "cases": cases}), "evaluator.py": RETURNS})
    if kind == "python":
        return evaluate(PythonEvaluator({"program": "given", **(params or {})}), **fields)
    command = {"command": 'cp given "$KAPSO_RESULT"', **(params or {})}
    return evaluate(CommandEvaluator(command), **fields)


@pytest.mark.parametrize("kind", ["command", "python"])
def test_ten_thousand_cases_with_feedback_are_no_metrics(kind):
    cases = {f"q{n}": {"score": n % 2, "feedback": "wrong " * 40} for n in range(10_000)}
    result = give(kind, cases)
    assert (result.error, result.metrics, result.feedback) == (None, {"score": 1}, "")
    assert result.cases == cases


def test_too_many_cases_are_refused():
    assert "limit is 10,000" in give("python", dict.fromkeys(range(10_001), 1)).error


@pytest.mark.parametrize("kind", ["command", "python"])
def test_a_count_called_cases_stays_a_metric(kind):
    result = give(kind, 60)
    assert (result.metrics, result.cases) == ({"score": 1, "cases": 60}, {})


def test_a_returned_case_that_the_campaign_names_is_also_a_metric():
    result = give("python", {"a": 2, "b": 3}, other_metrics=("cases.a",))
    assert result.metrics == {"cases.a": 2, "score": 1}


def test_a_case_that_the_campaign_names_is_also_a_metric():
    cases = {"a": 1, "a.b": 2, "big": {"score": 3}, "c": 4}
    result = give("command", cases, metric="cases.A", other_metrics=("cases.big.score",))
    assert result.metrics == {"cases.A": 1, "score": 1, "cases.big.score": 3}
    assert result.cases == cases


@pytest.mark.parametrize(
    ("cases", "params", "metric"),
    [
        ({"a": {"seconds": 2}}, {}, "cases.a.seconds"),
        ({"total": 2, "note": "fine"}, {}, "cases.total"),
        ({"a": 2}, {"cases": False}, "cases.a"),
    ],
)
def test_other_things_called_cases_stay_nested_metrics(cases, params, metric):
    result = give("command", cases, params, metric=metric)
    assert (result.metrics[metric], result.cases) == (2, {})


@pytest.mark.parametrize(("metric", "good"), [("score", 1), ("failed", 0)])
def test_each_test_is_a_case_in_the_direction_of_the_metric(metric, good):
    write_files(".", {"test_it.py": "def test_a(): pass\ndef test_b(): assert 1 == 2"})
    assert evaluate(PytestEvaluator(), metric=metric).cases == {
        "test_it.test_a": {"score": good, "feedback": ""},
        "test_it.test_b": {"score": 1 - good, "feedback": "assert 1 == 2"},
    }


@pytest.mark.parametrize("kind", ["command", "python"])
@pytest.mark.parametrize(
    ("given", "scores"),
    [
        ([1, 0, True], {"0": 1, "1": 0, "2": 1}),
        ([{"name": "a", "score": 1}, {"id": 7, "score": 0}], {"a": 1, "7": 0}),
        ([{"name": "a", "score": 1}, {"name": "a", "score": 0}], {"a": 1, "a #1": 0}),
        ([["a", 1], ["b", {"score": 0}]], {"a": 1, "b": 0}),
    ],
)
def test_cases_may_come_as_a_list(kind, given, scores):
    result = give(kind, given)
    found = {n: c["score"] if isinstance(c, dict) else c for n, c in result.cases.items()}
    assert (found, result.metrics, result.warnings) == (scores, {"score": 1}, ())


@pytest.mark.parametrize("kind", ["command", "python"])
def test_cases_without_scores_are_not_lost_silently(kind):
    assert "holds no case" in give(kind, [{"name": "a", "passed": True}]).warnings[0]


@pytest.mark.parametrize(
    "cases",
    [
        "numpy.array([3, 1]) > 2",
        "{0: numpy.True_, 1: {'score': numpy.float32(0)}}",
        "(n > 2 for n in (3, 1))",
        "[types.SimpleNamespace(score=n) for n in (1, 0)]",
    ],
)
def test_returned_cases_may_be_arrays_and_objects(cases):
    module = f"import numpy, types\ndef evaluate(_): return dict(score=1, cases={cases})"
    write_files(".", {"evaluator.py": module, "initial_program.py": ""})
    result = evaluate(PythonEvaluator({"python": sys.executable}))
    assert {name: case["score"] for name, case in result.cases.items()} == {"0": 1, "1": 0}
