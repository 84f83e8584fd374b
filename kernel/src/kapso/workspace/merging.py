"""Three-way merges between a campaign's commits."""

from typing import NamedTuple

import pygit2
from pygit2.enums import MergeFavor

from kapso.workspace.repository import Workspace, git_errors, write_commit


class Merged(NamedTuple):
    commit: str
    conflicts: tuple[str, ...]
    """Where the two disagree, the commit has the first one's version."""


def conflicts(workspace: Workspace, ours: str, theirs: str) -> tuple[str, ...]:
    if (paths := workspace.known_conflicts.get((ours, theirs))) is None:
        with git_errors(f"merge {theirs[:12]}"):
            found = workspace.repo.merge_commits(ours, theirs).conflicts or ()
            paths = tuple(sorted({str(entry.path) for sides in found for entry in sides if entry}))
        workspace.known_conflicts[ours, theirs] = paths
    return paths


def merge(workspace: Workspace, ours: str, theirs: str, message: str) -> Merged:
    repo, paths = workspace.repo, conflicts(workspace, ours, theirs)
    with git_errors(f"merge {theirs[:12]}"):
        # A side that is favoured would also win in the files that `merge=union` keeps whole.
        index = repo.merge_commits(ours, theirs)
        favoured = repo.merge_commits(ours, theirs, MergeFavor.OURS) if paths else index
        unsettled = {e.path for sides in favoured.conflicts or () for e in sides if e}
        for sides in list(index.conflicts or ()):
            for path in {entry.path for entry in sides if entry}:
                if index.conflicts and path in index.conflicts:
                    del index.conflicts[path]
                if path not in unsettled and path in favoured:
                    index.add(favoured[path])
            if sides[1] and sides[1].path in unsettled:  # such as a file that one side deleted
                index.add(sides[1])
        return Merged(
            write_commit(repo, index.write_tree(repo), message, ours, merged=theirs), paths
        )


def common_base(workspace: Workspace, one: str, other: str) -> str:
    """The commit from which both descend, or else `one`."""
    with git_errors(f"find the commit {other[:12]}"):
        return str(workspace.repo.merge_base(pygit2.Oid(hex=one), pygit2.Oid(hex=other)) or one)
