"""Writes that survive a kill or a power cut."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from kapso.contracts.errors import StorageError

STATE_FOLDER = ".kapso"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or a read-only folder as a StorageError."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact; "
            "free some space or make the folder writable, then go on."
        ) from error


def sync(path: Path) -> None:
    """Make a file's content, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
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
                os.fsync(file.fileno())
            os.replace(temporary, path)
        except BaseException:
            with contextlib.suppress(OSError):
                temporary.unlink()
            raise
        sync(path.parent)
