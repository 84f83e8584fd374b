"""Turns a used folder into an exact checkout, and rewrites only the files that were touched."""

import hashlib
import os
import stat
import struct
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import FileMode

from kapso.folders import remove
from kapso.workspace.entries import Entry, read_entry, write_entry
from kapso.workspace.repository import Workspace

_FOLDERS = (int(FileMode.TREE), int(FileMode.COMMIT))


class _Written(NamedTuple):
    entry: Entry
    signature: tuple[int, ...]
    index_record: bytes


def _signature(found: os.stat_result) -> tuple[int, ...]:
    """No program can change a file in any way and keep its `ctime`, which comes first."""
    return found.st_ctime_ns, found.st_mtime_ns, found.st_ino, found.st_mode, found.st_nlink


def _folder_signature(path: str) -> tuple[object, ...]:
    found = os.lstat(path)
    signature = found.st_ino, found.st_mode, found.st_uid, found.st_gid
    try:  # which shows access lists too
        return *signature, os.listxattr(path, follow_symlinks=False)
    except (AttributeError, OSError):
        return signature


def _index_record(path: str, entry: Entry, found: os.stat_result) -> bytes:
    """A file's part of a Git index of version 2. pygit2 cannot put a file's times there."""
    times = (*divmod(found.st_ctime_ns, 10**9), *divmod(found.st_mtime_ns, 10**9))
    rest = (found.st_dev, found.st_ino, entry.mode, found.st_uid, found.st_gid, found.st_size)
    name, numbers = os.fsencode(path), (number & 0xFFFFFFFF for number in (*times, *rest))
    record = struct.pack(">10I20sH", *numbers, entry.id.raw, min(len(name), 0xFFF)) + name
    return record + bytes(8 - len(record) % 8)


class RecycledFolder:
    """Remembers the files that it wrote. The folder may be renamed between uses.

    A file that differs is unlinked and made anew, so nothing is written through a symbolic or
    hard link.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._files: dict[str, _Written] = {}
        self._folders: dict[str, tuple[object, ...]] = {}
        self._finished_at = 0

    def holds(self, path: str, found: os.DirEntry[str], entry: Entry) -> bool:
        """Whether a file is `entry` as it was written, and has not been touched since."""
        written, now = self._files.get(path), found.stat(follow_symlinks=False)
        if written is None or written.entry != entry or written.signature != _signature(now):
            return False
        # A change in the same tick of the file system's clock leaves the times as they were.
        return now.st_ctime_ns < self._finished_at or read_entry(found.path, now) == entry

    def reset(self, folder: Path, tree: pygit2.Oid) -> bytes:
        """Make `folder` what a fresh checkout of `tree` would be, and return its Git index."""
        files: dict[str, _Written] = {}
        folders: dict[str, tuple[object, ...]] = {}
        try:
            self._reset(str(folder), "", Entry(FileMode.TREE, tree), files, folders)
        finally:
            self._files, self._folders = files, folders
        os.utime(folder)
        self._finished_at = folder.stat().st_ctime_ns
        records = b"".join([written.index_record for written in files.values()])
        index = struct.pack(">4sII", b"DIRC", 2, len(files)) + records
        return index + hashlib.sha1(index, usedforsecurity=False).digest()

    def _reset(
        self,
        folder: str,
        at: str,
        tree: Entry,
        files: dict[str, _Written],
        folders: dict[str, tuple[object, ...]],
    ) -> None:
        if not os.path.lexists(folder) or self._folders.get(at) != _folder_signature(folder):
            remove(folder)
            os.mkdir(folder)
        elif (times := os.lstat(folder)).st_mtime_ns != times.st_ctime_ns:
            os.utime(folder)
        folders[at] = _folder_signature(folder)
        wanted = self._workspace.listing(tree.id) if tree.mode == FileMode.TREE else {}
        kept = set()
        for found in list(os.scandir(folder)):
            entry = wanted.get(name := found.name)
            if entry and (entry.mode in _FOLDERS or self.holds(at + name, found, entry)):
                kept.add(name)
            else:
                remove(found.path)
        for name, entry in wanted.items():
            if name in kept and entry.mode not in _FOLDERS:
                files[at + name] = self._files[at + name]
                continue
            path, place = at + name, f"{folder}/{name}"
            if name not in kept and os.path.lexists(place):
                raise ValueError(f"{path} and another path are the same on this file system")
            if entry.mode in _FOLDERS:
                self._reset(place, f"{path}/", entry, files, folders)
            else:
                write_entry(self._workspace.repo, place, entry)
            if not stat.S_ISDIR(entry.mode):
                now = os.lstat(place)
                files[path] = _Written(entry, _signature(now), _index_record(path, entry, now))
