"""Keeps `main` and each node's branch on the commit that was recorded for it."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping

import pygit2

from kapso.workspace.repository import Workspace, git_errors


class BranchGuard:
    """Any program that finds the campaign can move a branch."""

    def __init__(self, workspace: Workspace, report: Callable[[str], None]) -> None:
        self._workspace, self._report = workspace, report
        self._expected: dict[str, str] = {}
        self._seen: object = None
        self._lock = threading.RLock()

    def _stamp(self) -> list[int]:
        """Changes whenever Git writes a branch, so that the usual check reads no ref."""
        stamp = []
        for name in ("refs/heads", "packed-refs"):
            with contextlib.suppress(FileNotFoundError):
                stamp.append(os.stat(f"{self._workspace.git}/{name}").st_ctime_ns)
        return stamp

    def _write(self, name: str, commit: str) -> None:
        file = self._workspace.git / "refs" / "heads" / name
        if file.is_file() and self._workspace.tip(name) is None:  # torn, so Git refuses it
            with git_errors(f"write the branch {name}"):
                file.unlink()
        self._workspace.set_branch(name, commit)

    def _keep(self, tip: str) -> str:
        with git_errors(f"write {(kept := f'refs/kapso/moved/{tip[:12]}')}"):
            self._workspace.repo.create_reference_direct(kept, pygit2.Oid(hex=tip), True)
        return kept

    def note_moves(self, moved: Mapping[str, str | None]) -> None:
        """Keep the commits that an agent left on the branches of its own checkout."""
        with self._lock:
            for name, tip in moved.items():
                fate = self._fate(tip)
                if name in self._expected:
                    self._report(f"The branch {name} {fate} in an agent's checkout alone.")

    def _fate(self, tip: str | None) -> str:
        if not (tip and self._workspace.has(tip)):
            return "was moved" if tip else "was deleted"
        return f"was moved to {tip[:12]} (kept as {self._keep(tip)})"

    def expect(self, branches: dict[str, str]) -> None:
        with self._lock:
            self._expected.update(branches)
            self._workspace.list_branches(self._expected)
            self._seen = None

    def add(self, wanted: str, commit: str) -> str:
        """Make a new node's branch, and return the name that it got."""
        with self._lock:
            self.restore()
            name = self._workspace.free_branch(wanted, commit)
            self._write(name, commit)
            if name not in self._expected:
                self._workspace.list_branches({name: commit}, more=True)
            self._expected[name], self._seen = commit, self._stamp()
            return name

    def restore(self, thorough: bool = False) -> None:
        """Put back what was moved or deleted. A moved tip is kept under `refs/kapso/moved/`."""
        with self._lock:
            if (stamp := self._stamp()) == self._seen and not thorough:
                return
            self._seen = stamp
            for name, commit in self._expected.items():
                if (tip := self._workspace.tip(name)) == commit:
                    continue
                fate = self._fate(tip)
                self._write(name, commit)
                self._report(f"The branch {name} {fate}. It is back on its commit {commit[:12]}.")
