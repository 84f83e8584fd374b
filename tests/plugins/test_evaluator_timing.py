import os
from pathlib import Path

import pytest

import kapso
from kapso.testing import EvaluatorContract
from kapso_evaluator_timing import TimingEvaluator


class TestContract(EvaluatorContract):
    @pytest.fixture
    def evaluator(self):
        return TimingEvaluator({"command": "cat solution.py", "repeats": 2})


def run(timeout=None, **params):
    here = Path.cwd()
    request = kapso.EvaluationRequest(
        workdir=here, scratch_dir=here, env=dict(os.environ), timeout=timeout
    )
    return TimingEvaluator(params).evaluate(request)


def test_the_score_is_the_median_of_the_runs_after_the_warm_up(monkeypatch):
    seconds = iter([50, 40, 3, 1, 9])
    fields = {"returncode": 0, "stdout": "", "stderr": "", "output": "", "timed_out": False}
    monkeypatch.setattr(
        kapso, "run_process", lambda *_, **__: kapso.ProcessResult(**fields, seconds=next(seconds))
    )
    result = run(command="work", warmup=2, repeats=3)
    assert result.metrics == {"seconds": 3, "fastest": 1, "slowest": 9}


def test_waiting_counts_as_time():
    assert run(command="sleep 0.05", warmup=0, repeats=1).metrics["seconds"] >= 0.04


def test_a_run_that_fails_is_not_a_fast_run():
    result = run(command="mkdir once")
    assert (result.metrics, result.error[:10]) == ({}, "Run 2 of 6")


def test_the_timeout_is_for_all_runs_together():
    assert run(command="sleep 0.05", repeats=100, timeout=0.2).timed_out


@pytest.mark.parametrize("wrong", [{"repeats": 0}, {"warmup": -1}, {"command": ""}])
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises(kapso.ConfigurationError, match=next(iter(wrong))):
        TimingEvaluator({"command": "true", **wrong})
