"""Makes a checkout's links to the user's files, so that none leads back to the user's code."""

import contextlib
import functools
import itertools
import os
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

import pygit2

from kapso.repositories import open_repository
from kapso.workspace.entries import inside

_DEPTH, _MOST_ENTRIES = 3, 50_000


def _entries(top: Path) -> Iterator[os.DirEntry[str]]:
    waiting = deque([(str(top), 1)])
    while waiting:
        folder, depth = waiting.popleft()
        for entry in os.scandir(folder) if os.access(folder, os.R_OK | os.X_OK) else ():
            yield entry
            if depth < _DEPTH and entry.is_dir(follow_symlinks=False):
                waiting.append((entry.path, depth + 1))


@functools.lru_cache(maxsize=64)
def _leading_back(folder: Path, source: Path, changed: int) -> dict[Path, Path]:
    """The links in a linked folder that end in `source`, as those of a workspace's packages do."""
    found = (
        Path(e.path) for e in itertools.islice(_entries(folder), _MOST_ENTRIES) if e.is_symlink()
    )
    ends = ((link, Path(os.path.realpath(link))) for link in found)
    own = {link: end for link, end in ends if not end.is_relative_to(folder.resolve())}
    return {
        link: end.relative_to(source) for link, end in own.items() if end.is_relative_to(source)
    }


@functools.lru_cache(maxsize=4096)
def _is_tracked(path: Path) -> bool:
    with contextlib.suppress(pygit2.GitError, ValueError):
        if found := pygit2.discover_repository(path.parent):
            repo = open_repository(found)
            return str(path.relative_to(repo.workdir)) in repo.head.peel(pygit2.Tree)
    return False


def _link(place: Path, target: Path, turned: Mapping[Path, Path]) -> None:
    """A folder that has a link to turn becomes a folder of links."""
    if target in turned or not any(link.is_relative_to(target) for link in turned):
        place.symlink_to(turned.get(target, target))
    else:
        place.mkdir()
        for name in os.listdir(target):
            _link(place / name, target / name, turned)


def make_links(root: Path, links: Mapping[str, str]) -> None:
    for relative, text in links.items():
        if not (path := inside(root, relative)):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            path.unlink()
        back, source, target = dict[Path, Path](), root, Path(text)
        if target.is_dir() and text.endswith(f"/{relative}"):
            source = Path(text.removesuffix(relative)).resolve()
            back = _leading_back(target, source, target.stat().st_mtime_ns)
        # A package may have been deleted here, and what lies in it may have yet to be built.
        here = [end for end in back.values() if (root / end).exists() or _is_tracked(source / end)]
        turned = {k: root / end for k, end in back.items() if any(map(end.is_relative_to, here))}
        if not path.exists():
            _link(path, target, turned)
