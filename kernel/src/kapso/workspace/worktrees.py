"""Detached worktrees on lease. A path lasts for one lease; the files under it are recycled."""

import contextlib
import itertools
import os
import shutil
import stat
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pygit2
from pygit2.enums import CheckoutStrategy, DeltaStatus, DiffOption

from kapso.workspace.repository import Workspace, git_errors, open_repository, write_commit

MAX_FILE_BYTES = 50 << 20

_PRISTINE = (
    CheckoutStrategy.FORCE | CheckoutStrategy.REMOVE_UNTRACKED | CheckoutStrategy.REMOVE_IGNORED
)
_EDITS = (
    DiffOption.INCLUDE_UNTRACKED | DiffOption.RECURSE_UNTRACKED_DIRS | DiffOption.INCLUDE_TYPECHANGE
)


class OversizedFileError(Exception):
    """An edit holds a file that is too large to commit."""


def remove(path: Path | str) -> None:
    """Delete whatever is there, read-only folders too, and follow no link."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except (IsADirectoryError, PermissionError):
        shutil.rmtree(path, ignore_errors=True)
        if os.path.lexists(path):
            _sweep(str(path))
            shutil.rmtree(path)


def _sweep(folder: str) -> bool:
    """Remove what libgit2 overlooks: repositories, special files and empty folders."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, stat.S_IRWXU)
    occupied = False
    for entry in list(os.scandir(folder)):
        if entry.name.lower() == ".git":
            remove(entry.path)
        elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
            occupied = True
        elif not entry.is_dir():
            os.unlink(entry.path)
        elif _sweep(entry.path):
            occupied = True
        else:
            os.rmdir(entry.path)
    return occupied


def _inside(root: Path, relative: str) -> Path | None:
    """The place for `relative`, unless a candidate's link or file lies on the way to it."""
    path = root / relative
    between = [root / parent for parent in Path(relative).parents[:-1]]
    return None if any(p.is_symlink() or p.is_file() for p in between) else path


def make_links(root: Path, links: Mapping[str, str]) -> None:
    for relative, target in links.items():
        if path := _inside(root, relative):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                path.unlink()
            if not path.exists():
                path.symlink_to(target)


class Worktree:
    """A folder with a detached checkout of `commit`."""

    def __init__(self, workspace: Workspace, path: Path, name: str, commit: str) -> None:
        self.workspace, self.path, self.commit = workspace, path, commit
        self.entry = workspace.git / "worktrees" / name
        self.index: Path | None = None
        """Our own copy of the index, out of the reach of whoever works in the folder."""

    def _register(self) -> pygit2.Repository:
        """Write Git's entry afresh, whatever a program in the folder did to the last one."""
        self.unregister()
        self.path.mkdir(parents=True, exist_ok=True)
        _sweep(str(self.path))
        self.entry.mkdir(parents=True)
        (self.entry / "HEAD").write_text(f"{self.commit}\n")
        (self.entry / "commondir").write_text("../..\n")
        (self.entry / "gitdir").write_bytes(bytes(self.path / ".git") + b"\n")
        (self.path / ".git").write_bytes(b"gitdir: " + bytes(self.entry) + b"\n")
        if self.index and self.index.exists():
            shutil.copy2(self.index, self.entry / "index")  # the time stamp tells racy files
        return open_repository(self.path)

    def _write_index(self, repo: pygit2.Repository) -> None:
        if self.index:
            shutil.copy2(self.entry / "index", self.index)
        repo.free()

    def check_out(self) -> None:
        repo = self._register()
        repo.checkout_tree(repo[self.commit], strategy=_PRISTINE)
        if not (self.entry / "index").exists():
            repo.index.write()
        self._write_index(repo)

    def unregister(self) -> None:
        remove(self.entry)

    def commit_edits(self, message: str, left_out: Sequence[str]) -> str:
        """Commit the folder's content but for ignored files and the paths in `left_out`.

        Commits and branch switches that were made in the folder count only through the files
        that they leave. Returns the old commit if nothing changed.
        """
        with git_errors(f"commit the edits in {self.path}"):
            if not self.path.is_dir() or self.path.is_symlink():
                return self.commit
            repo = self._register()
            index, before = repo.index, repo[self.commit].peel(pygit2.Tree)
            if not self.index:
                index.read_tree(before)
            edits = [
                (delta.status != DeltaStatus.DELETED, delta.new_file.path)
                for delta in index.diff_to_workdir(_EDITS).deltas
                if not any(f"{delta.new_file.path}/".startswith(f"{p}/") for p in left_out)
            ]
            for present, path in edits:
                if present and (self.path / path).lstat().st_size > MAX_FILE_BYTES:
                    raise OversizedFileError(f"{path} is larger than the limit of 50 MiB.")
            for present, path in sorted(edits):
                index.add(path) if present else index.remove(path)
            tree = index.write_tree()
            if tree == before.id:
                return self.commit
            return write_commit(repo, tree, message, self.commit)


class WorktreePool:
    """Leases worktrees under `scratch`, which lies outside every checkout."""

    def __init__(self, workspace: Workspace, scratch: Path) -> None:
        self.workspace, self.scratch = workspace, scratch.resolve()
        self._prefix = f"kapso-{os.urandom(3).hex()}"
        self._parked: dict[str, deque[Path]] = defaultdict(deque)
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
        number = next(self._numbers)
        try:
            slot = self._parked[purpose].pop()
        except IndexError:
            slot = self.scratch / f"{self._prefix}-slot-{number}"
        name = f"{self._prefix}-{number}"
        path = self.scratch / (f"{slot.name}-checkout" if keep else name)
        worktree = Worktree(self.workspace, path, name, commit)
        worktree.index = slot / "index"
        try:
            with git_errors(f"check out {commit[:12]} in {path}"):
                slot.mkdir(parents=True, exist_ok=True)
                if (slot / "files").exists():
                    (slot / "files").rename(path)
                worktree.check_out()
                make_links(path, links)
                for position, relative in enumerate(keep):
                    kept, place = slot / str(position), _inside(path, relative)
                    if place and os.path.lexists(kept) and not os.path.lexists(place):
                        place.parent.mkdir(parents=True, exist_ok=True)
                        kept.rename(place)
            yield worktree
        finally:
            with contextlib.suppress(OSError):
                worktree.unregister()
                self._park(path, slot, keep)
                self._parked[purpose].append(slot)
            with contextlib.suppress(OSError):
                remove(path)

    def _park(self, path: Path, slot: Path, keep: Sequence[str]) -> None:
        if path.is_symlink():
            raise NotADirectoryError(path)
        for position, relative in enumerate(keep):
            if (place := _inside(path, relative)) and os.path.lexists(place):
                remove(slot / str(position))
                place.rename(slot / str(position))
        path.rename(slot / "files")
