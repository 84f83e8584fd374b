"""Detached checkouts on lease. A path lasts for one lease; the files under it are recycled."""

import contextlib
import itertools
import os
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from kapso.folders import remove
from kapso.workspace.edits import Built, Committed, Edits
from kapso.workspace.entries import inside
from kapso.workspace.linking import make_links
from kapso.workspace.private_git import PrivateGit
from kapso.workspace.recycling import RecycledFolder
from kapso.workspace.repository import Workspace, git_errors


class Worktree:
    """A detached checkout of `commit` in `path`, whose own Git repository is `git`."""

    def __init__(
        self,
        workspace: Workspace,
        path: Path,
        git: PrivateGit,
        commit: str,
        files: RecycledFolder | None = None,
    ) -> None:
        self.path, self.commit, self.git = path, commit, git
        self.built = Built()
        self._workspace, self._files = workspace, files or RecycledFolder(workspace)

    def check_out(self, links: Mapping[str, str]) -> None:
        """Whatever is in `path` makes way."""
        with git_errors(f"check out {self.commit[:12]} in {self.path}"):
            index = self._files.reset(self.path, self._workspace.tree(self.commit).id)
            self.git.create(self.path, self.commit, index)
            make_links(self.path, links)

    def _edits(self, left_out: Collection[str]) -> Edits | None:
        if self.path.is_symlink() or not self.path.is_dir():
            return None
        return Edits(self._workspace, self._files, self.path, self.commit, left_out)

    def note_built(self, left_out: Collection[str]) -> None:
        """Keep all that has been done to the folder so far out of a later commit."""
        with git_errors(f"read {self.path}"):
            self.built = edits.built() if (edits := self._edits(left_out)) else Built()

    def commit_edits(self, message: str, left_out: Collection[str]) -> Committed:
        """Commit the folder's files, or give the old commit if nothing changed."""
        with git_errors(f"commit the edits in {self.path}"):
            edits = self._edits(left_out)
            return edits.commit(message, self.built) if edits else Committed(self.commit)


@attrs.frozen
class _Slot:
    """Holds a checkout's files, its Git repository and its kept paths between leases."""

    folder: Path
    files: RecycledFolder
    git: PrivateGit


class WorktreePool:
    """Leases worktrees under `scratch`, which lies outside every checkout."""

    def __init__(self, workspace: Workspace, scratch: Path) -> None:
        self.workspace, self.scratch = workspace, scratch.resolve()
        self._prefix = f"kapso-{os.urandom(3).hex()}"
        self._parked: dict[str, deque[_Slot]] = defaultdict(deque)
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def lease(
        self, commit: str, purpose: str, links: Mapping[str, str], keep: Sequence[str] = ()
    ) -> Iterator[Worktree]:
        """A clean checkout. Files are recycled only between leases of one `purpose`.

        The paths in `keep` carry over between leases, and the checkout then keeps its location,
        since products such as virtual environments hold absolute paths.
        """
        self.workspace.tree(commit)
        name = f"{self._prefix}-{next(self._numbers)}"
        try:
            slot = self._parked[purpose].pop()
        except IndexError:
            folder, files = self.scratch / f"{name}-slot", RecycledFolder(self.workspace)
            slot = _Slot(folder, files, PrivateGit(self.workspace, folder))
        path = self.scratch / (f"{slot.folder.name}-checkout" if keep else name)
        slot.git.folder = git = self.scratch / f"{name}.git"
        worktree = Worktree(self.workspace, path, slot.git, commit, slot.files)
        try:
            with git_errors(f"check out {commit[:12]} in {path}"):
                slot.folder.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    os.rename(f"{slot.folder}/files", path)
                    os.rename(f"{slot.folder}/git", git)
                worktree.check_out(links)
                for position, relative in enumerate(keep):
                    kept, place = slot.folder / str(position), inside(path, relative)
                    if place and os.path.lexists(kept) and not os.path.lexists(place):
                        place.parent.mkdir(parents=True, exist_ok=True)
                        kept.rename(place)
            yield worktree
        finally:
            with contextlib.suppress(OSError):
                _park(path, slot.folder, keep)
                with contextlib.suppress(OSError):
                    os.rename(git, f"{slot.folder}/git")
                self._parked[purpose].append(slot)
            for leftover in (path, git):
                with contextlib.suppress(OSError):
                    remove(leftover)


def _park(path: Path, slot: Path, keep: Sequence[str]) -> None:
    if path.is_symlink() or not path.is_dir():
        raise NotADirectoryError(path)
    for position, relative in enumerate(keep):
        if (place := inside(path, relative)) and os.path.lexists(place):
            remove(kept := slot / str(position))
            place.rename(kept)
    path.rename(slot / "files")
