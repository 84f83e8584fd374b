"""What `make test` or `npm run bench` runs, as the project's Makefile or package.json says.

How the code is built is left out, since a compiler's flag may be the very gain.
"""

import contextlib
import functools
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from kapso_plugin_support.projects.tests import TASK_FILES

_PATH = re.compile(r"(?<![^\s'\"=<])[\w./-]+")
_MEASURES = re.compile(r"(?i)(?<![a-z])(?:bench(?:mark|es)?|test)s?(?![a-z])")
_MAY_MEASURE = re.compile(
    r"(?i)(?<![a-z])(?:eval(?:uat(?:e|or|ion))?|scor(?:e|er|ing)|grade|check|verify|measure)s?"
    r"(?![a-z])"
)
_PRODUCT = re.compile(r"(?:^|/)(?:src|lib)/|\.(?:[ch](?:pp|c|xx)?|o|rs|go|cu|f90)$")
"""Where such a word is the program's own, as in a chess engine's `eval.c`."""
_BUILD_TASK = re.compile(r"(?:pre|post)?(?:all|build|compile|bundle|install|clean)\b")
_RULE = re.compile(r"(?m)^@?([^\s#:=][^#:\n]*?)::?(?!=)([^;\n]*);?(.*(?:\n(?:[ \t#].*)?$)*)")
_CONDITION = re.compile(r"(?m)^ *(?:ifn?(?:def|eq)|else|endif)\b.*")
_VARIABLE = re.compile(r"\$[({](\w+)[)}]|\{\{ *(\w+) *}}")
_BUILDS = re.compile(
    r"(?:\S*[/-])?(?:g?cc|[cg]\+\+|clang(?:\+\+)?|nvcc|gfortran|rustc|strip)(?:-[\d.]+)? "
    r"|\$[({](?:CC|CXX|FC|LD|AR|NVCC)[)}] |(?:rm|mkdir) "
)


class Task(NamedTuple):
    program: str
    folder: str
    name: str
    """Empty for make's first."""


class _Rule(NamedTuple):
    needs: list[str]
    lines: list[str]


class Definition(NamedTuple):
    commands: tuple[str, ...] = ()
    """With the lines that set their variables."""
    scripts: frozenset[str] = frozenset()
    """The words in it that may name what measures. Other files may be those to improve."""


def _measuring(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(
        path
        for path in _PATH.findall("\n".join(texts))
        if _MEASURES.search(path) or (_MAY_MEASURE.search(path) and not _PRODUCT.search(path))
    )


def _scripts(text: str, name: str) -> Definition:
    commands: tuple[str, ...] = ()
    name = "test" if name in ("t", "tst") else name
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        known = json.loads(text)["scripts"]
        keys = (key for key in (f"pre{name}", name, f"post{name}") if not _BUILD_TASK.match(key))
        commands = tuple(str(known[key]) for key in keys if key in known)
    return Definition(commands, _measuring(commands))


@functools.lru_cache(8)
def _rules(text: str) -> dict[str, _Rule]:
    """By target, in the file's order."""
    rules: dict[str, _Rule] = {}
    for targets, needs, recipe in _RULE.findall(_CONDITION.sub("", text)):
        parts = (part.strip().lstrip("@") for part in re.split(r"\n|&&", recipe))
        lines = [line for line in parts if line and line[0] != "#"]
        for target in targets.split() if "=" not in targets else ():
            (rule := rules.setdefault(target, _Rule([], []))).needs.extend(needs.split())
            rule.lines.extend(lines)
    return rules


def _needed(rules: Mapping[str, _Rule], name: str, seen: set[str]) -> Iterator[str]:
    seen.add(name)
    if name in rules:
        for need in (need for need in rules[name].needs if need not in seen):
            yield from _needed(rules, need, seen)
        yield name


def _recipes(text: str, name: str) -> Definition:
    rules = _rules(text := text.replace("\\\n", " "))
    name = name or next((first for first in rules if first[0] not in ".%"), "")
    commands, words = list[str](), list[str]()
    for target in _needed(rules, name, set()):
        needs, lines = rules[target]
        words += needs + lines
        own = [line for line in lines if not _BUILDS.match(line)]
        signs = ("$@", f"-o {target} ", f" {target} \n")
        makes_file = any(sign in f"{line} \n" for line in lines for sign in signs)
        builds = (makes_file or _BUILD_TASK.match(target)) and not _measuring(own)
        commands += [] if builds else own
    names: set[str] = set()
    for command in commands:  # which grows
        for variable in sorted({"".join(each) for each in _VARIABLE.findall(command)} - names):
            names.add(variable)
            setting = rf"(?m)^(?:(?:export|override) +)?{variable}\s*[:?+!]*=.*"
            commands += [] if variable.endswith("FLAGS") else re.findall(setting, text)
    return Definition(tuple(commands), _measuring(words + commands))


def definition_of(task: Task, files: Mapping[str, bytes]) -> Definition:
    """An empty one if there is no such task."""
    paths = (posixpath.normpath(f"{task.folder}/{name}") for name in TASK_FILES[task.program])
    if (path := next((path for path in paths if path in files), None)) is None:
        return Definition()
    text = files[path].decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return (_scripts if path.endswith(".json") else _recipes)(text, task.name)
