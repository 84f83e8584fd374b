"""Puts a folder back as it was. No link is followed, and no existing file is written to."""

import contextlib
import os
import re
import shutil
import stat
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import kapso
from kapso.folders import remove

_BYTECODE = re.compile(r"(.+?)\.[a-z]+-?[0-9]+[-.\w]*\.pyc")


class NotRestorable(Exception):
    """A file has changed of which there is no copy. The argument is its path."""


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns


def _set_times(path: str, status: os.stat_result) -> None:
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


class Snapshot:
    """Copies the files once; after that, a restore costs an `lstat` for each unchanged one.

    The copies go to the empty folder `store`, the smallest first, up to `limit` bytes.
    """

    def __init__(self, root: Path, store: Path, limit: int) -> None:
        self.root = os.path.realpath(root)
        self._status = {self.root: os.lstat(self.root)}
        self._names: dict[str, set[str]] = {}
        self._targets: dict[str, str] = {}
        self._copies: dict[str, Path] = {}
        self._record()
        files = [path for path, status in self._status.items() if stat.S_ISREG(status.st_mode)]
        for path in sorted(files, key=lambda path: self._status[path].st_size):
            if (limit := limit - self._status[path].st_size) < 0:
                break
            kapso.current_step().check()
            copy = store / str(len(self._copies))
            try:
                self._copies[path] = shutil.copyfile(path, copy)
            except OSError:  # unreadable, or the disk is full: it matters only if it changes
                remove(copy)
        self._let_the_clock_move()

    def _record(self) -> None:
        pending = [self.root]
        while pending:
            folder = pending.pop()
            is_mount = self._status[folder].st_dev != self._status[self.root].st_dev
            if is_mount or not os.access(folder, os.R_OK | os.X_OK):
                continue
            self._names[folder] = set(os.listdir(folder))
            for path in self._paths_in(folder):
                status = self._status[path] = os.lstat(path)
                if stat.S_ISDIR(status.st_mode):
                    pending.append(path)
                elif stat.S_ISLNK(status.st_mode):
                    self._targets[path] = os.readlink(path)

    def _paths_in(self, folder: str) -> Iterator[str]:
        return (f"{folder}/{name}" for name in self._names[folder])

    def _let_the_clock_move(self) -> None:
        """A change within the same tick of the file system's clock would not be seen."""
        times = [s.st_ctime_ns for s in self._status.values() if not stat.S_ISDIR(s.st_mode)]
        if latest := max(times, default=0):
            tick = 0.02 if latest % 10**9 else 2.0
            time.sleep(max(0.0, min(tick, latest / 1e9 + tick - time.time())))

    def restore(self) -> list[str]:
        """Returns the paths, from the root, of what had been added."""
        added: list[str] = []
        renewed: set[str] = set()
        # A folder comes before those in it, so each is a real folder by the time it is entered.
        for folder, names in self._names.items():
            self._open(folder)
            for path in self._paths_in(folder):
                if path not in self._names and not self._is_unchanged(path):
                    self._renew(path)
                    renewed.add(path)
            for name in set(os.listdir(folder)) - names:
                if not self._keeps_bytecode(path := f"{folder}/{name}", renewed):
                    remove(path)
                    added.append(os.path.relpath(path, self.root))
        for folder in reversed(self._names):
            was, now = self._status[folder], os.lstat(folder)
            if now.st_mode != was.st_mode:
                os.chmod(folder, stat.S_IMODE(was.st_mode))
            if now.st_mtime_ns != was.st_mtime_ns:
                _set_times(folder, was)
        if renewed:
            self._let_the_clock_move()
        return added

    def _open(self, folder: str) -> None:
        """Make it a folder in which we may write."""
        if os.path.islink(folder) or not os.path.isdir(folder):
            remove(folder)
            os.mkdir(folder)
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            with contextlib.suppress(OSError):  # another user's, which a run cannot change either
                os.chmod(folder, stat.S_IRWXU)

    def _is_unchanged(self, path: str) -> bool:
        was = self._status[path]
        try:
            now = os.lstat(path)
        except FileNotFoundError:
            return False
        if not (stat.S_ISREG(was.st_mode) or stat.S_ISLNK(was.st_mode)):
            return stat.S_IFMT(now.st_mode) == stat.S_IFMT(was.st_mode)
        # A new hard link moves ctime too, which is no reason to fail where there is no copy.
        renewable = path in self._copies or path in self._targets
        same_ctime = now.st_ctime_ns == was.st_ctime_ns
        return _identity(now) == _identity(was) and (same_ctime or not renewable)

    def _renew(self, path: str) -> None:
        was = self._status[path]
        if not (path in self._copies or path in self._targets or stat.S_ISFIFO(was.st_mode)):
            raise NotRestorable(os.path.relpath(path, self.root))
        remove(path)  # it may now be a link to somebody's file, hard or symbolic
        if path in self._targets:
            os.symlink(self._targets[path], path)
        else:
            if path in self._copies:
                shutil.copyfile(self._copies[path], path)
            else:
                os.mkfifo(path)
            os.chmod(path, stat.S_IMODE(was.st_mode))
        _set_times(path, was)
        self._status[path] = os.lstat(path)

    def _keeps_bytecode(self, path: str, renewed: set[str]) -> bool:
        """Whether a new path is Python's cache of unchanged sources. Anything else in it goes.

        Without that cache every run would time the compiler, and shorter comments would be a gain.
        """
        if os.path.basename(path) != "__pycache__":
            return self._is_bytecode(path, renewed)
        if os.path.islink(path) or not os.path.isdir(path):
            return False
        self._open(path)
        for name in os.listdir(path):
            if not self._is_bytecode(f"{path}/{name}", renewed):
                remove(f"{path}/{name}")
        return bool(os.listdir(path))

    def _is_bytecode(self, path: str, renewed: set[str]) -> bool:
        cache, name = os.path.split(path)
        match = _BYTECODE.fullmatch(name)
        if not match or os.path.basename(cache) != "__pycache__":
            return False
        source = f"{os.path.dirname(cache)}/{match[1]}.py"
        if source in renewed or source not in self._status:
            return False
        was = self._status[source]
        stamp = struct.pack("<III", 0, int(was.st_mtime) % 2**32, was.st_size % 2**32)
        if not (stat.S_ISREG(os.lstat(path).st_mode) and os.access(path, os.R_OK)):
            return False
        with open(path, "rb") as file:
            return file.read(16)[4:] == stamp
