"""Chooses the files that the model gets without asking."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence

import kapso

_EVALUATOR_BYTES, _SMALL_REPOSITORY = 48_000, 16_000
_TESTS = ("test_*.py", "*_test.py", "conftest.py")
_WORD = re.compile(r"[\w-]+")


def _is_named(name: str, text: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text))


def evaluator_files(files: Mapping[str, bytes], commands: Sequence[str]) -> list[str]:
    """The files that the commands name, as paths or as modules, and the suite's, up to a size."""
    text, suite = "\n".join(commands), f"{kapso.EVALUATION_FOLDER}/"
    modules = {f"{found.replace('.', '/')}.py" for found in re.findall(r"-m +([\w.]+)", text)}
    named = [name for name in files if name in modules or _is_named(name, text)]
    if not named and "pytest" in text:
        tests = [name for name in files if kapso.matches(name, _TESTS)]
        named = [name for name in tests if _is_named(name.partition("/")[0], text)] or tests
    others = sorted((n for n in files if n.startswith(suite)), key=lambda n: len(files[n]))
    chosen, room = [], _EVALUATOR_BYTES
    for name in dict.fromkeys([*named, *others]):
        if (size := len(files[name])) <= room:
            chosen.append(name)
            room -= size
    return chosen


def _module(name: str) -> str:
    """The word by which other code refers to a file."""
    folder, stem = posixpath.split(posixpath.splitext(name)[0])
    return posixpath.basename(folder) if stem in ("__init__", "index", "mod") else stem


def related(
    texts: Mapping[str, str], may_edit: Callable[[str], bool], evaluator: Sequence[str], task: str
) -> set[str]:
    """Where any file may change: those that the task or the evaluator leads to, name by name.

    In a small repository, or if no name leads anywhere, that is all of them.
    """
    if sum(map(len, texts.values())) <= _SMALL_REPOSITORY:
        return set(texts)
    found = {name for name in texts if _is_named(posixpath.basename(name), task)}
    found |= {name for name in texts if name in evaluator or "EVOLVE-BLOCK-START" in texts[name]}
    new = set(found)
    while new:
        words = {word for name in new for word in _WORD.findall(texts[name])}
        new = {name for name in texts.keys() - found if _module(name) in words}
        found |= new
    return found if any(map(may_edit, found.difference(evaluator))) else set(texts)
