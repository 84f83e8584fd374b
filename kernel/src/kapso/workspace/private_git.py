"""Gives a checkout a Git repository of its own, which borrows the campaign's objects.

Linked worktrees would share their stash, branches and configuration, and `git gc` in one would
delete what another has just committed.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import pygit2

from kapso.folders import remove
from kapso.workspace.repository import ATTRIBUTES, CONFIG, GIT_ERRORS, Workspace, open_repository

_CONFIG = "".join(
    "[{}]\n\t{} = {}\n".format(*key.split("."), value)
    for key, value in (CONFIG | {"core.repositoryformatversion": "0"}).items()
).encode()
_FOLDERS = ("", "/refs", "/info", "/objects", "/objects/info")


class PrivateGit:
    """The repository in `folder`. Nothing that a program does to it reaches the campaign."""

    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self._workspace, self.folder = workspace, folder
        self._branches = b""
        self._made: object = None

    def create(self, checkout: Path, commit: str, index: bytes) -> None:
        """Make it for a checkout of `commit`, with a copy of the campaign's branches.

        Folders are slow to delete, so one that has only the files it was made with is refilled.
        """
        git, self._branches = self._workspace.git, self._workspace.packed_branches()
        objects = os.fsencode(git / "objects")
        if self.folder.parent == git:  # and so moves along with the campaign
            objects = b"../../objects"
        files = {
            "HEAD": f"{commit}\n".encode(),
            "config": _CONFIG,
            "index": index,
            "packed-refs": self._branches,
            "info/attributes": ATTRIBUTES.encode(),
            "objects/info/alternates": objects + b"\n",
        }
        for name in ("info/exclude", "shallow"):
            with contextlib.suppress(FileNotFoundError):
                files[name] = (git / name).read_bytes()
        if not (reused := self._made and self._made == self._layout(files)):
            remove(self.folder)
            for name in _FOLDERS:
                os.mkdir(f"{self.folder}{name}")
        for name, content in files.items():
            if not (reused and _holds(f"{self.folder}/{name}", content)):
                _write(f"{self.folder}/{name}", content, "r+b" if reused else "xb")
        self._made = self._made if reused else self._layout(files)
        _write(f"{checkout}/.git", b"gitdir: " + os.fsencode(self.folder) + b"\n", "xb")

    def _layout(self, files: Iterable[str]) -> object:
        """All but the files' contents: names, kinds, owners, permissions and hard links."""
        with contextlib.suppress(OSError):
            paths = (*_FOLDERS, *(f"/{name}" for name in files))
            found = {path: os.lstat(f"{self.folder}{path}") for path in paths}
            names = [set(os.listdir(f"{self.folder}{name}")) for name in _FOLDERS]
            return names, {n: (s.st_mode, s.st_nlink, s.st_uid, s.st_gid) for n, s in found.items()}
        return None

    def moved_branches(self) -> dict[str, str | None]:
        """The branches that were made, moved or deleted here. Their commits go to the campaign."""
        with contextlib.suppress(*GIT_ERRORS):  # a program may have ruined the repository
            untouched = not os.listdir(self.folder / "refs")
            if untouched and (self.folder / "packed-refs").read_bytes() == self._branches:
                return {}
            lines = (os.fsdecode(line).split(" ", 1) for line in self._branches.splitlines())
            before = {name.removeprefix("refs/heads/"): commit for commit, name in lines}
            branches = open_repository(self.folder).branches.local
            after = {name: str(branches[name].target) for name in branches}
            moved = {name: after.get(name) for name, _ in before.items() ^ after.items()}
            if any(moved.values()):
                self._share_objects()
            return moved
        return {}

    def _share_objects(self) -> None:
        """All or, if one of them holds a secret, none."""
        folder = str(self.folder / "objects")
        own, shared = pygit2.Odb(folder), self._workspace.repo.odb
        stored = {*pygit2.OdbBackendLoose(folder, 0, False), *pygit2.OdbBackendPack(folder)}
        new = [oid for oid in stored if oid not in shared]
        if not any(self._workspace.new_secrets(own.read(oid)[1]) for oid in new):
            for oid in new:
                shared.write(*own.read(oid))


def _holds(path: str, content: bytes) -> bool:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, len(content) + 1) == content
    finally:
        os.close(descriptor)


def _write(path: str, content: bytes, mode: str) -> None:
    with open(path, mode) as file:
        file.write(content)
        file.truncate()
