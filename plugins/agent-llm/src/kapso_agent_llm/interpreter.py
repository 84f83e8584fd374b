"""Finds out which Python the evaluation has, since the model cannot try an import."""

import functools
import itertools
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import kapso

_PROBE = """
import importlib.metadata as m, json, platform
found = {d.metadata["Name"]: d.version for d in m.distributions() if d.metadata["Name"]}
print(json.dumps([platform.python_version(), found]))
"""
_WITH_VERSIONS, _LIMIT = 1200, 4000
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_PLAIN_OPTIONS = re.compile(r"-[bBEIOPqsSuv]+")


def _words(commands: Sequence[str]) -> list[str]:
    """The first command, without the variables that it sets."""
    try:
        return [word for word in shlex.split(" ".join(commands[:1])) if "=" not in word]
    except ValueError:
        return []


def _isolation(words: Sequence[str]) -> tuple[str, ...]:
    """Those of Python's leading options that keep installed packages from the script."""
    if not (words and _PYTHON.fullmatch(os.path.basename(words[0]))):
        return ()
    options = "".join(itertools.takewhile(_PLAIN_OPTIONS.fullmatch, words[1:]))
    return tuple(f"-{letter}" for letter in "ISs" if letter in options)


def _program(words: Sequence[str], workdir: Path) -> str | None:
    """None where another tool chooses the interpreter, or where the candidate could rewrite it."""
    first = words[0] if words else ""
    if first.endswith(".py") and len(words) == 1:  # a module, which the active environment runs
        prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        return shutil.which(Path(prefix, "bin/python") if prefix else sys.executable)
    if first in ("sh", "bash", "pytest", "make") or first.endswith(".sh"):
        first = "python3"
    if not _PYTHON.fullmatch(os.path.basename(first)):
        return None
    if not (found := shutil.which(workdir / first if "/" in first else first)):
        return None
    program = Path(found).parent.resolve() / Path(found).name
    return None if program.is_relative_to(workdir.resolve()) else str(program)


@functools.cache
def _describe(*python: str) -> str:
    try:
        with tempfile.TemporaryDirectory() as empty:
            done = kapso.run_process(
                [*python, "-c", _PROBE], cwd=Path(empty), env={"PYTHONPATH": ""}, timeout=30
            )
        version, found = json.loads(done.stdout)
    except (OSError, ValueError):
        return ""
    names = sorted((name for name in found if not name.startswith("kapso")), key=str.lower)
    listed = ", ".join(f"{name} {found[name]}" for name in names)
    listed = listed if len(listed) <= _WITH_VERSIONS else kapso.clip(", ".join(names), _LIMIT)
    return f"Python {version}. Installed besides the standard library: {listed or 'nothing'}."


def describe(commands: Sequence[str], workdir: Path) -> str:
    """The version and the packages, or nothing if they are not known."""
    program = _program(words := _words(commands), workdir)
    return _describe(program, *_isolation(words)) if program else ""
