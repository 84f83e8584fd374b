"""Guesses how an ordinary project is scored, from the goal and its files."""

import ast
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import kapso
from kapso_command_setup import sources
from kapso_plugin_support.projects.goals import wants_speed
from kapso_plugin_support.projects.project import Project
from kapso_plugin_support.projects.tests import (
    BENCHMARK_FOLDERS,
    PYTHON_TESTS,
    make_target,
    npm_scripts,
    pytest_command,
)

_FASTER = "Make the code faster, without changing what it does"
_SCORERS = ("evaluate.py", "evaluate.sh", "eval.py", "eval.sh", "score.py", "evaluator.py")
_BENCHMARKS = ("benchmark.py", "bench.py", "benchmark.sh", "bench.sh")
_RUNS_ALL = ("run", "run_all", "run_benchmarks", "main", "__main__")
_MAX_SCRIPTS = 5
_FIXTURE = r"def test\w*\([^)]*\bbenchmark\b"
_ROWS = re.compile(r'vitest bench|"benchmark"\s*:\s*"[~^]?\d')
_CHECKERS = {
    "mypy": re.compile(r"\bmypy\b|\btyp(e|ing)[ -](err|check)", re.IGNORECASE),
    "ruff": re.compile(r"\bruff\b|\blint(er|ing|s)?\b", re.IGNORECASE),
}
_OTHER_CHECKERS = re.compile(
    r"\b(pyright|pyrefly|pylint|flake8|eslint|tsc|clippy)\b", re.IGNORECASE
)
_PASSING = re.compile(
    r"\btests? (suite )?(to )?(pass|green)|\b(failing|broken) tests?\b"
    r"|\bpass\w* (\w+ ){0,2}tests\b",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"\b(without|while|but|keep\w*|as long as|so long as)\b", re.IGNORECASE)
_TIME = {"metric": "time", "direction": "minimize"}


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
    inside = [name for name in project.matching(*BENCHMARK_FOLDERS) if name.count("/") == 1]
    return [
        name
        for name in inside
        if name.endswith((".py", ".sh")) and not name.endswith(("/conftest.py", "/__init__.py"))
    ]


def _timed_script(project: Project) -> str | None:
    if script := next((name for name in _BENCHMARKS if name in project.files), None):
        return _run(project, script)
    if target := make_target(project, "bench", "benchmark", "benchmarks"):
        return target
    found = [name for name in _benchmark_scripts(project) if _does_something(project, name)]
    whole = [name for name in found if PurePosixPath(name).stem in _RUNS_ALL]
    named = [name for name in found if "bench" in PurePosixPath(name).stem]
    scripts = (whole[:1] or named or found)[:_MAX_SCRIPTS]
    return " && ".join(_run(project, script) for script in scripts) or None


def _mentions(project: Project, patterns: Sequence[str], text: str) -> list[str]:
    return [name for name in project.matching(*patterns) if re.search(text, project.text(name))]


def _module(project: Project, name: str) -> str:
    return f"{project.python} -m {name}" if project.environment else name


def _suite(project: Project) -> dict[str, Any] | None:
    """The command of a benchmark tool. These run for a set time, so only their rows tell."""
    if "Cargo.toml" in project.files and project.matching("**/benches/**/*.rs"):
        # The harness of `#[bench]` is unstable, and this lets a stable compiler build it.
        unstable = _mentions(project, ["**/benches/**/*.rs"], r"feature\(test\)")
        return {"eval": "RUSTC_BOOTSTRAP=1 " * bool(unstable) + "cargo bench", "keep": ["target"]}
    if _mentions(project, ["*_test.go"], r"(?m)^func Benchmark"):
        return {"eval": "go test -run '^$' -bench . ./..."}
    scripts_and_tests = [*PYTHON_TESTS, *(f"{folder}**/*.py" for folder in BENCHMARK_FOLDERS)]
    if found := _mentions(project, scripts_and_tests, _FIXTURE):
        words = [project.python, "-m", "pytest", "-q", "--benchmark-only", *found]
        return {"eval": f'{shlex.join(words)} --benchmark-json "$KAPSO_RESULT"'}
    if configs := project.matching("asv.conf.json", "asv.conf.jsonc"):
        asv, config = _module(project, "asv"), shlex.join(["--config", min(configs, key=len)])
        # It describes the machine in the home folder, where no job may write. And it drops
        # PYTHONPATH, so that it would measure an installed copy.
        run = f"{asv} machine --yes {config} && {asv} run --python=same {config}"
        return {"eval": f'export HOME="$TMPDIR" ASV_PYTHONPATH="$PYTHONPATH"; {run}'}
    if (script := _npm_benchmark(project)) and _ROWS.search(project.text("package.json")):
        watches = "vitest" in str(npm_scripts(project)[script.split()[-1]])
        return {"eval": script + " -- --run" * watches}
    return None


def _npm_benchmark(project: Project) -> str | None:
    names = (name for name in ("bench", "benchmark", "benchmarks") if name in npm_scripts(project))
    return next((f"npm run {name}" for name in names), None)


def _timing(project: Project, command: str) -> dict[str, Any]:
    build = make_target(project, "all", "build") if command.startswith("make ") else None
    timing = {"type": "timing", "params": {"command": command, "repeats": 1}}
    return {"evaluator": timing, "repeats": 3, "setup": build}


def _speed(project: Project, aim: str | None) -> dict[str, Any]:
    tests = pytest_command(project)
    if not (tests and re.search(r"\b(the|our|my|unit) tests?\b|\btest suite\b", aim or "", re.I)):
        if suite := _suite(project):
            return suite | _TIME
        if command := _timed_script(project) or _npm_benchmark(project):
            return _timing(project, command)
        if aim:  # the tests may hardly run the code that it names
            return {}
    return _timing(project, tests) | {"check": []} if tests else {}


def _count(project: Project, aim: str) -> dict[str, Any] | None:
    """For fewer complaints of mypy or ruff, or of both."""
    tools = [tool for tool, words in _CHECKERS.items() if words.search(aim)]
    patterns = sources.python_sources(project, sources.candidates(project))
    if not (tools and patterns) or _OTHER_CHECKERS.search(aim):
        return None
    paths = {p.removesuffix("/**/*.py").lstrip("/") for p in patterns if not p.startswith("!")}
    words = {"mypy": "--strict " * ("strict" in aim.lower()), "ruff": "check "}
    commands = (f"{_module(project, t)} {words[t]}{shlex.join(sorted(paths))}" for t in tools)
    return {"eval": "; ".join(commands), "metric": "errors", "direction": "minimize"}


def evaluation(project: Project, goal: str | None) -> dict[str, Any]:
    """A goal, and how a candidate is scored if the project has a way that fits the user's."""
    aim = goal and (_ASIDE.split(goal)[0].strip() or goal)
    if aim and not wants_speed(aim):
        if counted := _count(project, aim):
            return counted
        if _PASSING.search(aim) and pytest_command(project):
            return {"evaluator": {"type": "pytest", "params": {}}, "check": []}
    scorers = [*(f"{kapso.EVALUATION_FOLDER}/{name}" for name in _SCORERS), *_SCORERS]
    if script := next((name for name in scorers if name in project.files), None):
        if f"{kapso.EVALUATION_FOLDER}/settings.json" in project.files:  # which `evolve` reads
            return {"goal": f"Improve what {kapso.EVALUATION_FOLDER}/ measures"}
        scorer = _run(project, script)
        return {"goal": f"Improve the score that `{scorer}` prints", "eval": scorer}
    return {"goal": _FASTER} | (_speed(project, aim) if not aim or wants_speed(aim) else {})
