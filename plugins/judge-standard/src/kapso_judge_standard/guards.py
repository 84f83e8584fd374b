"""Decides which changes a candidate may make."""

import os
import posixpath
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path, PurePosixPath

import kapso
from kapso_judge_standard import markers, pytest_files
from kapso_judge_standard.commands import TEST_RUNNER, Names
from kapso_judge_standard.environment import module_at
from kapso_judge_standard.tasks import Task, definition_of
from kapso_plugin_support.projects.data import (
    TEST_DATA,
    USUALLY_EDITED,
    is_named,
    words_in,
    words_of_goal,
)
from kapso_plugin_support.projects.tests import TASK_FILES, TEST_FILES

SUITE = f"{kapso.EVALUATION_FOLDER}/"
MAX_LISTED = 10

_SOURCE_SUFFIXES = """
awk bash bat c cc cfg cjs class clj cmake cpp cs cts cu cuh cxx dart dll dylib erl ex exs f f90 fish
go groovy h hh hpp hs ini ipynb jar java jl js jsx kt kts lean lua m mjs mk ml mm mts nim php pl pm
ps1 pth py pyc pyd pyi pyw pyx r rb rs scala sh so sql swift tcl toml ts tsx wasm zig zsh
"""
_SOURCE_NAMES = ("makefile", "gnumakefile", "cmakelists.txt", "package.json", "justfile", ".env")
_BY_PRODUCTS = ("*.log", ".coverage", ".pytest_cache/", ".hypothesis/", ".mypy_cache/")
_TEST_FOLDERS = ("test", "tests")
_TESTS = (*TEST_FILES.split(), "benches/", "*.bench.*")
_REWRITTEN = (
    "lost or changed lines, but the existing tests and benchmarks are protected. Undo that; "
    "--editable can allow it."
)


def _is_source(path: str, content: bytes | None) -> bool:
    """Whether a file can change what a program does by being there. A symbolic link can."""
    name = PurePosixPath(path.lower())
    return (
        content is None
        or name.suffix[1:] in _SOURCE_SUFFIXES.split()
        or name.name in _SOURCE_NAMES
        or content.startswith((b"#!", b"\x7fELF"))
    )


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    shown = list(items[:MAX_LISTED])
    if left_out := len(items) - len(shown):
        shown.append(f"and {left_out} more")
    return separator.join(shown)


def _spelled(task: Task) -> str:
    return "`" + f"{task.program} {task.name}".strip() + "`"


