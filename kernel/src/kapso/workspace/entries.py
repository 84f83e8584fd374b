"""A file as Git knows it and as it lies on disk. Nothing here follows a link."""

import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import FileMode, ObjectType

MAX_FILE_BYTES = 50 << 20
MAX_DEPTH = 64
MAX_PATH_BYTES = 900  # with the checkout's own path, macOS takes 1,024

# Other spellings of `.git` and `.gitmodules` on the file systems of Windows and macOS.
_UNSEEN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(^|\\)(\.git|git~1)[. ]*($|[:\\])", re.IGNORECASE)
_MODULES = re.compile(r"(^|\\)(\.gitmodules|(gitmod|gi7eba)~\d)[. ]*($|:)", re.IGNORECASE)


class Entry(NamedTuple):
    mode: int
    id: pygit2.Oid


def refusal(path: str, found: os.stat_result, new: bool) -> str | None:
    """Why a file or folder of an edit cannot be committed."""
    name = _UNSEEN.sub("", path.rpartition("/")[2])
    if new and _GIT.search(name):
        return "has a name that Git refuses"
    if new and path.count("/") > MAX_DEPTH:
        return f"lies deeper than the limit of {MAX_DEPTH} folders"
    if new and len(os.fsencode(path)) > MAX_PATH_BYTES:
        return f"has a path longer than the limit of {MAX_PATH_BYTES} bytes"
    if stat.S_ISLNK(found.st_mode):
        return "is a symbolic link, which Git refuses there" if _MODULES.search(name) else None
    if stat.S_ISREG(found.st_mode):
        if not found.st_mode & stat.S_IRUSR:
            return "cannot be read: its mode forbids that"
        if found.st_size > MAX_FILE_BYTES:
            return "is larger than the limit of 50 MiB"
    return None


def read_entry(path: str, found: os.stat_result) -> Entry:
    """Of a regular file or a link."""
    is_link = stat.S_ISLNK(found.st_mode)
    blob = pygit2.hash(content_of(path, found)) if is_link else pygit2.hashfile(path)
    return Entry(mode_of(found), blob)


def mode_of(found: os.stat_result) -> FileMode:
    if stat.S_ISLNK(found.st_mode):
        return FileMode.LINK
    return FileMode.BLOB_EXECUTABLE if found.st_mode & stat.S_IXUSR else FileMode.BLOB


def content_of(path: str | Path, found: os.stat_result) -> bytes:
    is_link = stat.S_ISLNK(found.st_mode)
    return os.readlink(os.fsencode(path)) if is_link else Path(path).read_bytes()


def write_entry(repo: pygit2.Repository, path: str, entry: Entry) -> None:
    """Make a new file or link. Whatever is there already is an error, and is not written to."""
    blob = repo[entry.id].peel(pygit2.Blob)
    if entry.mode == FileMode.LINK:
        os.symlink(blob.data, os.fsencode(path))
        return
    mode = 0o777 if entry.mode == FileMode.BLOB_EXECUTABLE else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(memoryview(blob))


def listing(repo: pygit2.Repository, tree: pygit2.Oid) -> dict[str, Entry]:
    """A tree's entries in Git's order."""
    entries = {}
    for entry in repo[tree].peel(pygit2.Tree):
        name = os.fsdecode(entry.raw_name or b"")
        if name.lower() in ("", ".", "..", ".git") or "/" in name:
            raise ValueError(f"the tree {tree} holds {name!r}")
        entries[name] = Entry(int(entry.filemode), entry.id)
    return entries


def edited_tree(
    repo: pygit2.Repository, tree: pygit2.Oid | None, edits: Mapping[str, Entry | None]
) -> pygit2.Oid:
    """`tree` with the files in `edits` put in, or for None taken out."""
    old = repo[tree].peel(pygit2.Tree) if tree else ()
    entries = {os.fsdecode(each.raw_name or b""): Entry(each.filemode, each.id) for each in old}
    inner: dict[str, dict[str, Entry | None]] = {}
    for path, entry in edits.items():
        name, _, rest = path.partition("/")
        if rest:
            inner.setdefault(name, {})[rest] = entry
        elif entry:
            entries[name] = entry
        else:
            entries.pop(name, None)
    for name in (name for name in inner if not edits.get(name)):
        folder = entries[name].id if name in entries and _is_tree(entries[name]) else None
        below = edited_tree(repo, folder, inner[name])
        if len(repo[below].peel(pygit2.Tree)):
            entries[name] = Entry(FileMode.TREE, below)
        elif folder:
            del entries[name]
    # Written out here, since pygit2's TreeBuilder takes only names in UTF-8.
    rows = sorted(
        (os.fsencode(name) + b"/" * _is_tree(entry), os.fsencode(name), entry)
        for name, entry in entries.items()
    )
    content = b"".join(b"%o %s\0%s" % (entry.mode, name, entry.id.raw) for _, name, entry in rows)
    return repo.write(ObjectType.TREE, content)


def _is_tree(entry: Entry) -> bool:
    return entry.mode == FileMode.TREE


def inside(root: Path, relative: str) -> Path | None:
    """The place for `relative`, unless a link or file lies on the way to it."""
    between = [root / parent for parent in Path(relative).parents[:-1]]
    blocked = any(p.is_symlink() or (p.exists() and not p.is_dir()) for p in reversed(between))
    return None if blocked else root / relative
