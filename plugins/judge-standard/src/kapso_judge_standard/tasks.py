"""What `make test` or `npm run bench` runs, as the project's Makefile or package.json says.

How the code is built is left out, since a compiler's flag may be the very gain.
"""

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

TASK_FILES = {
    **dict.fromkeys(("make", "gmake"), ("GNUmakefile", "makefile", "Makefile")),
    "just": ("justfile", "Justfile", ".justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
"""By program, in the order in which it looks for them."""
_WORD = (
    r"(?:bench(?:mark)?|eval(?:uat(?:e|or|ion))?|scor(?:e|er|ing)|test|grade|check|verify|measure)"
)
_MEASURING = re.compile(rf"(?i)(?<![^\s'\"=<])[\w./-]*(?<![a-z]){_WORD}s?(?![a-z])[\w./-]*")
_BUILD_TASK = re.compile(r"(?:pre|post)?(?:build|compile|bundle|install|clean)\b")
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


class Definition(NamedTuple):
    commands: tuple[str, ...] = ()
    """With the lines that set their variables."""
    scripts: frozenset[str] = frozenset()
    """The words in it that may name what measures. Other files may be those to improve."""


def _scripts(text: str, name: str) -> Definition:
    commands: tuple[str, ...] = ()
    name = "test" if name in ("t", "tst") else name
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        known = json.loads(text)["scripts"]
        keys = (key for key in (f"pre{name}", name, f"post{name}") if not _BUILD_TASK.match(key))
        commands = tuple(str(known[key]) for key in keys if key in known)
    return Definition(commands, frozenset(_MEASURING.findall("\n".join(commands))))


def _rules(text: str, name: str, seen: set[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """Those of a target and of its prerequisites, each with the latter and its lines."""
    seen.add(name)
    for targets, needs, recipe in _RULE.findall(text):
        if name in targets.split():
            for need in (need for need in needs.split() if need not in seen):
                yield from _rules(text, need, seen)
            lines = (part.strip().lstrip("@") for part in re.split(r"\n|&&", recipe))
            yield name, needs.split(), [line for line in lines if line and line[0] != "#"]


def _recipes(text: str, name: str) -> Definition:
    text = _CONDITION.sub("", text.replace("\\\n", " "))
    firsts = (rule[0].split()[0] for rule in _RULE.findall(text) if "=" not in rule[0])
    name = name or next((first for first in firsts if first[0] not in ".%"), "")
    commands, words = list[str](), list[str]()
    for target, needs, lines in _rules(text, name, set()):
        words += needs + lines
        own = [line for line in lines if not _BUILDS.match(line)]
        makes_file = any("$@" in line or line.endswith(f" {target}") for line in lines)
        builds = _BUILD_TASK.match(target) or (target != name and makes_file)
        commands += [] if builds and not _MEASURING.search(" ".join(own)) else own
    names: set[str] = set()
    for command in commands:  # which grows
        for variable in sorted({"".join(each) for each in _VARIABLE.findall(command)} - names):
            names.add(variable)
            setting = rf"(?m)^(?:(?:export|override) +)?{variable}\s*[:?+!]*=.*"
            commands += [] if variable.endswith("FLAGS") else re.findall(setting, text)
    return Definition(tuple(commands), frozenset(_MEASURING.findall("\n".join(words + commands))))


def definition_of(task: Task, files: Mapping[str, bytes]) -> Definition:
    """An empty one if there is no such task."""
    paths = (posixpath.normpath(f"{task.folder}/{name}") for name in TASK_FILES[task.program])
    if (path := next((path for path in paths if path in files), None)) is None:
        return Definition()
    text = files[path].decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return (_scripts if path.endswith(".json") else _recipes)(text, task.name)
