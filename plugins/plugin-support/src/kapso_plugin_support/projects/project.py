"""The files of a project, as they lie in a folder or as a commit has them."""

import ast
import contextlib
import os
import warnings
from collections.abc import Container, Mapping
from pathlib import Path

import pygit2

import kapso
from kapso.repositories import IgnoreRules, global_rules, open_repository

_MAX_BYTES = 1 << 20
_ENVIRONMENTS = (".venv", "venv")


def _tracked(repository: pygit2.Repository | None) -> Container[str]:
    """From `HEAD`, since libgit2 cannot read a sparse or split index."""
    if repository is None or repository.head_is_unborn:
        return ()
    index = pygit2.Index()
    index.read_tree(repository.head.peel(pygit2.Tree))
    return {str(entry.path) for entry in index}


class Project:
    """`files` and `ignored`, the files and folders that Git ignores, are sorted relative paths."""

    environment: str | None = None
    python = "python3"

    def __init__(self, folder: Path) -> None:
        self.folder, self.ignored = folder.resolve(), list[str]()
        self._repository = None
        with contextlib.suppress(pygit2.GitError):  # `doctor` explains one that does not open
            if found := pygit2.discover_repository(self.folder):
                self._repository = open_repository(found)
        self._tracked = _tracked(self._repository)
        repository, everywhere = self._repository, global_rules(self.folder)
        self._top, self._rules = self.folder, IgnoreRules(self.folder, everywhere)
        if repository and repository.workdir:
            self._top = Path(repository.workdir).resolve()
            self._rules = IgnoreRules.of(repository, self._top, everywhere)
        self.files: list[str] = []
        for parent, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if self._keep(Path(parent, name), "/")]
            paths = (Path(parent, name) for name in names)
            self.files += [p.relative_to(self.folder).as_posix() for p in paths if self._keep(p)]
        self.files.sort()
        self.ignored.sort()
        usable = (name for name in _ENVIRONMENTS if (self.folder / name / "bin/python").exists())
        self.environment = next(usable, None)
        self.python = f"{self.environment}/bin/python" if self.environment else "python3"

    def _keep(self, path: Path, slash: str = "") -> bool:
        name = path.relative_to(self.folder).as_posix()
        if not name.isprintable():  # such as bytes that are no UTF-8, which YAML cannot name
            return False
        inside = path.relative_to(self._top).as_posix()
        if ignored := self._rules.ignores(inside + slash) and inside not in self._tracked:
            self.ignored.append(name)
        return not (ignored or path.name.startswith(".") or os.path.exists(path / "pyvenv.cfg"))

    def text(self, name: str) -> str:
        """The start of a file. Nothing for one that cannot be read, or that lies elsewhere."""
        with contextlib.suppress(OSError, RuntimeError):
            path = (self.folder / name).resolve()
            if path.is_relative_to(self.folder) and path.is_file():
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    return file.read(_MAX_BYTES)
        return ""

    def syntax(self, name: str) -> ast.Module:
        """Empty for a file that this Python cannot parse."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text(name))
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])

    def matching(self, *patterns: str) -> list[str]:
        return [name for name in self.files if kapso.matches(name, patterns)]


class CommittedProject(Project):
    """`folder` is the user's own, if there is one. It tells only what is ignored or installed."""

    def __init__(self, files: Mapping[str, bytes], folder: Path | None) -> None:
        self.ignored = []
        if folder:
            super().__init__(folder)
        self._contents, self.files = files, sorted(files)

    def text(self, name: str) -> str:
        return self._contents.get(name, b"")[:_MAX_BYTES].decode("utf-8-sig", "replace")
