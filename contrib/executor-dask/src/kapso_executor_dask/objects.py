"""Copies Git objects between two repositories that share no file system.

A commit is stored after everything that it refers to. So a commit that is present is complete,
also while a transfer runs and after one was cut off.
"""

import asyncio
import collections
import graphlib
import itertools
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path

import attrs
import pygit2

PARCEL_BYTES = 32 << 20
_IDS_PER_QUESTION = 20_000
_SMALLEST_PACK = 100  # a pack for every candidate would slow down every later look-up

Lacking = Callable[[list[str]], Awaitable[list[str]]]
"""Asks the receiver which of some object ids it does not have."""


@attrs.frozen
class Parcel:
    """Objects in transit: a few as type and content, or many as a pack and its index."""

    loose: list[tuple[int, bytes]]
    pack_files: list[tuple[str, bytes]]


def absent(repository: Path, ids: list[str]) -> list[str]:
    objects = pygit2.Repository(repository).odb
    return [oid for oid in ids if oid not in objects]


def store(repository: Path, parcel: Parcel) -> None:
    objects = pygit2.Repository(repository).odb
    for kind, content in parcel.loose:
        objects.write(kind, content)
    for name, content in parcel.pack_files:
        with tempfile.TemporaryDirectory(dir=repository) as folder:
            Path(folder, name).write_bytes(content)
            Path(folder, name).replace(repository / "objects" / "pack" / name)


async def parcels(repository: Path, commit: str, lacking: Lacking) -> AsyncIterator[Parcel]:
    """What a receiver lacks of `commit` and its history, in the order in which to store it."""
    source = pygit2.Repository(repository)
    offered = _introduced(source, await _lacking_commits(source, commit, lacking))
    while question := await asyncio.to_thread(list, itertools.islice(offered, _IDS_PER_QUESTION)):
        wanted = collections.deque(await lacking(question))
        while wanted:
            yield await asyncio.to_thread(_take_parcel, source, wanted)


async def _lacking_commits(source: pygit2.Repository, tip: str, lacking: Lacking) -> Iterable[str]:
    """The commits to send, parents first. The questions grow as they go back in history."""
    parents: dict[str, list[str]] = {}
    wanted: dict[str, list[str]] = {}
    frontier, size = collections.deque([tip]), 16
    while frontier:
        question: list[str] = []
        while frontier and len(question) < size:
            if (oid := frontier.popleft()) not in parents:
                parents[oid] = list(map(str, source[oid].peel(pygit2.Commit).parent_ids))
                question.append(oid)
                frontier += parents[oid]
        wanted |= {oid: parents[oid] for oid in await lacking(question)}
        needed = set(itertools.chain(*wanted.values()))
        frontier = collections.deque(o for o in frontier if o in needed and o not in parents)
        size = min(4 * size, _IDS_PER_QUESTION)
    return (oid for oid in graphlib.TopologicalSorter(wanted).static_order() if oid in wanted)


def _introduced(source: pygit2.Repository, commits: Iterable[str]) -> Iterator[str]:
    """For each commit, the objects that its parents do not have in the same place, then itself."""
    seen: set[pygit2.Oid] = set()
    for oid in commits:
        commit = source[oid].peel(pygit2.Commit)
        pending: list[tuple[pygit2.Object, list[pygit2.Object]]]
        pending = [(commit.tree, [parent.tree for parent in commit.parents])]
        while pending:
            entry, before = pending.pop()
            if entry.id in seen or any(entry.id == old.id for old in before):
                continue
            seen.add(entry.id)
            yield str(entry.id)
            if isinstance(entry, pygit2.Tree):
                trees = [{e.raw_name: e for e in t} for t in before if isinstance(t, pygit2.Tree)]
                pending += [
                    (child, [tree[child.raw_name] for tree in trees if child.raw_name in tree])
                    for child in entry
                    if child.type_str != "commit"  # a submodule's commit lives elsewhere
                ]
        yield oid


def _take_parcel(source: pygit2.Repository, wanted: collections.deque[str]) -> Parcel:
    contents: dict[str, tuple[int, bytes]] = {}
    size = 0
    while wanted and size < PARCEL_BYTES:
        kind, content = source.odb.read(oid := wanted.popleft())
        contents[oid] = int(kind), content
        size += len(content)
    if len(contents) < _SMALLEST_PACK:
        return Parcel(list(contents.values()), [])
    builder = pygit2.PackBuilder(source)
    for oid in contents:
        builder.add(pygit2.Oid(hex=oid))
    with tempfile.TemporaryDirectory() as folder:
        builder.write(folder)
        # The index comes last, because it makes the pack visible.
        files = [*Path(folder).glob("*.pack"), *Path(folder).glob("*.idx")]
        return Parcel([], [(file.name, file.read_bytes()) for file in files])
