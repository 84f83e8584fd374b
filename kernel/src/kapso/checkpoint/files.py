"""Writes that survive a kill or a power cut."""

import contextlib
import errno
import fcntl
import glob
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from kapso.contracts.errors import StorageError, WorkspaceError

STATE_FOLDER = ".kapso"

_MEND = "What was saved before is intact; free some space or make the folder writable, then go on."
_CAUSES = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EROFS)]
_LEAST_FREE_BYTES = 1 << 20


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or a read-only folder as a StorageError."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}. {_MEND}") from error


@contextlib.contextmanager
def storage_errors() -> Iterator[None]:
    """Do the same for any other write. Git gives the cause in words alone."""
    try:
        yield
    except (OSError, WorkspaceError) as error:
        if not any(cause in str(error) for cause in _CAUSES):
            raise
        raise StorageError(f"{str(error).rstrip('.')}. {_MEND}") from error


def is_full(folder: Path) -> bool:
    usage = shutil.disk_usage(folder)
    return bool(usage.total) and usage.free < _LEAST_FREE_BYTES


def sync_descriptor(descriptor: int) -> None:
    """On macOS, `fsync` stops at the drive's cache. Some file systems there refuse to do more."""
    if (command := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, command)
            return
    os.fsync(descriptor)


def sync(path: Path) -> None:
    """Make a file's content, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, *chunks: bytes, mode: int = 0o644) -> None:
    """Replace `path` so that a reader, or a restart, finds all of the old or all of the new."""
    temporary = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    with writing(path):
        try:
            with open(temporary, "xb", opener=lambda p, flags: os.open(p, flags, mode)) as file:
                file.writelines(chunks)
                file.flush()
                sync_descriptor(file.fileno())
            os.replace(temporary, path)
        except BaseException:
            with contextlib.suppress(OSError):
                temporary.unlink()
            raise
        sync(path.parent)


def remove_unfinished(path: Path) -> None:
    """Delete what kills left of `write_atomically`. The caller has to be the only writer."""
    for leftover in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        with contextlib.suppress(OSError):
            leftover.unlink()
