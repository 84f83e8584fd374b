"""Guesses a project's settings from the names of its files, and writes them with comments."""

import contextlib
import os
import re
import shlex
from collections.abc import Container, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pygit2
import yaml

import kapso

_FASTER = "Make the code faster, without changing what it does"
_SCORERS = ("evaluate.py", "evaluate.sh", "eval.py", "eval.sh", "score.py")
_BENCHMARKS = ("benchmark.py", "bench.py", "benchmark.sh", "bench.sh")
_PYTHON_TESTS = ("test_*.py", "*_test.py", "/tests.py", "/test.py")
_TESTS = (*_PYTHON_TESTS, "**/tests/**", "**/test/**", "conftest.py")
_NOT_THE_PRODUCT = """
/test/ /tests/ /testing/ /doc/ /docs/ /example/ /examples/ /bench*/ /scripts/ /tools/ /build/ .*
/setup.py /noxfile.py /tasks.py /conftest.py /kapso_evaluation/
"""
# By the file that marks a kind of project: its tests, and its sources.
_OTHER_PROJECTS = {
    "Cargo.toml": ("cargo test --quiet", ["src/**/*.rs", "*/**/src/**/*.rs"]),
    "go.mod": ("go test ./...", ["*.go", "!*_test.go"]),
    "package.json": ("npm test", []),
}
_ENVIRONMENTS = (".venv", "venv")

_COMMENTS = {
    "goal": "What the agent is asked to do. Name the functions and inputs that matter.",
    "eval": "Runs in a clean checkout of each candidate, and prints a line such as `score: 0.93`.",
    "evaluator": "How each candidate is scored. To use a script that prints `score: 0.93`, "
    "put\n# `eval: COMMAND` in its place; for the share of tests that pass, `evaluator: pytest`.",
    "metric": "The name of the number to optimize.",
    "direction": "Which way is better: maximize or minimize.",
    "repeats": "Above 1, more measurements are spent on telling a gain from noise.",
    "check": "Commands that must succeed before a candidate is scored.",
    "editable": "Patterns as in .gitignore. A change to any other file rejects a candidate.",
    "link": "Paths that Git ignores, and that a checkout needs.",
}
_NO_EVALUATION = """\
# No evaluation was found. Name a command that prints a line such as `score: 0.93`,
# or else the agent is paid to write one.
# eval: python3 evaluate.py
"""
_MORE = """\
# coding_agent: claude_code   # by default the first that is usable
# cost_budget: 10             # dollars, for the whole campaign
# time_budget: 8h
"""


def _tracked(repository: pygit2.Repository | None) -> Container[str]:
    """From `HEAD`, since libgit2 cannot read a sparse or split index."""
    if repository is None or repository.head_is_unborn:
        return ()
    index = pygit2.Index()
    index.read_tree(repository.head.peel(pygit2.Tree))
    return {str(entry.path) for entry in index}


def _survey(folder: Path) -> tuple[list[str], list[str]]:
    """The files, and apart from them the files and folders that Git ignores."""
    repository = None
    with contextlib.suppress(pygit2.GitError):  # `doctor` explains a repository that does not open
        repository = pygit2.Repository(str(folder))
    files, ignored, tracked = [], list[str](), _tracked(repository)

    def kept(path: Path, slash: str = "") -> bool:
        name = path.relative_to(folder).as_posix()
        if not name.isprintable():  # such as bytes that are no UTF-8, which YAML cannot name
            return False
        if repository and repository.workdir:
            inside = path.relative_to(Path(repository.workdir).resolve()).as_posix()
            if repository.path_is_ignored(inside + slash) and inside not in tracked:
                ignored.append(name)
                return False
        return not (path.name.startswith(".") or os.path.exists(path / "pyvenv.cfg"))

    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if kept(Path(parent, name), "/")]
        paths = (Path(parent, name) for name in names)
        files += [path.relative_to(folder).as_posix() for path in paths if kept(path)]
    return sorted(files), sorted(ignored)


