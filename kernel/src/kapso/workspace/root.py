"""The checkout in the campaign's own folder. The user may work there, and loses nothing.

A file is replaced or removed only while it is exactly what a commit holds, and appears whole.
So a move that was cut off can be made again.
"""

import contextlib
import os
import stat
from pathlib import Path

import pygit2
from pygit2.enums import DiffOption, FileMode

from kapso.contracts.errors import ConfigurationError
from kapso.contracts.nodes import BASELINE_BRANCH
from kapso.folders import remove
from kapso.workspace.entries import Entry, inside, read_entry, write_entry
from kapso.workspace.repository import GIT_ERRORS, Workspace, git_errors

_MARKER = "kapso-checkout"
_Changes = dict[str, tuple[Entry | None, Entry | None]]


def _changes(old: pygit2.Tree | None, new: pygit2.Tree) -> _Changes:
    def entry(file: pygit2.DiffFile) -> Entry | None:
        return Entry(file.mode, file.id) if file.mode not in (0, FileMode.COMMIT) else None

    flags = DiffOption.INCLUDE_TYPECHANGE
    diff = new.diff_to_tree(swap=True) if old is None else old.diff_to_tree(new, flags)
    sides = ((d.new_file.raw_path, entry(d.old_file), entry(d.new_file)) for d in diff.deltas)
    return {os.fsdecode(path): (before, after) for path, before, after in sides}


def _on_disk(root: Path, path: str) -> Entry | None:
    if (place := inside(root, path)) and os.path.lexists(place):
        found = place.lstat()
        if stat.S_ISLNK(found.st_mode) or (place.is_file() and os.access(place, os.R_OK)):
            return read_entry(str(place), found)
    return None


def _obstacle(root: Path, changes: _Changes) -> str | None:
    """A path that holds something of the user's where the move would write or delete."""
    for path, (_, new) in changes.items():
        above = (str(parent) for parent in Path(path).parents[:-1]) if new else ()
        below = (str(p.relative_to(root)) for p in (root / path).rglob("*")) if new else ()
        is_folder = inside(root, path) and not (root / path).is_symlink()
        for name in (*above, path, *(below if is_folder else ())):
            place = inside(root, name)
            is_file = place and (place.is_symlink() or (place.exists() and not place.is_dir()))
            if is_file and _on_disk(root, name) not in [e for e in changes.get(name, ()) if e]:
                return name
    return None


def _unlink(root: Path, path: str) -> None:
    (root / path).unlink()
    with contextlib.suppress(OSError):
        for folder in Path(path).parents[:-1]:
            (root / folder).rmdir()


def _move(workspace: Workspace, changes: _Changes) -> None:
    root, repo, partial = workspace.path, workspace.repo, workspace.git / "kapso-file"
    for path, (old, new) in changes.items():
        if old and not new and _on_disk(root, path) == old:
            _unlink(root, path)
    repo.index.read()
    for path, (_, new) in sorted(changes.items(), key=lambda item: item[1][1] is not None):
        if new:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            if not (root / path).is_symlink() and (root / path).is_dir():
                remove(root / path)  # only empty folders are left in it
            remove(partial)
            write_entry(repo, str(partial), new)
            partial.replace(root / path)
            repo.index.add(pygit2.IndexEntry(path, new.id, FileMode(new.mode)))
        elif path in repo.index:
            repo.index.remove(path)
    repo.index.write()


def check_out(workspace: Workspace, branch: str) -> bool:
    """Move the checkout to a branch, unless that would overwrite a file."""
    name, marker, repo = f"refs/heads/{branch}", workspace.git / _MARKER, workspace.repo
    with git_errors(f"check out {branch}"):
        if repo.references["HEAD"].target == name:
            return True
        old = None if repo.head_is_unborn else repo.head.peel(pygit2.Tree)
        changes = _changes(old, repo.references[name].peel(pygit2.Tree))
        if _obstacle(workspace.path, changes):
            return False
        marker.write_text(name)
        _move(workspace, changes)
        repo.set_head(name)
        marker.unlink()
    return True


def populate(workspace: Workspace, commit: str) -> None:
    """Make `commit` the new repository's `main`, and check it out."""
    with git_errors(f"check out {BASELINE_BRANCH}"):
        changes = _changes(None, workspace.tree(commit))
        # Also a file with the same content, which `clear` would later take for ours.
        taken = (path for path in changes if os.path.lexists(workspace.path / path))
        if name := next(taken, None) or _obstacle(workspace.path, changes):
            raise ConfigurationError(
                f"{workspace.path / name} is in the way of the campaign's files. Move it away, or "
                "choose another --output."
            )
        workspace.set_branch(BASELINE_BRANCH, commit)  # first, so that `clear` knows the files
        _move(workspace, changes)


def clear(workspace: Workspace) -> None:
    """Remove the files of `HEAD` and `main` that nobody has changed."""
    for name in ("HEAD", BASELINE_BRANCH):
        with contextlib.suppress(*GIT_ERRORS):
            tree = workspace.repo.revparse_single(name).peel(pygit2.Tree)
            for path, (_, entry) in _changes(None, tree).items():
                if entry and _on_disk(workspace.path, path) == entry:
                    _unlink(workspace.path, path)


def recover(workspace: Workspace, keep_worktrees: str) -> None:
    """Clear what a killed writer left: locks, release 0.1's worktrees and half a move."""
    git = workspace.git
    with git_errors(f"tidy {git}"):
        for lock in [*git.glob("*.lock"), *git.glob("refs/**/*.lock")]:
            lock.unlink()
        for entry in git.glob("worktrees/kapso-*"):
            if not entry.name.startswith(keep_worktrees):
                remove(entry)
        if (marker := git / _MARKER).exists():
            if (name := marker.read_text()) in list(workspace.repo.references):
                check_out(workspace, name.removeprefix("refs/heads/"))
            marker.unlink(missing_ok=True)
