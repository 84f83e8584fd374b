"""Finds the files from which an editor could learn the evaluation's cases.

A script can reach its data by any computed name, so a file is withheld unless it is known to be
something else: what the editor may change, code that the evaluation does not name, or practice.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

import kapso
from kapso_plugin_support.projects.data import (
    TEST_DATA,
    USUALLY_EDITED,
    is_named,
    words_in,
    words_of_goal,
)
from kapso_plugin_support.projects.tests import TASK_FILES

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
_TEXT = re.compile(rb"""\"[^"\n]*"|'[^'\n]*'""")
_MAYBE_DATA = re.compile(r"(?i)(?<![a-z])(data|answer|question)s?(?![a-z])")
_WRAPPERS = "|".join(re.escape(name) for names in TASK_FILES.values() for name in names)
_WRAPPER = re.compile(rf"(^|/)({_WRAPPERS}|[^/]*\.(ba)?sh)$")
_RUNS = re.compile(
    r"(?i)\b(?:python[\d.]*|(?:ba)?sh|node|tsx|ruby|perl|Rscript)[)}]?(?: +-\w+)* +([\w./-]+)"
)
_TESTS = ("test/", "tests/", "test_*", "*_test.*", "*.test.*")


def _text_of(paths: Iterable[str], files: Mapping[str, bytes]) -> str:
    return "\n".join(files[path].decode(errors="replace") for path in paths)


def _lists_texts(code: bytes) -> bool:
    texts = [text for text in _TEXT.findall(code) if len(text) > 2]
    return len(texts) >= 6 and sum(map(len, texts)) > 0.4 * len(code)


def _looks_like_data(path: str, files: Mapping[str, bytes]) -> bool:
    if path.startswith(_FOLDERS):
        return True
    surely, maybe = bool(TEST_DATA.search(path)), bool(_MAYBE_DATA.search(path))
    edited, table = bool(USUALLY_EDITED.search(path)), bool(_TABLE.search(path))
    if not _CODE.search(path):
        return surely or (maybe and table if edited else maybe or table)
    if _DEFINITION.search(files[path]):
        return surely and _lists_texts(files[path])
    return surely or maybe or (_lists_texts(files[path]) and not edited)


def _started(commands: str, files: Mapping[str, bytes]) -> set[str]:
    """The files that the commands name, and the scripts that their wrappers and tasks start."""
    words, runs_tests = words_in(commands), re.search(r"(py|vi|\b)test\b|\bjest\b", commands)
    words |= {name for program in TASK_FILES.keys() & words for name in TASK_FILES[program]}
    new = found = {
        p for p in files if is_named(p, words) or (runs_tests and kapso.matches(p, _TESTS))
    }
    while new:
        words = words_in(" ".join(_RUNS.findall(_text_of(filter(_WRAPPER.search, new), files))))
        new = {path for path in files.keys() - found if is_named(path, words)}
        found = found | new
    return found


def _reached(start: set[str], among: set[str], files: Mapping[str, bytes]) -> set[str]:
    """With all that these name, and so on."""
    new = reached = start
    while new:
        words = words_in(_text_of((p for p in new if _CODE.search(p) or _WRAPPER.search(p)), files))
        new = {path for path in among - reached if is_named(path, words, True)}
        reached = reached | new
    return reached


def _to_be_edited(survey: kapso.Survey, started: set[str]) -> set[str]:
    """A pattern such as `src/` says nothing of the data in it, and with none it takes a guess."""
    editable, files = survey.settings.editable, survey.files
    goal = words_of_goal(survey.settings.goal)
    if editable:
        likely = {path for path in files if kapso.matches(path, editable)}
    else:
        likely = {p for p in files if _CODE.search(p) or USUALLY_EDITED.search(p)}
        likely = (likely | {path for path in files if is_named(path, goal)}) - started
    spelled = {pattern.removeprefix("./").strip("/") for pattern in editable}
    sure = {p for p in likely if p in spelled or p.rpartition("/")[2] in spelled}
    sure |= {
        p
        for p in likely
        if p.rpartition("/")[2] in goal and (USUALLY_EDITED.search(p) or not TEST_DATA.search(p))
    }
    by_ending = [p for p in editable if p[:1] == "!" or PurePosixPath(p).suffix]
    stated = {p for p in likely if kapso.matches(p, by_ending) and not TEST_DATA.search(p)}
    likely = sure | stated | {path for path in likely if not _looks_like_data(path, files)}
    # What the evaluation itself reads is its data, if anything else is there to be edited.
    other = {p for p in likely - sure if not (_CODE.search(p) or USUALLY_EDITED.search(p))}
    words = words_in(_text_of(filter(_CODE.search, started), files))
    return likely - {path for path in other if is_named(path, words)} or likely


def of_the_evaluation(survey: kapso.Survey, practice: str) -> list[str]:
    files = survey.files
    commands = "\n".join(Counter(survey.commands) - Counter([practice, *survey.settings.check]))
    started, words = _started(commands, files), words_in(commands)
    fixed = files.keys() - _to_be_edited(survey, started)
    reached = _reached({p for p in fixed if p in started or is_named(p, words, True)}, fixed, files)
    own = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", practice)}
    plain = {p for p in fixed if _CODE.search(p) or _PROJECT.search(p)}
    shown = own | {path for path in plain if not _looks_like_data(path, files)}
    return sorted(reached | (fixed - shown))
