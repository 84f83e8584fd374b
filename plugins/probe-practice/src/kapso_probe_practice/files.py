"""Finds the files from which an editor could learn the evaluation's cases.

A script can reach its data by any computed name, so a file is withheld unless it is known to be
something else: what the editor may change, code that the evaluation does not name, or practice.
"""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath

import kapso

_FOLDERS = (f"{kapso.EVALUATION_FOLDER}/", f"{kapso.DATA_FOLDER}/")
_TABLE = re.compile(r"(?<!package)(?<!config)\.([ct]sv|(nd)?jsonl?)$")
_CODE = re.compile(
    r"\.(py[ix]?|ipynb|[cm]?[jt]sx?|rs|go|[ch](pp|c|xx)?|cuh?|java|kt|scala|cs|swift|rb|php|lua|jl"
    r"|[rR]|(ba)?sh|pl|hs|ml|exs?|zig|f90)$"
)
_PROJECT = re.compile(
    r"(^|/)(README[^/]*|Makefile|CMakeLists\.txt|go\.mod|package\.json|(Cargo|pyproject)\.toml)$"
)
_DEFINITION = re.compile(rb"\b(def|fn|func|function|class)\b|=>|\)\s*\{")
_DATA_WORD = re.compile(
    r"(?i)(?<![a-z])(data(set)?|case|exam|gold(en)?|label|answer|expected|question|fixture|test"
    r"|eval|val(id|idation)?|dev)s?(?![a-z])"
)
_USUALLY_EDITED = re.compile(r"(?i)prompt|instruction|system|template|skill|config|param")
_TESTS = ("test/", "tests/", "test_*", "*_test.*", "*.test.*")


def _words(text: str) -> set[str]:
    """What may be the name of a file, a folder or a module."""
    return {*re.findall(r"[\w.-]+", text), *re.findall(r"\w+", text)}


def _is_named(path: str, words: set[str], loosely: bool = False) -> bool:
    file = PurePosixPath(path)
    as_module = file.suffix == ".py" and file.stem in words
    return file.name in words or as_module or (loosely and file.parent.name in words)


def _looks_like_data(path: str, files: Mapping[str, bytes]) -> bool:
    if path.startswith(_FOLDERS) or _TABLE.search(path):
        return True
    return bool(_DATA_WORD.search(path)) and not (
        _CODE.search(path) and _DEFINITION.search(files[path])
    )


def _to_be_edited(survey: kapso.Survey, named: set[str]) -> set[str]:
    """A pattern such as `src/` says nothing of the data in it, and with none it takes a guess."""
    editable, files, goal = survey.settings.editable, survey.files, _words(survey.settings.goal)
    stated = [
        p for p in editable if p[:1] == "!" or PurePosixPath(p).suffix or p.strip("/") in files
    ]
    if editable:
        likely = {path for path in files if kapso.matches(path, editable)}
    else:
        likely = {p for p in files if _CODE.search(p) or _USUALLY_EDITED.search(p)}
        likely = (likely | {path for path in files if _is_named(path, goal)}) - named
    return {p for p in likely if kapso.matches(p, stated) or not _looks_like_data(p, files)}


def of_the_evaluation(survey: kapso.Survey, practice: str) -> list[str]:
    files = survey.files
    commands = "\n".join(Counter(survey.commands) - Counter([practice, *survey.settings.check]))
    words, runs_tests = _words(commands), re.search(r"(py|vi|\b)test\b|\bjest\b", commands)
    named = {p for p in files if _is_named(p, words) or (runs_tests and kapso.matches(p, _TESTS))}
    fixed = files.keys() - _to_be_edited(survey, named)
    new = reached = {path for path in fixed if path in named or _is_named(path, words, True)}
    while new:
        scripts = (p for p in new if _CODE.search(p) or p.endswith("Makefile"))
        words = {word for p in scripts for word in _words(files[p].decode(errors="replace"))}
        new = {path for path in fixed - reached if _is_named(path, words, True)}
        reached = reached | new
    own = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", practice)}
    plain = {p for p in fixed if _CODE.search(p) or _PROJECT.search(p)}
    shown = own | {path for path in plain if not _looks_like_data(path, files)}
    return sorted(reached | (fixed - shown))
