"""What the tasks of other evolvers share: a scorer, a first program and a YAML file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

import kapso
from kapso_command_setup import sources
from kapso_plugin_support.projects.project import Project

_SEEDS = ("initial_program.*", "initial.*", "init_program.*", "initial_*", "seed_program.*")
_MAX_DEPTH = 4


class Guess(NamedTuple):
    settings: dict[str, Any]
    left_out: Sequence[str] = ()
    """What another tool's files say, and the settings do not."""


class Program(NamedTuple):
    path: str
    editable: list[str]
    is_seed: bool
    """Whether it has one of the names that evolvers give their first program."""


def find_program(project: Project, scorer: str, stated: object = None) -> Program | None:
    names = sources.candidates(project, [scorer])
    marked = sources.marked(project, names)
    top = [name for name in names if "/" not in name]
    seeds = [name for name in names if name == stated]
    seeds += [name for pattern in _SEEDS for name in top if kapso.matches(name, [pattern])]
    code = [name for name in top if name.endswith(".py") and name != "setup.py"]
    found = [name for name in seeds if name in marked or name == stated]
    found = found or [name for name in seeds if kapso.matches(name, _SEEDS[:3])]
    if not (found := found or marked or seeds or (code if len(code) == 1 else [])):
        return None
    path = found[0]
    editable = [name for name in marked if name == path or name not in seeds] or [path]
    return Program(path, list(map(sources.literal, editable)), path in seeds)


def evaluator(project: Project, kind: str, **params: tuple[str, str]) -> dict[str, Any]:
    """Each parameter comes with its default, and is named only where it differs."""
    stated = {name: value for name, (value, default) in params.items() if value != default}
    python = {"python": project.python} if project.environment else {}
    return {"type": kind, "params": stated | python}


class Config:
    """Another tool's YAML file. It knows which of its keys were carried over."""

    def __init__(self, project: Project, names: Sequence[str], sections: Sequence[str]) -> None:
        """Takes the first of `names` that has one of the `sections`."""
        self.name, self.values = "", dict[Any, Any]()
        self._used: set[str] = set()
        self._notes: list[str] = []
        for name in names:
            try:
                values = yaml.safe_load(project.text(name))
            except (yaml.YAMLError, ValueError, RecursionError) as error:
                # Without the parser's words, which quote the line and so perhaps a key.
                mark = getattr(error, "problem_mark", None)
                where = f" at line {mark.line + 1}" if mark else ""
                self._notes.append(f"{name}: all of it, since it is no valid YAML{where}")
                continue
            if not (isinstance(values, dict) and values.keys() & set(sections)):
                continue
            if self.name:
                self._notes.append(f"{name}: all of it, since {self.name} was read")
            else:
                self.name, self.values = name, values

    def get(self, path: str) -> Any:
        value: Any = self.values
        for key in path.split("."):
            if isinstance(value, list) and key.isdigit():
                value = value[int(key)]
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return value

    def use(self, *paths: str) -> None:
        self._used.update(paths)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def _leaves(self, value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and value and path.count(".") < _MAX_DEPTH:
            for key, item in value.items():
                yield from self._leaves(item, f"{path}.{key}" if path else str(key))
        elif value is not None and path:
            yield path, value

    def keys(self) -> list[str]:
        """The API keys that are written out in it."""
        found = (v for path, v in self._leaves(self.values) if path.endswith("api_key"))
        return [key for key in found if isinstance(key, str) and len(key) >= 8 and key[0] != "$"]

    def left_out(self) -> list[str]:
        """Names, and never values."""
        rest = [path for path, _ in self._leaves(self.values) if path not in self._used]
        return [f"{self.name}: {', '.join(rest)}"] * bool(rest) + self._notes
