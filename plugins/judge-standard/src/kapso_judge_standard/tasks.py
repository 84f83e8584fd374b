"""What `make test` or `npm run bench` runs, as the project's Makefile or package.json says."""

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
_RULE = re.compile(r"(?m)^@?([^\s#:=][^#:\n]*?)::?(?!=)([^;\n]*);?(.*(?:\n(?:[ \t#].*)?$)*)")
_PROGRAM = re.compile(r"\$[({](MAKE|PYTHON|NODE)3?[)}]")
_COMPILES = re.compile(r"\$@|^\S*(?:cc|\+\+|clang|rustc|\$[({]C\w+[)}]) ")


class Task(NamedTuple):
    program: str
    folder: str
    name: str


def _scripts(text: str, name: str) -> list[str]:
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        scripts = json.loads(text)["scripts"]
        return [str(scripts[key]) for key in (f"pre{name}", name, f"post{name}") if key in scripts]
    return []


def _recipes(text: str, name: str, seen: set[str]) -> Iterator[str]:
    """With those of its prerequisites. A compiler's line is left out: its flags may be the gain."""
    seen.add(name)
    for targets, needs, recipe in _RULE.findall(text):
        if name in targets.split():
            for need in (need for need in needs.split() if need not in seen):
                yield from _recipes(text, need, seen)
            for part in re.split(r"\n|&&", recipe):
                line = part.strip().lstrip("@")
                if line and line[0] != "#" and not _COMPILES.search(line):
                    yield _PROGRAM.sub(lambda found: found[1].lower(), line)


def commands_of(task: Task, files: Mapping[str, bytes]) -> list[str]:
    """Nothing if there is no such task."""
    paths = (posixpath.normpath(f"{task.folder}/{name}") for name in TASK_FILES[task.program])
    if (path := next((path for path in paths if path in files), None)) is None:
        return []
    text = files[path].decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if path.endswith(".json"):
        return _scripts(text, task.name)
    return [*_recipes(text.replace("\\\n", " "), task.name, set())]