def _python_sources(files: Sequence[str], scripts: Sequence[str]) -> list[str]:
    """Patterns for the packages, or else for the modules at the top."""
    others = [*_NOT_THE_PRODUCT.split(), *_TESTS, *(f"/{script}" for script in scripts)]
    paths = [PurePosixPath(f) for f in files if f.endswith(".py") and not kapso.matches(f, others)]
    packages = {
        path.parts[0]
        for path in paths
        if len(path.parts) > 1 and (path.name == "__init__.py" or path.parts[0] == "src")
    }
    patterns = [f"{package}/**/*.py" for package in sorted(packages)]
    patterns = patterns or [
        re.sub(r"[][*?\\]", r"\\\g<0>", f"/{p}") for p in paths if len(p.parts) == 1
    ]
    inside = [file for file in files if kapso.matches(file, patterns)]
    return patterns + [f"!{t}" for t in _TESTS if any(kapso.matches(f, [t]) for f in inside)]


def _evaluation(files: Sequence[str], python: str, tests: str | None) -> dict[str, Any]:
    def command(names: Sequence[str]) -> str | None:
        found = (name for name in names if name in files)
        return next((f"{python if n.endswith('.py') else 'sh'} {n}" for n in found), None)

    if {"evaluator.py", "initial_program.py"} <= set(files):
        goal = "Improve initial_program.py, as evaluator.py scores it"
        return {"goal": goal, "evaluator": "python", "editable": ["/initial_program.py"]}
    if scorer := command([*(f"{kapso.EVALUATION_FOLDER}/{n}" for n in _SCORERS), *_SCORERS]):
        return {"goal": f"Improve the score that `{scorer}` prints", "eval": scorer}
    if timed := command(_BENCHMARKS) or tests:
        timing = {"type": "timing", "params": {"command": timed, "repeats": 1}}
        # Timed tests are their own check.
        check: dict[str, Any] = {"check": []} if timed == tests else {}
        return {"goal": _FASTER, "evaluator": timing, "repeats": 3, **check}
    return {"goal": _FASTER}


def guess(folder: Path, given: Mapping[str, str]) -> dict[str, Any]:
    """The settings for the project in `folder`, with what the user has `given`."""
    files, ignored = _survey(folder.resolve())
    python, link = "python3", [name for name in ignored if name == "node_modules"]
    for name in _ENVIRONMENTS:
        if (folder / name / "bin/python").exists():
            python, link = f"{name}/bin/python", [*link, name]
            break
    editable = _python_sources(files, [*_SCORERS, *_BENCHMARKS, *given.get("eval", "").split()])
    # Such as a version file that the build writes, or a compiled extension.
    built = [pattern.replace("*.py", "*.so") for pattern in editable if "**" in pattern]
    link += [name for name in ignored if kapso.matches(name, [*built, *editable])]
    tests, check = None, []
    if found := [file for file in files if kapso.matches(file, _PYTHON_TESTS)]:
        named = [name for name in found if name in ("test.py", "tests.py")]
        named = named or [n for n in ("tests", "test") if all(f.startswith(f"{n}/") for f in found)]
        tests = shlex.join([python, "-m", "pytest", "-q", *named])
        check = [tests]
    elif marker := next((name for name in _OTHER_PROJECTS if name in files), None):
        check, editable = [_OTHER_PROJECTS[marker][0]], _OTHER_PROJECTS[marker][1]
    evaluation = _evaluation(files, python, tests)
    if "eval" in given:
        evaluation = {"goal": "Improve the score that the evaluation prints"}
    settings = {"check": check, "editable": editable, "link": link, **evaluation, **given}
    if "eval" in settings:
        # For a metric of the user's, a direction that is only written down would hide a wrong one.
        guessed = {} if given.keys() & {"metric", "goal"} else {"direction": "maximize"}
        settings = {"metric": "score", **guessed, **settings}
    return {key: settings[key] for key in _COMMENTS if settings.get(key)}


def render(settings: Mapping[str, Any]) -> str:
    parts = []
    for key, value in settings.items():
        flow = None if isinstance(value, list | dict) else False
        text = yaml.safe_dump(
            {key: value}, allow_unicode=True, default_flow_style=flow, sort_keys=False, width=96
        )
        parts.append(f"# {_COMMENTS[key]}\n{text}")
    if not settings.keys() & {"eval", "evaluator"}:
        parts.insert(1, _NO_EVALUATION)
    if "metric" in settings and "direction" not in settings:
        parts.append(
            f"# {_COMMENTS['direction']} The default is maximize.\n# direction: minimize\n"
        )
    return "\n".join([*parts, _MORE])
