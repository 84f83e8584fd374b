"""Scores the share of the baseline's tests that pass."""

import os
import shlex
import shutil
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import attrs

import kapso
from kapso_evaluator_pytest.junit import Case, read_cases

__all__ = ["PytestEvaluator"]

MAX_FAILURES_SHOWN = 20
MAX_CASES = 10_000
TEST_FILES = ("tests/", "test/", "test_*.py", "*_test.py", "conftest.py")
CONFIGURATION_FILES = ("*pytest.ini", "*pytest.toml", "/tox.ini", "/setup.cfg")
_MISSING = Case("failed", "did not run")


@attrs.frozen
class Suite:
    """The baseline's tests, against which every candidate is counted."""

    tests: tuple[str, ...]
    modules: tuple[str, ...]
    """Those that the baseline could not import. Each weighs as much as one test."""
    configuration: str
    """What `pyproject.toml` tells pytest. The rest of that file is free to change."""


def _configuration(workdir: Path) -> str:
    try:
        project = tomllib.loads((workdir / "pyproject.toml").read_text(encoding="utf-8-sig"))
        return repr(project["tool"]["pytest"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""  # pytest itself reports a file that is broken


def _score(
    suite: Suite, cases: Mapping[str, Case], counts_failures: bool
) -> kapso.EvaluationResult:
    groups = [{name: cases.get(name, _MISSING)} for name in suite.tests]
    for module in suite.modules:
        found = {name: case for name, case in cases.items() if f"{name}.".startswith(f"{module}.")}
        groups.append(found or {module: _MISSING})
    shares = [sum(c.status == "passed" for c in group.values()) / len(group) for group in groups]
    counted = {name: case for group in groups for name, case in group.items()}
    failed = {name: case for name, case in counted.items() if case.status != "passed"}
    # A module that no longer imports is the reason why its tests did not run.
    shown = {name: case for name, case in cases.items() if case.status == "uncollected"} | failed
    lines = [f"{len(counted) - len(failed)} of {len(counted)} tests pass."]
    for name, case in list(shown.items())[:MAX_FAILURES_SHOWN]:
        # Masked first, since a secret that is cut short would no longer be recognized.
        lines.append(f"{name}: {kapso.clip(kapso.redact(case.message), 400)}")
    if len(shown) > MAX_FAILURES_SHOWN:
        lines.append(f"And {len(shown) - MAX_FAILURES_SHOWN} more.")
    metrics = {
        "score": sum(shares) / len(shares),
        "passed": float(len(counted) - len(failed)),
        "failed": float(len(failed)),
    }
    # Failures first, which matter most where a suite has more tests than a node has cases.
    listed = list((failed | counted).items())[:MAX_CASES]
    return kapso.EvaluationResult(
        metrics=metrics,
        feedback="\n".join(lines),
        cases={
            name: {"score": float((name in failed) == counts_failures), "feedback": case.message}
            for name, case in listed
        },
    )


class PytestEvaluator(kapso.Evaluator):
    """A test that is deleted, skipped or deselected counts as failed; a new one does not count."""

    @attrs.frozen
    class Params:
        command: str | None = None
        """A shell command that runs pytest once."""
        protect: tuple[str, ...] = (*TEST_FILES, *CONFIGURATION_FILES)
        """Patterns of the files that a candidate may neither change nor add."""

    State = Suite

    def commands(self) -> Sequence[str]:
        return (self.params.command,) if self.params.command else ()

    def protected(self) -> Sequence[str]:
        return tuple(self.params.protect)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        is_baseline, configuration = request.node_id is None, _configuration(request.workdir)
        suite: Suite | None = request.baseline_state
        if suite and not is_baseline and configuration != suite.configuration:
            return kapso.EvaluationResult(
                error="The pytest settings in pyproject.toml differ from the baseline's. Undo that."
            )
        report = request.scratch_dir / "junit.xml"
        done = self._run(request, report)
        failure = kapso.EvaluationResult(output=done.output, timed_out=done.timed_out)
        # 1 means that some tests failed, and 5 that there were none.
        if done.timed_out or done.returncode not in (0, 1, 5):
            retry = done.returncode == os.EX_TEMPFAIL and not done.timed_out
            return attrs.evolve(failure, error=f"pytest {done.failure}.", retry=retry)
        try:
            cases = read_cases(report, request.workdir)
        except (OSError, ParseError):
            return attrs.evolve(
                failure,
                error="pytest wrote no report. It must be installed, run to its end, and get "
                "PYTEST_ADDOPTS with no other --junitxml; the parameter 'command' starts it.",
            )
        if suite is None or is_baseline:
            # What the baseline skips cannot run here, and would put a full score out of reach.
            left_out = ("uncollected", "skipped") if is_baseline else ("uncollected",)
            suite = Suite(
                tests=tuple(name for name, case in cases.items() if case.status not in left_out),
                modules=tuple(name for name, case in cases.items() if case.status == "uncollected"),
                configuration=configuration,
            )
        if not suite.tests and not suite.modules:
            return attrs.evolve(failure, error="pytest found no test to run.")
        result = _score(suite, cases, request.metric.casefold() == "failed")
        return attrs.evolve(result, output=done.output, state=suite if is_baseline else None)

    def _run(self, request: kapso.EvaluationRequest, report: Path) -> kapso.ProcessResult:
        on_path = shutil.which("pytest", path=request.env.get("PATH"))
        default = "pytest" if on_path else shlex.join([sys.executable, "-m", "pytest"])
        options = [f"--junitxml={report}", "--continue-on-collection-errors", "--maxfail=0"]
        added = f"{request.env.get('PYTEST_ADDOPTS', '')} {shlex.join(options)}"
        return kapso.run_process(
            self.params.command or default,
            cwd=request.workdir,
            env={**request.env, "PYTEST_ADDOPTS": added},
            timeout=request.timeout,
            log_path=request.log_path,
        )
