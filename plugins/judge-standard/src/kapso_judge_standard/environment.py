"""What an evaluation inherits: no keys, and the candidate's modules before any installed copy."""

import glob
import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterator, Mapping

import kapso
from kapso.secrets import KEYS, PASSWORDS, is_named
from kapso_judge_standard.python_sites import imported_folders

_MODULE = re.compile(r"(\w+)(?:/__init__)?(?:\.pyc?|(?:\.[\w-]+)?\.so)")


def module_at(path: str, folder: str) -> str | None:
    """The top-level module that a file provides when `folder` is on Python's path."""
    prefix = "" if folder == "." else f"{folder}/"
    match = _MODULE.fullmatch(path, len(prefix)) if path.startswith(prefix) else None
    return match[1] if match else None


def _hazard(folder: str, files: Collection[str]) -> str | None:
    """A file that would hide part of the standard library if `folder` came first."""
    return next((p for p in files if module_at(p, folder) in sys.stdlib_module_names), None)


def _keys_named_in(value: object) -> Iterator[str]:
    """The variables in which an agent, or a member of it, is told to find its key."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if str(name).endswith("key_env") and isinstance(inner, str):
                yield glob.escape(inner.upper())
            yield from _keys_named_in(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _keys_named_in(inner)


def _agents_keys(settings: kapso.Settings) -> Iterator[str]:
    agents = filter(None, (settings.coding_agent, *settings.role_agents.values()))
    return _keys_named_in([agent.params for agent in agents])


def environment_for(
    survey: kapso.Survey, python_path: tuple[str, ...] | None
) -> tuple[kapso.Environment, list[str]]:
    """The environment, with notes on where the candidate's code may not be the code that runs."""
    folders, notes = [posixpath.normpath(folder) for folder in python_path or ()], []
    if python_path is None:
        # A `src` that is itself a package is imported from the root.
        usual = (".",) if "src/__init__.py" in survey.files else (".", "src")
        for folder in dict.fromkeys([*usual, *imported_folders(survey)]):
            if hazard := _hazard(folder, survey.files):
                notes.append(
                    f"The folder of {hazard} is not put on PYTHONPATH, where that file would hide "
                    "a standard module. If the project is installed in editable mode, set the "
                    "judge's parameter python_path, or the installed code may be what is measured."
                )
            else:
                folders.append(folder)
    environment = kapso.Environment(
        drop=(*KEYS, *PASSWORDS, *_agents_keys(survey.settings)),
        keep=survey.settings.pass_env,
        python_path=tuple(folders),
    )
    withheld = {n for n in os.environ if is_named(n, environment.drop)} - {*environment.keep}
    words = set(re.findall(r"\$\{?(\w+)", " ".join(survey.commands)))
    if missed := sorted(name for name in withheld if name in words or is_named(name, PASSWORDS)):
        notes.append(f"Evaluations get no secret unless --pass-env names it: {', '.join(missed)}.")
    return environment, notes
