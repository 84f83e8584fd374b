"""The files by which a candidate could change what a run of pytest does."""

import posixpath
import re
import tomllib
from collections.abc import Mapping
from typing import Any

import kapso
from kapso_judge_standard.commands import PYTEST, Names
from kapso_plugin_support.projects.tests import TASK_FILES

TESTS = ("tests/", "test/", "test_*.py", "*_test.py")

_OWN_FILES = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg", "entry_points.txt")
_TASK_FILES = {
    **{program: TASK_FILES[program] for program in ("make", "just")},
    "tox": ("tox.ini", "tox.toml", "pyproject.toml", "setup.cfg"),
    "nox": ("noxfile.py",),
    **dict.fromkeys(("hatch", "pdm", "poe"), ("pyproject.toml",)),
}
_MENTION = re.compile(rb"\bpy\.?test\b")
_SECTION = re.compile(r"\[([^#;]*)\]\s*(?:[#;].*)?")


def runs_pytest(names: Names, files: Mapping[str, bytes]) -> bool:
    """Whether the commands run it themselves, or by a script or a task file that mentions it."""
    if any(map(PYTEST.fullmatch, names.words)):
        return True
    tasks = (path for word in names.words for path in _TASK_FILES.get(word, ()))
    return any(_MENTION.search(files.get(path, b"")) for path in (*names.paths, *tasks))


def _from_toml(text: str) -> list[Any]:
    try:
        tables = tomllib.loads(text)
        plugins = tables.get("project", {}).get("entry-points", {}).get("pytest11")
        found = [tables.get("tool", {}).get("pytest"), plugins]
    except (ValueError, AttributeError, RecursionError):
        return [text] if "pytest" in text else []  # pytest's own parser may accept more
    return [] if found == [None, None] else found


def _from_ini(text: str) -> list[Any]:
    lines, inside = [], False
    for line in text.splitlines():
        if section := _SECTION.fullmatch(line):
            inside = "pytest" in section[1]
        if (inside or "pytest11" in line) and line.strip()[:1] not in ("", "#", ";"):
            lines.append(line.rstrip())
    return lines


def _settings(name: str, content: bytes) -> list[Any]:
    text = content.decode("utf-8-sig", errors="replace")
    return _from_toml(text) if name.endswith(".toml") else _from_ini(text)


def configures_pytest(
    change: kapso.Change, old: Mapping[str, bytes], new: Mapping[str, bytes]
) -> bool:
    """Whether it touches pytest's hooks, plugins or settings. The rest of a shared file is free."""
    path = change.path
    name = posixpath.basename(path).lower()
    if name in _OWN_FILES or (name == "__init__.py" and kapso.matches(path, TESTS)):
        return True
    if name not in _SHARED_FILES:
        return False
    if change.status != "deleted" and path not in new:  # a link, which may lead to any settings
        return True
    return _settings(name, old.get(path, b"")) != _settings(name, new.get(path, b""))
