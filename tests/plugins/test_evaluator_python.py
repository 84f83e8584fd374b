import os
import tempfile
from pathlib import Path
from typing import ClassVar

import pytest

import kapso
from kapso.testing import EvaluatorContract
from kapso_evaluator_python import PythonEvaluator
from support import write_files


class TestContract(EvaluatorContract):
    files: ClassVar = {
        "initial_program.py": "12",
        "evaluator.py": "def evaluate(path): return {'combined_score': int(open(path).read())}",
    }

    @pytest.fixture
    def evaluator(self):
        return PythonEvaluator()


def run(source, params=None, files=None, timeout=None, metric="combined_score", **env):
    write_files(".", {"evaluator.py": source, "initial_program.py": "", **(files or {})})
    request = kapso.EvaluationRequest(
        workdir=Path.cwd(),
        scratch_dir=Path(tempfile.mkdtemp(dir=Path.cwd())),
        env={**os.environ, **env},
        metric=metric,
        timeout=timeout,
    )
    return PythonEvaluator(params).evaluate(request)


def test_an_openevolve_result_gives_metrics_and_its_artifacts_as_feedback():
    result = run(
        "from concurrent.futures import ProcessPoolExecutor\n"
        "from multiprocessing import get_context\n"
        "from openevolve.evaluation_result import EvaluationResult\n"
        "def work():\n"
        "    metrics = {'combined_score': 0.5, 'valid': True, 'spread': float('nan'), 'n': 2}\n"
        "    return EvaluationResult(metrics=metrics, artifacts={'stderr': b'slow \\xff'})\n"
        "def evaluate(program_path):\n"
        "    print('combined_score: 99')\n"
        "    return ProcessPoolExecutor(1, get_context('spawn')).submit(work).result()\n"
    )
    assert result.metrics == {"combined_score": 0.5, "n": 2}
    assert result.feedback == "valid: True\nspread: nan\nstderr: slow \ufffd"


def test_the_module_finds_its_neighbours_and_an_installed_openevolve():
    files = {
        "a b/judge.py": "import openevolve, runner\n"
        "def evaluate(path): return {'combined_score': openevolve.REAL + runner.MINE}",
        "a b/runner.py": "MINE = 1",
        "site/openevolve.py": "REAL = 2",
    }
    result = run("", {"module": "a b/judge.py"}, files, PYTHONPATH=str(Path("site").absolute()))
    assert result.metrics == {"combined_score": 3}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return {'combined_score': float('nan')}", "is nan, not a finite number"),
        ("return {'combined_score': True}", "is True"),
        ("return {'combined_score': 0.0, 'error': 'invalid syntax'}", "invalid syntax"),
        ("return {'combined_score': 0.0, 'error': KeyError()}", "KeyError"),
        (
            "from openevolve.evaluation_result import EvaluationResult as R; "
            "return R({'combined_score': 0.0}, {'error_message': b'crashed'})",
            "crashed",
        ),
        ("return {'combined_score': 1, 'cost': 1.5e308}", "'cost'"),
        ("return {'combined_score': 1, 'retry': 'soon'}", "'retry'"),
        ("return None", "must return a dict"),
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("raise SystemExit(0)", "exited before evaluate() returned"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_failure_has_its_reason_and_leaves_this_process_alone(body, reason):
    result = run(f"def evaluate(path):\n    {body}")
    assert reason in result.error
    assert not result.metrics


def test_a_thread_left_running_does_not_hold_back_the_result():
    source = (
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[600]).start()\n"
        "def evaluate(path): return {'combined_score': 1}"
    )
    assert run(source, timeout=60).metrics == {"combined_score": 1}


def test_a_module_that_hangs_times_out():
    assert run("import time; time.sleep(60)", timeout=0.1).timed_out


def test_what_is_missing_is_named():
    assert "no function evaluate" in run("").error
    assert "no best.py" in run("", {"program": "best.py"}).error
    assert "Cannot start no-such-python" in run("", {"python": "no-such-python"}).error
    with pytest.raises(kapso.ConfigurationError, match="'module'"):
        PythonEvaluator({"module": "../evaluator.py"})


def test_the_active_environment_gives_the_interpreter():
    write_files(".", {"env/bin/python": "#!/bin/sh\nexit 42"})
    Path("env/bin/python").chmod(0o755)
    assert "status 42" in run("", VIRTUAL_ENV=str(Path("env").absolute())).error


def returning(value, **options):
    return run(f"def evaluate(path): return {value}", **options)


@pytest.mark.parametrize("error", ["0.25", "None", "''", "False", "[]", "{'train': 0.1}"])
def test_an_error_that_is_a_number_or_empty_is_no_failure(error):
    result = returning(f"{{'combined_score': 1, 'error': {error}, 'retry': False}}")
    assert (result.error, result.metrics["combined_score"]) == (None, 1)


@pytest.mark.parametrize(
    ("value", "retry"),
    [("{'retry': True}", True), ("{'combined_score': 0, 'retry': 30}", 30), ("exit(75)", True)],
)
def test_the_module_can_ask_to_be_run_again_later(value, retry):
    result = returning(value)
    assert result.error and not result.metrics
    assert (result.retry, result.retry is True) == (retry, retry is True)


def test_a_cost_is_money_unless_it_is_the_metric():
    assert returning("{'combined_score': 0, 'cost': 0.25, 'error': 'lost'}").cost == 0.25
    result = returning("{'cost': 7e9}", metric="cost")
    assert (result.metrics, result.cost) == ({"cost": 7e9}, 0)


def test_a_coroutine_is_awaited():
    source = "import asyncio\nasync def evaluate(_): return await asyncio.sleep(0, {'n': 2})"
    assert run(source, metric="n").metrics == {"n": 2}


def test_metrics_that_are_left_out_are_reported():
    result = returning("{**{f'm{n}': n for n in range(300)}, 'combined_score': 1}")
    assert (len(result.metrics), result.metrics["combined_score"]) == (200, 1)
    assert "301 metrics" in result.warnings[0]


def test_a_metric_may_be_named_like_a_secret(monkeypatch):
    monkeypatch.setenv("SORT_KEY", "accuracy")
    assert returning("{'accuracy': 1}", metric="accuracy").metrics == {"accuracy": 1}