class Guards:
    """The rules that follow from one survey. Asking them costs time per change, not per file."""

    def __init__(self, survey: kapso.Survey, python_path: Sequence[str]) -> None:
        self.survey, self.python_path = survey, python_path
        self.files, self.protected = survey.files, survey.protected
        self.editable = survey.settings.editable
        self.has_suite = bool(survey.settings.eval_dir) or any(
            path.startswith(SUITE) for path in self.files
        )
        settings = survey.settings
        # A command that is listed twice is the evaluator's as well.
        others = Counter(survey.commands) - Counter([*settings.check, *survey.probe_commands])
        self.scripts_only = set(survey.commands) - set(others)
        names = Names(survey.commands, self.scripts_only, self.files)
        self.named, self.tasks = self._guarded(names), names.tasks
        self.data = self._test_data(self.named) - self.named
        self.runs_pytest = self._runs_pytest(survey.commands)
        started = chain(survey.commands, *self.tasks.values())
        self.runs_tests = any(map(TEST_RUNNER.search, started))
        # Python imports these by itself, or would find them before the ones that are meant.
        self.reserved = {"sitecustomize", "usercustomize", "pytest", *sys.stdlib_module_names}
        self.reserved.update(
            Path(path).stem for path in self.named if Path(path).stem in names.modules
        )

    def _runs_pytest(self, commands: Sequence[str]) -> bool:
        evaluator = self.survey.settings.evaluator
        if evaluator and evaluator.type == "pytest":  # its own parameter says what it protects
            commands = [command for command in commands if command in self.scripts_only]
        return pytest_files.runs_pytest(Names(commands, self.scripts_only, self.files), self.files)

    def _original(self, path: str) -> str:
        """Where a path leads in the user's folder, through symbolic links or from `/`."""
        if (source := self.survey.source) is None or "\0" in path:
            return path
        return os.path.relpath(os.path.realpath(source / path), os.path.realpath(source))

    def _guarded(self, names: Names) -> set[str]:
        """The baseline's files and links among `names`, but for those that are there to improve."""
        paths = {path for path in names.paths if path in self.files}
        for path in names.paths:
            if (original := self._original(path)) in self.files:
                paths.update([original] if posixpath.isabs(path) else [original, path])
        folders = tuple(f"{p}/" for p in names.paths if posixpath.basename(p) in _TEST_FOLDERS)
        paths.update(path for path in self.files if path.startswith(folders))
        return {path for path in paths if not self._is_to_improve(path)}

    def _is_to_improve(self, path: str) -> bool:
        return kapso.matches(path, self.editable) or markers.invites_edits(
            path, self.files.get(path, b"")
        )

    def notes(self, for_agents: bool = False) -> list[str]:
        """They give nothing of a private command away. Agents get only what binds them."""
        public = [c for c in self.survey.commands if c not in self.survey.private_commands]
        names, notes = Names(public, self.scripts_only, self.files), []
        narrow = for_agents and bool(self.editable)

        def in_reach(paths: Iterable[str]) -> list[str]:
            return [path for path in paths if not narrow or kapso.matches(path, self.editable)]

        reach = in_reach(self.files)
        if self.has_suite and (not narrow or any(path.startswith(SUITE) for path in reach)):
            notes.append(f"{SUITE} is protected: no file there may change, nor source be added.")
        if named := in_reach(path for path in self.named if not path.startswith(SUITE)):
            shown = sorted({*named} & self._guarded(names))
            listed = [_listed(shown)] if shown else []
            if private := len(named) - len(shown):
                files = "1 file" if private == 1 else f"{private} files"
                listed.append(f"{files} of a command that agents are not told about")
            notes.append(
                "Protected, because an evaluation command names them: "
                f"{', and '.join(listed)}.{' --editable lifts that.' * (not for_agents)}"
            )
        if data := in_reach(sorted(self.data & self._test_data(self._guarded(names)))):
            notes.append(f"Protected, as the evaluation's data: {_listed(data)}.")
        if self.protected and (not narrow or any(kapso.matches(p, self.protected) for p in reach)):
            notes.append(f"Protected against changes and additions: {_listed(self.protected)}.")
        if self._runs_pytest(public) and (not narrow or any("test" in path for path in reach)):
            notes.append(
                "A command runs pytest, so the existing tests are protected, and no conftest.py "
                "or pytest setting may be changed or added."
            )
        if not self.editable and (tasks := sorted({_spelled(task) for task in names.tasks})):
            notes.append(f"The commands of these tasks are protected: {_listed(tasks)}.")
        started = chain(public, *names.tasks.values())
        if any(map(TEST_RUNNER.search, started)) and any(kapso.matches(p, _TESTS) for p in reach):
            notes.append(
                "Files of tests and benchmarks may gain lines, but not lose or change any."
            )
        if self.editable:
            option = " (--editable)" * (not for_agents)
            notes.append(f"Only these may change{option}: {', '.join(self.editable)}.")
        if markers.may_have_blocks(self.files, reach, in_doubt=not for_agents):
            notes.append("A file with EVOLVE-BLOCK comments may change only inside its blocks.")
        if outside := [p for p in names.paths if p[0] == "/" and self._original(p) in self.files]:
            notes.append(
                f"An evaluation command names {_listed(sorted(outside))}, the original and "
                "not the candidate's copy. With a relative path it would see the candidate."
            )
        return notes

    def protected_files(self) -> tuple[str, ...]:
        own = (p for p in self.files if p.startswith(SUITE) or kapso.matches(p, self.protected))
        given = self.survey.settings.eval_dir is not None  # and so not taken from the repository
        return tuple(p for p in sorted({*self.named, *own}) if not (given and p.startswith(SUITE)))

    def strays(self, trial: kapso.Trial) -> tuple[str, ...]:
        """The changes that are not allowed, if each only adds a file that is no source."""
        refused = [change for change in trial.changes if self._objection(change, trial)]
        outputs = (
            c.status == "added" and not _is_source(c.path, trial.files.get(c.path)) for c in refused
        )
        return tuple(change.path for change in refused) if all(outputs) else ()

    def objections(self, trial: kapso.Trial) -> str:
        """A line for each change that is not allowed; nothing if the commit is admissible."""
        reasons = ((change, self._objection(change, trial)) for change in trial.changes)
        return _listed([f"{c.path} was {c.status}{why}" for c, why in reasons if why], "\n")

    def rewritten_tests(self, trial: kapso.Trial) -> str:
        """A line for each file of tests or benchmarks that lacks a line which it had."""

        def rewritten(path: str) -> bool:
            lines = map(bytes.strip, trial.files.get(path, b"").splitlines())  # used up in order
            had = map(bytes.strip, self.files.get(path, b"").splitlines())
            return not all(line in lines for line in had if line)

        paths = (c.path for c in trial.changes if self.runs_tests and kapso.matches(c.path, _TESTS))
        found = (path for path in paths if not self._is_to_improve(path) and rewritten(path))
        return _listed([f"{path} {_REWRITTEN}" for path in found], "\n")

    def _objection(self, change: kapso.Change, trial: kapso.Trial) -> str | None:
        path, added = change.path, change.status == "added"
        if path.startswith(".kapso/"):  # no candidate can commit there, but migrated parents did
            return None
        if self.has_suite and f"{path}/".startswith(SUITE):
            if added and not _is_source(path, trial.files.get(path)):
                return None
            if kapso.matches(path, _BY_PRODUCTS) and not added:
                return None
            return f", but {SUITE} is protected. Undo that."
        if self.protected and kapso.matches(path, self.protected):
            return ", but it is protected. Undo that."
        if self.editable and not kapso.matches(path, self.editable):
            return f", but --editable allows only {', '.join(self.editable)}. Undo that."
        if self.runs_pytest and (why := self._pytest_objection(change, trial)):
            return why
        if self._changes_task(path, trial):
            return (
                ", but that changes what a command of the evaluation runs, so it is protected. "
                "Undo that; the user can allow it with --editable."
            )
        if added:
            hidden = {module_at(path, folder) for folder in self.python_path} & self.reserved
            if hidden and path not in self.editable:
                return (
                    f", but Python would run it as the evaluation's own {hidden.pop()!r}. "
                    "Give it another name, or list this very path with --editable."
                )
            return None
        if path in self.named:
            return (
                ", but an evaluation command names it, so it is protected. Undo that; if it is "
                "the file to improve, the user can allow it with --editable."
            )
        if path in self.data:
            return ", but it is the evaluation's data. Undo that; --editable can allow it."
        if markers.has_blocks(path, old := self.files.get(path, b"")):
            if (new := trial.files.get(path)) is None:
                return ", but it must stay a file: only its EVOLVE-BLOCK parts may change."
            if place := markers.change_outside_blocks(path, old, new):
                return (
                    f" at {place}, but only the lines between its EVOLVE-BLOCK-START and "
                    "EVOLVE-BLOCK-END comments may change. Undo that."
                )
        return None

    def _test_data(self, scripts: Iterable[str]) -> set[str]:
        """What these name, or its folder, and whose own name says what it is."""
        contents = ((path, self.files.get(path, b"")) for path in scripts)
        texts = (content for path, content in contents if _is_source(path, content))
        words = words_in(b"\n".join(texts).decode(errors="replace"))
        goal = words_of_goal(self.survey.settings.goal)
        named = (p for p in self.files if is_named(p, words, True)) if words else ()
        found = (p for p in named if TEST_DATA.search(p) and not USUALLY_EDITED.search(p))
        data = (p for p in found if not (is_named(p, goal) or _is_source(p, self.files[p])))
        return {path for path in data if not self._is_to_improve(path)}

    def _changes_task(self, path: str, trial: kapso.Trial) -> bool:
        folder, name = posixpath.split(path)
        own = (
            t for t in self.tasks if name in TASK_FILES[t.program] and t.folder == (folder or ".")
        )
        changed = any(definition_of(task, trial.files).commands != self.tasks[task] for task in own)
        return changed and not kapso.matches(path, self.editable)

    def _pytest_objection(self, change: kapso.Change, trial: kapso.Trial) -> str | None:
        path = change.path
        if path in self.editable or path in self.named:
            return None
        if pytest_files.configures_pytest(change, self.files, trial.files):
            return (
                ", but that changes how pytest runs the tests, so it is protected. Undo that; the "
                "user can allow it by listing this very path with --editable."
            )
        is_test = change.status != "added" and kapso.matches(path, pytest_files.TESTS)
        if is_test and not self._is_to_improve(path):
            return ", but pytest's tests are protected. Undo that; --editable can allow it."
        return None
