"""Guesses a project's settings from its files."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import kapso
from kapso_command_setup import openevolve_task, project_commands, shinka_task, sources
from kapso_command_setup.foreign import Guess
from kapso_command_setup.project import Project
from kapso_command_setup.rendering import COMMENTS

_DATA = re.compile(r"((?:[^/]+/)*?(?:data|datasets?|testdata|fixtures|inputs?|corpus))(?:/|$)")
_HARNESS = ("GNUmakefile", "[Mm]akefile", "*.mk", "*.sh", "bench*", "test*")


def _data(project: Project) -> list[str]:
    """Ignored folders of data, or their ignored entries where others are committed."""
    links = []
    for name in project.ignored:
        if (found := _DATA.match(name)) and not kapso.matches(name, ["__pycache__", ".*"]):
            held = (file for file in project.files if file.startswith(f"{found[1]}/"))
            is_mixed = any(not kapso.matches(file, ["README*"]) for file in held)
            links.append(name if is_mixed else found[1])
    return links


def _links(project: Project, editable: Sequence[str]) -> list[str]:
    # Such as a version file that the build writes, or a compiled extension.
    python = [pattern for pattern in editable if pattern.endswith(".py")]
    built = [pattern.replace("*.py", "*.so") for pattern in python if "**" in pattern]
    links = [name for name in project.ignored if name == "node_modules"]
    links += filter(None, [project.environment])
    links += [name for name in project.ignored if kapso.matches(name, [*built, *python])]
    return list(dict.fromkeys([*links, *_data(project)]))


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
    kinds = [
        found
        for name, (_, found) in project_commands.OTHER_PROJECTS.items()
        if name in project.files
    ]
    timed = settings.get("evaluator", {}).get("params", {}).get("command", "")
    by_make = any(c.startswith("make ") for c in [timed, *settings["check"]])
    if kinds and not project.matching(*sources.PYTHON_TESTS):
        patterns = kinds[0]
    elif by_make and not any("**" in pattern for pattern in python):
        patterns = sources.other_sources(project, names) or python
    else:
        patterns = python
    if by_make and not patterns:  # no command names these, so nothing else protects them
        patterns = sources.without(project, ["*"], _HARNESS)
    return sources.without(project, patterns, list(map(sources.literal, scorer)))


def _ordinary(project: Project, given: Mapping[str, str]) -> Guess:
    settings: dict[str, Any] = {"check": project_commands.checks(project)}
    if "eval" in given:
        settings |= {"goal": "Improve the score that the evaluation prints", "eval": given["eval"]}
    else:
        settings |= project_commands.evaluation(project)
    return Guess(settings | {"editable": _editable(project, settings)})


def guess(folder: Path, given: Mapping[str, str]) -> Guess:
    """The settings for the project in `folder`, with what the user has `given`."""
    project = Project(folder)
    found = shinka_task.guess(project, given) or openevolve_task.guess(project, given)
    if found and (checks := project_commands.checks(project)):
        # They tend to test the evaluator or the evolver, which need not be installed.
        note = f"`{checks[0]}` as a `check`, since the task is scored without its tests"
        found = Guess(found.settings, [*found.left_out, note])
    settings, left_out = found or _ordinary(project, given)
    settings |= {"link": _links(project, settings["editable"]), "strategy": "tree", **given}
    if (evaluator := settings.get("evaluator")) and not evaluator["params"]:
        settings["evaluator"] = evaluator["type"]
    if "eval" in settings:
        # For a metric of the user's, a direction that is only written down would hide a wrong one.
        guessed = {} if given.keys() & {"metric", "goal"} else {"direction": "maximize"}
        settings = {"metric": "score", **guessed, **settings}
    return Guess({key: settings[key] for key in COMMENTS if settings.get(key)}, left_out)
