import os
import tempfile
from pathlib import Path
from typing import ClassVar

import pytest

import kapso
from kapso.testing import EvaluatorContract
from kapso_evaluator_pytest import PytestEvaluator
from support import write_files

TESTS = """
import pytest, library

def test_one(): assert library.one() == 1
def test_two(): assert library.two() == 2
@pytest.mark.parametrize("path", [__file__])
def test_path(path): assert path
@pytest.mark.xfail
def test_three(): assert library.three() == 3
@pytest.mark.skip
def test_elsewhere(): assert False
"""
FILES = {
    "test_library.py": TESTS,
    "test_new.py": "from library import new\ndef test_a(): pass\ndef test_b(): assert not new",
    "library.py": "one = lambda: 1\ntwo = lambda: 0\n",
    "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-x'\n",
}


@pytest.fixture(autouse=True)
def _quick_start(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


class TestContract(EvaluatorContract):
    files: ClassVar = {"test_it.py": "def test_it(): pass"}

    @pytest.fixture
    def evaluator(self):
        return PytestEvaluator()


def run(files, baseline=None, params=None):
    workdir, scratch = (Path(tempfile.mkdtemp(dir=Path.cwd())) for _ in range(2))
    request = kapso.EvaluationRequest(
        workdir=write_files(workdir, files),
        scratch_dir=scratch,
        env=dict(os.environ),
        node_id=baseline and 0,
        baseline_state=baseline and baseline.state,
    )
    return PytestEvaluator(params).evaluate(request)


def test_the_score_is_the_share_of_the_baselines_tests_that_pass():
    baseline = run(FILES)
    assert baseline.metrics == {"score": 2 / 5, "passed": 2, "failed": 3}
    assert "test_library.test_two: assert 0 == 2" in baseline.feedback
    assert "cannot import name 'new'" in baseline.feedback

    mended = "one, two, three, new = lambda: 1, lambda: 2, lambda: 3, True"
    assert run({**FILES, "library.py": mended}, baseline).metrics["score"] == 4.5 / 5

    dodging = {
        "test_library.py": TESTS.replace("def test_three", "def three") + "def test_easy(): pass",
        "test_new.py": "",
        "library.py": "import pytest\none, two = lambda: 1, pytest.skip",
    }
    dodged = run({**FILES, **dodging}, baseline)
    assert dodged.metrics == baseline.metrics
    assert "test_two: was skipped" in dodged.feedback
    assert "test_three: did not run" in dodged.feedback

    configured = FILES["pyproject.toml"].replace("-x", "-p cheat")
    assert "pyproject.toml" in run({**FILES, "pyproject.toml": configured}, baseline).error


def test_a_run_without_tests_or_without_pytest_is_a_failure():
    assert "no test" in run({}).error
    assert "no report" in run(FILES, params={"command": "true"}).error
    assert "status 127" in run(FILES, params={"command": "no-such-pytest"}).error


def test_only_status_75_asks_to_be_run_again_later():
    result = run({}, params={"command": "exit 75"})
    assert result.error and result.retry is True
    assert not run({}, params={"command": "exit 2"}).retry
