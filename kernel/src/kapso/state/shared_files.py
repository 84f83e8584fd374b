"""The small files of a campaign that any process may change, also while it runs."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from kapso.checkpoint.files import remove_unfinished, write_atomically
from kapso.checkpoint.formats import newer_format
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import (
    ConfigurationError,
    RunCheckpointCorruptError,
    RunCheckpointIncompatibleError,
)

T = TypeVar("T")


def read_shared(path: Path, empty: T) -> T:
    """The file's content, which is of the type of `empty` and has format 1."""
    try:
        value = json.loads(path.read_bytes())
        if isinstance(value, dict) and (reason := newer_format(path, value.get("format"), 1)):
            raise RunCheckpointIncompatibleError(reason)
        return structure(value, type(empty))
    except FileNotFoundError:
        return empty
    except (OSError, ValueError, RecursionError, ConfigurationError) as error:
        raise RunCheckpointCorruptError(f"{path} cannot be read: {error}") from None


@contextlib.contextmanager
def editing_shared(path: Path, empty: T) -> Iterator[T]:
    """Gives the content to change in place, to one editor at a time."""
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        remove_unfinished(path)
        yield (content := read_shared(path, empty))
        write_atomically(path, json.dumps(unstructure(content)).encode())
    finally:
        os.close(descriptor)
