"""Guesses the commands that score, time and test an ordinary project."""

import ast
import re
import shlex
from pathlib import PurePosixPath
from typing import Any

import kapso
from kapso_command_setup.project import Project
from kapso_command_setup.sources import PYTHON_TESTS

_FASTER = "Make the code faster, without changing what it does"
_SCORERS = ("evaluate.py", "evaluate.sh", "eval.py", "eval.sh", "score.py", "evaluator.py")
_BENCHMARKS = ("benchmark.py", "bench.py", "benchmark.sh", "bench.sh")
_BENCHMARK_FOLDERS = ("/benchmarks/", "/benchmark/", "/bench/", "/benches/")
_RUNS_ALL = ("run", "run_all", "run_benchmarks", "main", "__main__")
_MAX_SCRIPTS = 5
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_FIXTURE = re.compile(r"def test\w*\([^)]*\bbenchmark\b")
OTHER_PROJECTS = {
    "Cargo.toml": ("cargo test --quiet", ["src/**/*.rs", "*/**/src/**/*.rs"]),
    "go.mod": ("go test ./...", ["*.go", "!*_test.go"]),
    "package.json": ("npm test", []),
}
"""By the file that marks a kind of project: its tests, and its sources."""


def _make(project: Project, *targets: str) -> str | None:
    text = next((project.text(name) for name in _MAKEFILES if name in project.files), "")
    rules = re.findall(r"(?m)^(\w[^:=#\n]*)::?(?![:=])", text)
    known = {target for rule in rules for target in rule.split()}
    return next((f"make {target}" for target in targets if target in known), None)


def _run(project: Project, script: str) -> str:
    return shlex.join([project.python if script.endswith(".py") else "sh", script])


def _does_something(project: Project, script: str) -> bool:
    """False for a module that only defines things, such as a helper or a suite of asv."""
    return script.endswith(".sh") or any(
        isinstance(node, ast.If | ast.For | ast.While | ast.With)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        for node in project.syntax(script).body
    )


def _benchmark_scripts(project: Project) -> list[str]:
    inside = [name for name in project.matching(*_BENCHMARK_FOLDERS) if name.count("/") == 1]
    return [
        name
        for name in inside
        if name.endswith((".py", ".sh")) and not name.endswith(("/conftest.py", "/__init__.py"))
    ]


def _benchmark(project: Project) -> str | None:
    if script := next((name for name in _BENCHMARKS if name in project.files), None):
        return _run(project, script)
    if target := _make(project, "bench", "benchmark", "benchmarks"):
        return target
    found = [name for name in _benchmark_scripts(project) if _does_something(project, name)]
    whole = [name for name in found if PurePosixPath(name).stem in _RUNS_ALL]
    named = [name for name in found if "bench" in PurePosixPath(name).stem]
    scripts = (whole[:1] or named or found)[:_MAX_SCRIPTS]
    return " && ".join(_run(project, script) for script in scripts) or None


def _pytest(project: Project) -> str | None:
    every = project.matching(*PYTHON_TESTS)
    if not (found := [name for name in every if not kapso.matches(name, _BENCHMARK_FOLDERS)]):
        return None
    named = [name for name in found if name in ("test.py", "tests.py")]
    named = named or [n for n in ("tests", "test") if all(f.startswith(f"{n}/") for f in found)]
    return shlex.join([project.python, "-m", "pytest", "-q", *named])


def checks(project: Project) -> list[str]:
    by_make = _make(project, "test", "tests", "check")
    usual = (test for marker, (test, _) in OTHER_PROJECTS.items() if marker in project.files)
    first = by_make if (_benchmark(project) or "").startswith("make ") else None
    return list(filter(None, [first or _pytest(project) or next(usual, by_make)]))


def evaluation(project: Project) -> dict[str, Any]:
    """The goal, and how a candidate is scored if that shows."""
    scorers = [*(f"{kapso.EVALUATION_FOLDER}/{name}" for name in _SCORERS), *_SCORERS]
    if script := next((name for name in scorers if name in project.files), None):
        scorer = _run(project, script)
        return {"goal": f"Improve the score that `{scorer}` prints", "eval": scorer}
    settings: dict[str, Any] = {"goal": _FASTER}
    suites = [name for name in _benchmark_scripts(project) if _FIXTURE.search(project.text(name))]
    if not (timed := _benchmark(project)) and suites:
        # pytest-benchmark runs for a set time, so its wall time says nothing.
        command = shlex.join([project.python, "-m", "pytest", "-q", suites[0]])
        return settings | {
            "eval": f'{command} --benchmark-json "$KAPSO_RESULT"',
            "metric": "benchmarks.0.stats.mean",
            "direction": "minimize",
            "repeats": 3,
        }
    if not timed and (timed := _pytest(project)):
        settings["check"] = []  # timed tests are their own check
    if not timed:
        return settings
    if timed.startswith("make "):  # so that the build is not timed
        settings["setup"] = _make(project, "all", "build")
    timing = {"type": "timing", "params": {"command": timed, "repeats": 1}}
    return settings | {"evaluator": timing, "repeats": 3}
