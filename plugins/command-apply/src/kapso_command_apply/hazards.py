"""What a merged branch would do to the user besides changing their code."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pygit2
from pygit2.enums import FileMode

from kapso.secrets import secrets_held
from kapso_command_apply.trees import Merge, Target, blobs
from kapso_plugin_support.console.terminal import first, one_line

_MOST_LINKS = 40


class Hazard(NamedTuple):
    path: str
    what: str
    is_secret: bool = False


def _target_of(tree: pygit2.Tree, path: str) -> str | None:
    is_link = path in tree and tree[path].filemode == FileMode.LINK
    return os.fsdecode(tree[path].peel(pygit2.Blob).data) if is_link else None


def _leads_out(tree: pygit2.Tree, path: str) -> bool:
    """Whether following the tree's links from `path` leaves it, or enters Git's own folder."""
    at, ahead, followed = list[str](), list(PurePosixPath(path).parts), 0
    while ahead and followed < _MOST_LINKS:
        step = ahead.pop(0)
        if step.startswith("/") or step.lower() == ".git" or (step == ".." and not at):
            return True
        if step == "..":
            at.pop()
        elif (target := _target_of(tree, "/".join([*at, step]))) is None:
            at.append(step)
        else:
            ahead[:0], followed = PurePosixPath(target).parts, followed + 1
    return False


def _untracked_at(top: Path, tracked: pygit2.Tree, path: str) -> str | None:
    """A file of the user's that has to make way if Git writes a file at `path`."""
    for place in map(str, [*reversed(PurePosixPath(path).parents[:-1]), path]):
        if not os.path.lexists(top / place):
            return None
        if os.path.islink(top / place) or not os.path.isdir(top / place):
            is_tracked = place in tracked and tracked[place].filemode != FileMode.TREE
            return None if is_tracked else place
    inside = (f"{path}/{name}" for name in sorted(os.listdir(top / path)))
    return next(filter(None, (_untracked_at(top, tracked, each) for each in inside)), None)


def hazards(merge: Merge, target: Target | None) -> Iterator[Hazard]:
    before, after = merge.before, merge.after
    for path in (path for path in merge.files() if path in after):
        if not isinstance(blob := after[path], pygit2.Blob):
            continue
        held = secrets_held(blob.data)
        new = (s for s in held if not any(os.fsencode(s) in old.data for _, old in blobs(before)))
        if secret := next(new, None):
            yield Hazard(path, f"holds the value of the secret {held[secret]}", is_secret=True)
        elif target and target.repo.workdir and (own := _untracked_at(target.top, before, path)):
            which = "your own file" if own == path else f"your {one_line(own, 200)}"
            yield Hazard(path, f"would take the place of {which}, which Git does not track")
        elif (link := _target_of(after, path)) and _leads_out(after, path):
            yield Hazard(path, f"is a link that leads out of the repository, to {one_line(link)}")


def told(found: list[Hazard]) -> str:
    lines = [f"  {one_line(each.path, 300)} {each.what}." for each in found]
    options = shlex.join(f"--leave-out={each.path}" for each in found[:20]).replace(
        "-out=", "-out "
    )
    return f"{first(lines, 20)}\nTo go without, and measure the rest, add: --verify {options}"
