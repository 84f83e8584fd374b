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
_ENTRY_FILES = ("HEAD", "commondir", "gitdir", "index")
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


def _overwrite(path: Path, content: bytes) -> None:
    """Write in place, since file systems are slow to replace a file or to empty it first."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(content)
        file.truncate()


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


class Tracker:
    """Our own Git view of `folder`, with an index in `private` that no program is pointed to.

    The folder has to be in this one place whenever it is read, since libgit2 caches the paths
    of ignore files.
    """

    def __init__(self, workspace: Workspace, folder: Path, private: Path) -> None:
        self.folder, self._head, self.index = folder, private / "HEAD", private / "index"
        with git_errors(f"write {private}"):
            private.mkdir(parents=True, exist_ok=True)
            self._head.write_text("0" * 40 + "\n")
            (private / "commondir").write_bytes(bytes(workspace.git) + b"\n")
            self._repo = open_repository(private)

    def _look(self, commit: str) -> pygit2.Tree:
        self.folder.mkdir(parents=True, exist_ok=True)
        _sweep(str(self.folder))
        self._repo.workdir = str(self.folder)
        _overwrite(self._head, f"{commit}\n".encode())
        return self._repo[commit].peel(pygit2.Tree)

    def reset(self, commit: str) -> None:
        tree = self._look(commit)
        self._repo.checkout_tree(tree, strategy=_PRISTINE | CheckoutStrategy.DONT_WRITE_INDEX)
        self._repo.index.read_tree(tree)  # which keeps the time stamps of unchanged files
        self._repo.index.write()

    def commit(self, base: str, message: str, left_out: Sequence[str]) -> str:
        before, index = self._look(base), self._repo.index
        if not len(index):
            index.read_tree(before)
        edits = [
            (delta.status != DeltaStatus.DELETED, delta.new_file.path)
            for delta in index.diff_to_workdir(_EDITS).deltas
            if not any(f"{delta.new_file.path}/".startswith(f"{p}/") for p in left_out)
        ]
        for present, path in edits:
            if present and (self.folder / path).lstat().st_size > MAX_FILE_BYTES:
                raise OversizedFileError(f"{path} is larger than the limit of 50 MiB.")
        for present, path in sorted(edits):
            index.add(path) if present else index.remove(path)
        tree = index.write_tree()
        return base if tree == before.id else write_commit(self._repo, tree, message, base)


class Worktree:
    """A folder with a detached checkout of `commit`, which Git lists under `name`."""

    def __init__(
        self, workspace: Workspace, tracker: Tracker, path: Path, name: str, commit: str
    ) -> None:
        self._tracker, self.path, self.commit = tracker, path, commit
        self._entry = workspace.git / "worktrees" / name
        self._spare = tracker.index.with_name("entry")

    def check_out(self) -> None:
        self._tracker.reset(self.commit)
        self._tracker.folder.rename(self.path)
        remove(self._entry)
        self._entry.parent.mkdir(exist_ok=True)
        if self._spare.exists():  # never, if the scratch folder is on another file system
            self._spare.rename(self._entry)
        else:
            self._entry.mkdir()
        index, times = self._tracker.index.read_bytes(), self._tracker.index.stat()
        contents = f"{self.commit}\n".encode(), b"../..\n", bytes(self.path / ".git") + b"\n", index
        for name, content in zip(_ENTRY_FILES, contents, strict=True):
            _overwrite(self._entry / name, content)
        os.utime(self._entry / "index", ns=(0, times.st_mtime_ns))  # which tells racy files
        (self.path / ".git").write_bytes(b"gitdir: " + bytes(self._entry) + b"\n")

    def new_branch(self) -> str | None:
        """The branch that a program in the folder has made and switched to."""
        with contextlib.suppress(OSError, ValueError):
            if name := (self._entry / "HEAD").read_text().partition("ref: refs/heads/")[2].strip():
                made = (self._entry / "../../refs/heads" / name).stat().st_mtime_ns
                if made >= (self._entry / "commondir").stat().st_mtime_ns:
                    return name
        return None

    def unregister(self) -> None:
        """Take the entry from Git. The next lease overwrites it, if nothing was added to it."""
        with contextlib.suppress(OSError):
            modes = {name: (self._entry / name).lstat().st_mode for name in os.listdir(self._entry)}
            plain = all(stat.S_ISREG(mode) and mode & stat.S_IWUSR for mode in modes.values())
            if plain and modes.keys() == set(_ENTRY_FILES):
                self._entry.rename(self._spare)
        remove(self._entry)

    def commit_edits(self, message: str, left_out: Sequence[str]) -> str:
        """Commit the folder's content but for ignored files and the paths in `left_out`.

        Commits and branch switches that were made in the folder count only through the files
        that they leave. Returns the old commit if nothing changed.
        """
        if not self.path.is_dir() or self.path.is_symlink():
            return self.commit
        with git_errors(f"commit the edits in {self.path}"):
            link = self.path / ".git"
            stays = self.path == self._tracker.folder and link.is_file() and link.read_bytes()
            self.path.rename(self._tracker.folder)
            try:
                return self._tracker.commit(self.commit, message, left_out)
            finally:
                if stays:
                    link.write_bytes(stays)


class WorktreePool:
    """Leases worktrees under `scratch`, which lies outside every checkout."""

    def __init__(self, workspace: Workspace, scratch: Path) -> None:
        self.workspace, self.scratch = workspace, scratch.resolve()
        self._prefix = f"kapso-{os.urandom(3).hex()}"
        self._parked: dict[str, deque[Tracker]] = defaultdict(deque)
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def lease(
        self, commit: str, purpose: str, links: Mapping[str, str], keep: Sequence[str] = ()
    ) -> Iterator[Worktree]:
        """A clean checkout. Files are recycled only between leases of one `purpose`.

        The paths in `keep` carry over between leases, and the checkout then keeps its location,
        since products such as virtual environments hold absolute paths. A commit ends the use
        of a lease.
        """
        self.workspace.tree(commit)
        number = next(self._numbers)
        try:
            tracker = self._parked[purpose].pop()
        except IndexError:
            slot = self.scratch / f"{self._prefix}-slot-{number}"
            tracker = Tracker(self.workspace, slot / "files", slot / "git")
        slot, name = tracker.folder.parent, f"{self._prefix}-{number}"
        path = self.scratch / (f"{slot.name}-checkout" if keep else name)
        worktree = Worktree(self.workspace, tracker, path, name, commit)
        try:
            with git_errors(f"check out {commit[:12]} in {path}"):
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
                if not tracker.folder.exists():
                    self._park(path, tracker.folder, keep)
                self._parked[purpose].append(tracker)
            with contextlib.suppress(OSError):
                remove(path)

    def _park(self, path: Path, folder: Path, keep: Sequence[str]) -> None:
        if path.is_symlink() or not path.is_dir():
            raise NotADirectoryError(path)
        for position, relative in enumerate(keep):
            if (place := _inside(path, relative)) and os.path.lexists(place):
                remove(kept := folder.with_name(str(position)))
                place.rename(kept)
        path.rename(folder)
