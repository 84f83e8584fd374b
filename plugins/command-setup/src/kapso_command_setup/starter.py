"""Guesses a project's settings from its files."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kapso_command_setup import openevolve_task, project_commands, shinka_task, sources
from kapso_command_setup.foreign import Guess
from kapso_command_setup.rendering import COMMENTS
from kapso_plugin_support.projects.links import find_links
from kapso_plugin_support.projects.project import Project
from kapso_plugin_support.projects.tests import PYTHON_TESTS, files_of_tests, find_tests

_SOURCES = {
    "Cargo.toml": ["src/**/*.rs", "*/**/src/**/*.rs"],
    "go.mod": ["*.go", "!*_test.go"],
    "package.json": [],
}
_HARNESS = ("GNUmakefile", "[Mm]akefile", "*.mk", "*.sh", "bench*", "test*")
_MORE_TESTS = re.compile(
    r"(?i)\W*(raise|increase|improve|maximi[sz]e|add|write|more|higher|better)\b[\w\s'-]{0,12}?"
    r"\b((test|line|branch|code) coverage|mutation score)|\W*(add|write)( \w+)? tests\b"
)


def _scorer(project: Project, command: str) -> list[str]:
    """The first file that a command names. Later ones are often what it scores."""
    command = re.sub(r"-m ([\w.]+)", lambda found: f"{found[1].replace('.', '/')}.py", command)
    words = map(posixpath.normpath, re.split(r"""[\s'";&|]+""", command))
    return [word for word in words if word in project.files][:1]


def _editable(project: Project, settings: Mapping[str, Any]) -> list[str]:
    scorer = _scorer(project, settings.get("eval", ""))
    names = sources.candidates(project, scorer)
    if marked := sources.marked(project, names):
        return list(map(sources.literal, marked))
    python = sources.python_sources(project, names)
    kinds = [found for name, found in _SOURCES.items() if name in project.files]
    timed = settings.get("evaluator", {}).get("params", {}).get("command", "")
    by_make = any(c.startswith("make ") for c in [timed, *settings["check"]])
    if kinds and not project.matching(*PYTHON_TESTS):
        patterns = kinds[0] or sources.other_sources(project, names)
    elif by_make and not any("**" in pattern for pattern in python):
        patterns = sources.other_sources(project, names) or python
    else:
        patterns = python
    if by_make and not patterns:  # no command names these, so nothing else protects them
        patterns = sources.without(project, ["*"], _HARNESS)
    return sources.without(project, patterns, list(map(sources.literal, scorer)))


def _ordinary(project: Project, given: Mapping[str, str]) -> Guess:
    settings: dict[str, Any] = {"check": list(filter(None, [find_tests(project)]))}
    if "eval" in given:
        settings |= {"goal": "Improve the score that the evaluation prints", "eval": given["eval"]}
    else:
        settings |= project_commands.evaluation(project, given.get("goal"))
    tests = files_of_tests(project) if _MORE_TESTS.match(given.get("goal", "")) else []
    return Guess(settings | {"editable": tests or _editable(project, settings)})


def guess(folder: Path, given: Mapping[str, str]) -> Guess:
    """The settings for the project in `folder`, with what the user has `given`."""
    project = Project(folder)
    found = shinka_task.guess(project, given) or openevolve_task.guess(project, given)
    if found and (tests := find_tests(project)):
        # They tend to test the evaluator or the evolver, which need not be installed.
        note = f"`{tests}` as a `check`, since the task is scored without its tests"
        found = Guess(found.settings, [*found.left_out, note])
    settings, left_out = found or _ordinary(project, given)
    settings |= {"link": find_links(project, settings["editable"]), "strategy": "tree", **given}
    if (evaluator := settings.get("evaluator")) and not evaluator["params"]:
        settings["evaluator"] = evaluator["type"]
    if "eval" in settings:
        # For a metric of the user's, a direction that is only written down would hide a wrong one.
        guessed = {} if given.keys() & {"metric", "goal"} else {"direction": "maximize"}
        settings = {"metric": "score", **guessed, **settings}
    return Guess({key: settings[key] for key in COMMENTS if settings.get(key)}, left_out)
